"""What every input format offers, and the field names by which formats are detected."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.window import Window

# Whether a run needs a column's values, given its name and whether it holds objects at any depth.
UsesColumn = Callable[[str, bool], bool]


class UntypedRecord(dict[str, Any]):
    """A row of a CSV file or a workbook. Each value is a string, even where it spells a number."""

    __slots__ = ()


class InputFormat(Protocol):
    """A frozen dataclass, whose `repr` holds all that decides how its bytes parse."""

    def parse(self, data: bytes, limits: Limits) -> RawRecords:
        """The records of one piece."""


class TextFormat(InputFormat, Protocol):
    def pieces(self, window: Window, limits: Limits) -> Iterator[bytes]:
        """Consecutive runs of whole records, of about a unit each."""


@dataclass(frozen=True)
class FileStart:
    """The start of a file's text, without a byte order mark."""

    data: bytes
    is_whole: bool
    # In lower case, with its dot: ".csv" for "A.CSV.gz".
    suffix: str


@dataclass(frozen=True)
class Detected:
    format: TextFormat
    # The bytes and lines before the first record: a header, or an array's opening.
    start: int = 0
    lines_before: int = 0
    # For a file whose records are not in one piece each: rewrites it as text of that format.
    convert: Callable[[Window], Iterator[bytes]] | None = None


_RECORD_FIELDS = {role.value for role in Role} | {
    "answer",
    "context",
    "conversation",
    "conversations",
    "question",
    "response",
}
_SPEAKER_FIELDS = {"role", "from", "speaker"}


def count_familiar(names: Iterable[str]) -> int:
    """How many are usual names of a record's fields. They tell a header from a title, say."""
    return len({name.strip().lower() for name in names} & _RECORD_FIELDS)


def names_a_speaker(names: Iterable[str]) -> bool:
    """Whether these are the keys of a chat's turn."""
    return any(name.lower() in _SPEAKER_FIELDS for name in names)
