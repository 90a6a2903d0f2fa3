"""What the driver and the workers tell each other about units, and where a unit's results live."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TypeVar

import msgspec

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.statistics import Counts, Statistics
from tokenloom.transforms.storage import File, Storage, join, redact
from tokenloom.transforms.writers.shards import WrittenShard

T = TypeVar("T")


@dataclass(frozen=True)
class Input:
    """One file of a run."""

    position: int
    file: File
    columns: dict[Role, str]
    # Its name under the recipe's `sources`.
    source: str | None = None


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
