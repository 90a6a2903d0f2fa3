"""Globs that mean the same on a disk and in a bucket."""

import fnmatch
import re
from dataclasses import dataclass

from tokenloom.transforms.storage import join

_WILDCARD = re.compile(r"[*?]|\[.+\]")


@dataclass(frozen=True)
class Pattern:
    """A folder, and a glob for each level below it. With no glob, it is the whole folder."""

    folder: str
    parts: tuple[str, ...] = ()

    @classmethod
    def parse(cls, url: str) -> "Pattern":
        """
        >>> Pattern.parse("gs://bucket/chats/2031-*/**/*.jsonl")
        Pattern(folder='gs://bucket/chats', parts=('2031-*', '**', '*.jsonl'))
        """
        names = url.split("/")
        first = next((n for n, name in enumerate(names) if _WILDCARD.search(name)), len(names))
        parts: list[str] = []
        for name in names[first:]:
            # "**.jsonl" is a common way to write "**/*.jsonl".
            parts += ["**", name[1:]] if name.startswith("**") and name != "**" else [name]
        return cls("/".join(names[:first]) or "/", tuple(parts))

    @property
    def prefix(self) -> str:
        return join(self.folder, "")

    @property
    def literal_start(self) -> str:
        """What every match starts with, below the folder. A bucket lists only that."""
        return _WILDCARD.split(self.parts[0])[0]

    def covers(self, url: str) -> bool:
        """Whether the pattern matches the file, or a folder that holds it."""
        return _matches(self.parts, url[len(self.prefix) :].split("/"), unfinished=False)

    def may_cover_under(self, folder: str) -> bool:
        return _matches(self.parts, folder[len(self.prefix) :].split("/"), unfinished=True)

    def asks_for(self, name: str) -> bool:
        """Whether a glob spells out how the name starts, as "_part*" does for "_part1.csv"."""
        return any(part[:1] == name[:1] and _fits(name, part) for part in self.parts)


def _matches(parts: tuple[str, ...], names: list[str], unfinished: bool) -> bool:
    if not parts:
        return True
    if not names:
        return unfinished
    if parts[0] == "**":
        return _matches(parts[1:], names, unfinished) or _matches(parts, names[1:], unfinished)
    return _fits(names[0], parts[0]) and _matches(parts[1:], names[1:], unfinished)


def _fits(name: str, part: str) -> bool:
    return name == part or fnmatch.fnmatchcase(name, part)
