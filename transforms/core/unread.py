"""What the fields that no layout read were found to hold. Units' findings merge in any order."""

from collections.abc import Iterable
from typing import Literal

import msgspec

# Keys can be data, such as ids, and would otherwise each leave a finding behind.
MOST_FINDINGS = 200
_MOST_FAILURES = 20


class UnreadText(msgspec.Struct, frozen=True, order=True):
    """Text that is in no row."""

    excerpt: str
    # The unread field that holds it: "meta" for text at "meta.notes[].body".
    field: str
    # The options that would put it into the rows. Empty where that takes --map.
    remedy: str


class Value(msgspec.Struct, frozen=True, order=True):
    # Higher is better. A yes or a no is 1 or 0.
    merit: float
    # As --where would have it: false, 0.5 or "failed".
    spelling: str


class Verdict(msgspec.Struct, frozen=True):
    """The range of a field's values. A `switch` is a boolean whose name says nothing."""

    kind: Literal["flag", "score", "penalty", "switch"]
    worst: Value
    best: Value
    # The spellings of the words that mean a failure, such as "failed" and "wrong", in order.
    failures: tuple[str, ...] = ()

    def merged(self, other: "Verdict") -> "Verdict":
        kind = min(self.kind, other.kind)
        failures = tuple(sorted({*self.failures, *other.failures})[:_MOST_FAILURES])
        return Verdict(kind, min(self.worst, other.worst), max(self.best, other.best), failures)


class Unread(msgspec.Struct):
    """Each by the path of its key."""

    texts: dict[str, UnreadText] = {}
    verdicts: dict[str, Verdict] = {}
    # The fields that name a chat's speaker beside a document, each with one such name.
    speakers: dict[str, str] = {}

    def add(self, other: "Unread") -> None:
        for path, text in other.texts.items():
            self.texts[path] = min(text, self.texts.get(path, text))
        for path, verdict in other.verdicts.items():
            self.verdicts[path] = verdict.merged(self.verdicts.get(path, verdict))
        for path, name in other.speakers.items():
            self.speakers[path] = min(name, self.speakers.get(path, name))
        for found in self.texts, self.verdicts, self.speakers:
            for path in sorted(found, key=lambda path: (len(path), path))[MOST_FINDINGS:]:
                del found[path]


def is_within(path: str, fields: Iterable[str]) -> bool:
    """Whether the path is one of `fields`, or leads into one.

    >>> [is_within(path, ["meta"]) for path in ("meta", "meta[].by", "metal")]
    [True, True, False]
    """
    return any(f"{path}.".startswith((f"{field}.", f"{field}[")) for field in fields)
