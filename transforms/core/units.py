"""What the driver and the workers tell each other about units, and where a unit's results live."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TypeVar

import msgspec

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping
from tokenloom.transforms.core.statistics import Counts, Statistics
from tokenloom.transforms.storage import File, Storage, join, redact
from tokenloom.transforms.writers.shards import WrittenShard

T = TypeVar("T")


TRAIN = "train"
# In a group of small files, a line's high bits say which file it is in.
FILE_SHIFT = 32


@dataclass(frozen=True)
class Input:
    """One file of a run, or a group of small ones that make one unit between them."""

    position: int
    file: File
    columns: dict[Role, str]
    # Its name under the recipe's `sources`.
    source: str | None = None
    split: str = TRAIN
    shaping: Shaping = NO_SHAPING
    further_files: tuple[File, ...] = ()

    @property
    def files(self) -> tuple[File, ...]:
        return self.file, *self.further_files

    @property
    def names(self) -> tuple[str, ...]:
        """The URLs of its files, fit to be shown and stored."""
        return tuple(redact(file.url) for file in self.files)

    @property
    def settings(self) -> object:
        """All that decides which records its bytes give, for a fingerprint."""
        return self.columns if self.shaping == NO_SHAPING else (self.columns, self.shaping)


def locate(files: Sequence[str], line: int) -> tuple[str, int]:
    """The file and the line that a line of an `Input` stands for.

    >>> locate(["a.jsonl"], 7), locate(["a.jsonl", "b.jsonl"], (1 << FILE_SHIFT) + 7)
    (('a.jsonl', 7), ('b.jsonl', 7))
    """
    number, line = divmod(line, 1 << FILE_SHIFT) if len(files) > 1 else (0, line)
    return files[number], line


class UnitId(msgspec.Struct, frozen=True, order=True):
    """Where a unit stands in the input. Its key covers its bytes and all that shapes its rows."""

    input: int
    unit: int
    key: str


class UnitResult(msgspec.Struct, frozen=True, kw_only=True):
    """What became of a unit. It does not say where the unit stood, so it serves any place."""

    key: str
    line_count: int
    counts: Counts
    shard: WrittenShard | None
    encoder: str
    redone: bool


class UnitFile(StrEnum):
    """The files of one unit, by the suffixes of released outputs. The result is written last."""

    SHARD = auto()
    ROW_METADATA = "facts"
    REJECTS = auto()
    STATISTICS = "tally"
    RESULT = "receipt"


@dataclass(frozen=True)
class UnitStore:
    """A folder of files named KEY.KIND. A retry writes the same bytes under the same name."""

    folder: str
    storage: Storage

    def url(self, key: str, kind: str) -> str:
        return join(self.folder, f"{key}.{kind}")

    def write(
        self, key: str, kind: UnitFile, value: UnitResult | Statistics | list[Reject]
    ) -> None:
        self.storage.write(self.url(key, kind), msgspec.msgpack.encode(value))

    def result(self, key: str) -> UnitResult:
        return self._read(key, UnitFile.RESULT, UnitResult)

    def statistics(self, key: str) -> Statistics:
        return self._read(key, UnitFile.STATISTICS, Statistics)

    def rejects(self, key: str) -> list[Reject]:
        return self._read(key, UnitFile.REJECTS, list[Reject])

    def _read(self, key: str, kind: UnitFile, shape: type[T]) -> T:
        url = self.url(key, kind)
        try:
            return msgspec.msgpack.decode(self.storage.read(url), type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise TokenloomError(f"{redact(url)} is damaged. Delete it and run again.") from None
