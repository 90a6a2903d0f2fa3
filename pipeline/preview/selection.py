"""Which rows a preview shows."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from tokenloom.pipeline.output.origins import find_file
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.pipeline.terminal import listed
from tokenloom.transforms.core.errors import UsageError

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


@dataclass(frozen=True, kw_only=True)
class Selection:
    """At most `rows` rows that meet every condition given."""

    rows: int = 3
    source: str | None = None
    split: str | None = None
    # An index within the split, from 0.
    row: int | None = None
    cut: bool = False
    grep: str | None = None

    def __post_init__(self) -> None:
        if self.rows < 1:
            raise UsageError(f"--rows must be 1 or more, not {self.rows}.")
        if self.grep is not None and not self.grep.strip():
            raise UsageError("--grep takes the text to look for, which cannot be blank.")

    @property
    def is_search(self) -> bool:
        return self.cut or self.grep is not None

    @property
    def nothing_found(self) -> str:
        """
        >>> Selection(source="chats", cut=True, grep="Ada").nothing_found
        'No row of the source chats was cut and holds "Ada".'
        """
        places = [f" of the source {self.source}"] * bool(self.source)
        places += [f" in the split {self.split}"] * bool(self.split)
        places += [f" with the index {self.row}"] * (self.row is not None)
        tests = ["was cut"] * self.cut + [f'holds "{self.grep}"'] * bool(self.grep)
        return f"No row{''.join(places)} {' and '.join(tests) or 'is there'}."

    def text_test(self, vocabulary: Vocabulary) -> Callable[[str], bool]:
        """Whether a text holds `grep`. Case and spaces do not count, since decoding can change
        them, and nor do any accents that the tokenizer drops, or JSON's escapes."""
        wanted = {_squeezed(it) for it in (self.grep or "", vocabulary.normalize(self.grep or ""))}
        wanted = wanted - {""} or {""}
        return lambda text: any(it in each for each in _readings(text) for it in wanted)


def _readings(text: str) -> Iterator[str]:
    """The text, and then without each of two levels of escapes, as JSON within JSON has."""
    yield _squeezed(text)
    for _ in range(2):
        if "\\" in text:
            text = _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
            yield _squeezed(text)


def _squeezed(text: str) -> str:
    return "".join(text.casefold().split())


def source_file(given: str, sources: list[str], files: Collection[str]) -> str:
    """The input file that --source names, where it names none of the recipe's `sources`."""
    try:
        return find_file(given, files)
    except UsageError:
        if not sources:
            raise
        choices = listed(sources, 20)
        raise UsageError(
            f'There is no source "{given}". Give --source one of: {choices}.'
        ) from None
