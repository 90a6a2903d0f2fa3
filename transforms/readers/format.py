"""What every input format offers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.suffixes import FORMATS
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.window import Window

# Whether a run needs a column's values, given its name and whether it can hold text or a verdict.
UsesColumn = Callable[[str, bool], bool]


class UntypedRecord(dict[str, Any]):
    """A row of a CSV file or a workbook. Each value is a string, even where it spells a number."""

    __slots__ = ()


class InputFormat(Protocol):
    """Parses a file's pieces. A frozen dataclass, whose `repr` holds all its settings."""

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

    @property
    def named_format(self) -> str:
        return FORMATS.get(self.suffix, "")


@dataclass(frozen=True)
class Detected:
    format: TextFormat
    # The bytes and lines before the first record: a header, or an array's opening.
    start: int = 0
    lines_before: int = 0
    # For a file whose records are not in one piece each: rewrites it as text of that format.
    convert: Callable[[Window], Iterator[bytes]] | None = None
