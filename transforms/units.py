"""Inputs and their units, and the store in which each unit's results are kept for reuse.

A unit is a stretch of an input, about 16 MiB, that one worker turns into one shard.
"""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping
from tokenloom.transforms.core.statistics import Counts, Statistics
from tokenloom.transforms.storage import File, Storage, join, redact
from tokenloom.transforms.writers.arrow import arrow_stream
from tokenloom.transforms.writers.shards import WrittenShard

if TYPE_CHECKING:
    import pyarrow as pa

    from tokenloom.transforms.core.rows import Tokenized

T = TypeVar("T")

TRAIN = "train"
# In a group of small files, a line's high bits say which file it is in.
FILE_SHIFT = 32
# Up to this many files, each keeps its own units and its own line in the statistics.
MOST_FILES_APART = 50


@dataclass(frozen=True, slots=True)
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
    # Shown in place of the URL, for data that came from memory.
    name: str | None = None
    # Its sample names image files, so each of its lines stands for hundreds of times its bytes.
    names_images: bool = False
    # Its whole source would give only a few units of the usual size.
    has_few_units: bool = False

    def unit_size(self, usual: int) -> int:
        """The bytes in its units: fewer than usual where a few workers would have all the work."""
        if self.names_images:
            return min(usual, max(usual // 256, 1024))
        return usual // 2 if self.has_few_units else usual

    @property
    def files(self) -> tuple[File, ...]:
        return self.file, *self.further_files

    @property
    def names(self) -> tuple[str, ...]:
        """The URLs of its files, fit to be shown and stored."""
        return (self.name,) if self.name else tuple(redact(file.url) for file in self.files)

    @property
    def settings(self) -> object:
        """All that decides which records its bytes give, for a fingerprint."""
        if self.shaping == NO_SHAPING:
            return self.columns
        if self.shaping.runs_code:
            # A unit's key then covers its shaped records, which stand for these options.
            return self.columns, replace(self.shaping, exclude=None, map=None, where=None)
        return self.columns, self.shaping


def files_state(input: Input) -> str:
    """A hash of its files' names, sizes and identities, which is known before there is a plan."""
    return fingerprint([(file.url, file.size, file.identity) for file in input.files])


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
    # A unit whose records name image files is cut again, by the bytes of those. This is the
    # position of a piece's first record, and None for a whole unit.
    piece: int | None = None


class UnitFile(StrEnum):
    """The files of one unit, by the suffixes of released outputs. The result is written last."""

    SHARD = auto()
    ORIGINS = auto()
    ROW_METADATA = "facts"
    REJECTS = auto()
    STATISTICS = "tally"
    RESULT = "receipt"


# The files that move into the output, where no postprocessing makes others of them.
PUBLISHED = (UnitFile.SHARD, UnitFile.ORIGINS)


class UnitResult(msgspec.Struct, frozen=True, kw_only=True):
    """The outcome of tokenizing a unit. It has no position, so it holds if the unit moves."""

    key: str
    line_count: int
    counts: Counts
    shard: WrittenShard | None
    encoder: str
    # The fast encoder failed its audit, and the reference encoder made the rows.
    redone: bool
    # The SHA-256 of each of its files but the shard and this one, by `UnitFile`.
    checksums: dict[str, str] = {}
    # See `encode_checked`.
    crc: bytes = b""

    @property
    def files(self) -> dict[UnitFile, str]:
        """The SHA-256 of each of its files but this one."""
        checksums = {UnitFile(kind): sha256 for kind, sha256 in self.checksums.items()}
        return checksums | ({UnitFile.SHARD: self.shard.sha256} if self.shard else {})


@dataclass(frozen=True)
class UnitStore:
    """A folder of files named KEY.KIND. A retry writes the same bytes under the same name."""

    folder: str
    storage: Storage

    def url(self, key: str, kind: str) -> str:
        return join(self.folder, f"{key}.{kind}")

    def save(
        self,
        key: str,
        line_count: int,
        tokenized: "Tokenized",
        statistics: Statistics,
        shard: WrittenShard | None,
    ) -> UnitResult:
        """Writes the files of a unit whose shard is written. Its rejects go through `write`."""
        contents: dict[str, Any] = {UnitFile.STATISTICS: msgspec.msgpack.encode(statistics)}
        if shard:
            contents[UnitFile.ROW_METADATA] = arrow_stream(tokenized.metadata, compression="zstd")
            contents[UnitFile.ORIGINS] = encode_origins(tokenized.metadata)
        for kind, content in contents.items():
            self.storage.write(self.url(key, kind), memoryview(content))
        if tokenized.rejects:
            contents[UnitFile.REJECTS] = msgspec.msgpack.encode(tokenized.rejects)
        result = UnitResult(
            key=key,
            line_count=line_count,
            counts=statistics.counts,
            shard=shard,
            encoder=tokenized.encoder,
            redone=tokenized.redone,
            checksums={str(kind): hashlib.sha256(it).hexdigest() for kind, it in contents.items()},
        )
        self.storage.write(self.url(key, UnitFile.RESULT), encode_checked(result))
        return result

    def write(self, key: str, kind: UnitFile, rejects: list[Reject]) -> None:
        self.storage.write(self.url(key, kind), msgspec.msgpack.encode(rejects))

    def result(self, key: str) -> UnitResult | None:
        """The kept result of a unit, or None if its file is damaged."""
        result = decode_checked(self.storage.read(self.url(key, UnitFile.RESULT)), UnitResult)
        return result if result and result.key == key else None

    def statistics(self, key: str) -> Statistics:
        return self._read(key, UnitFile.STATISTICS, Statistics)

    def rejects(self, key: str) -> list[Reject]:
        return self._read(key, UnitFile.REJECTS, list[Reject])

    def _read(self, key: str, kind: UnitFile, shape: type[T]) -> T:
        url = self.url(key, kind)
        try:
            return msgspec.msgpack.decode(self.storage.read(url), type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise TokenloomError(f"{redact(url)} is damaged. Run again to redo it.") from None


def encode_origins(examples: "pa.Table") -> "pa.Buffer":
    """The origins file of a shard: the record behind each example, for `trace` and `diff`.

    `examples` is in the shard's order, and has the row metadata's `line`, `truncated` and hash.
    Where the shard holds several inputs, `input` is each example's `Input.position` and `line` has
    the unit's offset added. Where it is packed, `row` is each example's row within the shard.
    """
    wanted = ("row", "input", "line", "record_hash_high", "record_hash_low", "truncated")
    columns = examples.select([name for name in wanted if name in examples.column_names])
    return arrow_stream(columns, compression="zstd")


def write_origins(examples: "pa.Table", storage: Storage, url: str) -> str:
    """Stores `encode_origins(examples)`, and returns its SHA-256."""
    data = memoryview(encode_origins(examples))
    storage.write(url, data)
    return hashlib.sha256(data).hexdigest()


def encode_checked(value: msgspec.Struct) -> bytes:
    """MessagePack for a struct whose last field is `crc`, which gets the CRC-32 of all before it.

    >>> data = encode_checked(UnitResult(
    ...     key="a", line_count=7, counts=Counts(), shard=None, encoder="reference", redone=False))
    >>> decode_checked(data, UnitResult).line_count
    7
    >>> decode_checked(data.replace(b"\\x07", b"\\x06"), UnitResult) is None
    True
    """
    body = msgspec.msgpack.encode(msgspec.structs.replace(value, crc=bytes(4)))[:-4]
    return body + zlib.crc32(body).to_bytes(4)


def decode_checked(data: bytes, kind: type[T]) -> T | None:
    """Decodes a kept file, and checks its CRC.

    None for damaged data. Release 0.1 wrote no `crc`, so its files only have to decode.
    """
    try:
        value: Any = msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return value if value.crc in (b"", zlib.crc32(data[:-4]).to_bytes(4)) else None
