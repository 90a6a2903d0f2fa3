"""What every format offers.

Familiar field names, which tell a header from a title and a list of records from a chat.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.window import Window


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
    # In lower case, with its dot, and looking past a compression's.
    suffix: str


@dataclass(frozen=True)
class Detected:
    format: TextFormat
    # The bytes and lines before the first record: a header, or an array's opening.
    start: int = 0
    lines_before: int = 0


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
    return len({name.strip().lower() for name in names} & _RECORD_FIELDS)


def names_a_speaker(names: Iterable[str]) -> bool:
    return any(name.lower() in _SPEAKER_FIELDS for name in names)
