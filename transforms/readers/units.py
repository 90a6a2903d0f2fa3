"""Cutting a file into units, and getting a unit's bytes back on a worker."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import xxhash

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.readers.cuts import line_ranges, read_lines
from tokenloom.transforms.readers.errors import naming
from tokenloom.transforms.readers.format import InputFormat, UsesColumn
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.source import ColumnarSource, TextSource, open_source
from tokenloom.transforms.storage import File, Storage, join


@dataclass(frozen=True)
class Lines:
    """The lines that start in a range of bytes."""

    start: int
    end: int


@dataclass(frozen=True)
class Bytes:
    start: int
    end: int


@dataclass(frozen=True)
class Chunk:
    """A piece that was spilled to a file of its own."""

    url: str


@dataclass(frozen=True)
class Groups:
    """Row groups of a Parquet file."""

    indices: range
    unread_columns: tuple[str, ...] = ()


Location = Lines | Bytes | Chunk | Groups


@dataclass(frozen=True)
class Unit:
    """A part of a file that one worker reads. It says where the bytes are, and holds none."""

    file: File
    index: int
    # Bytes of work.
    size: int
    format: InputFormat
    place: Location
    # A header's lines, which count as the first unit's.
    lines_before: int = 0


@dataclass(frozen=True)
class UnitBytes:
    url: str
    data: bytes
    format: InputFormat
    lines_before: int
    limits: Limits

    @property
    def digest(self) -> str:
        """Of the bytes and all else that decides how they parse, but not of where they were."""
        context = (self.format, self.lines_before, self.limits.max_record_size)
        # A refresh reads every unit of a changed file for this, and SHA-256 would be most of that.
        digest = xxhash.xxh3_128(f"{context!r}\n".encode())
        digest.update(self.data)
        return digest.hexdigest()

    def parse(self) -> RawRecords:
        with naming(self.url):
            records = self.format.parse(self.data, self.limits)
        if not (offset := self.lines_before):
            return records
        return replace(
            records,
            lines=[line + offset for line in records.lines],
            rejects=[Reject(it.line + offset, it.reason, it.detail) for it in records.rejects],
            line_count=records.line_count + offset,
        )


def split(
    file: File, storage: Storage, spill_folder: str, limits: Limits, uses: UsesColumn | None = None
) -> Iterator[Unit]:
    """Cuts a file into units, the same for the same arguments. An empty file has none.

    A column of Parquet or Arrow that `uses` declines keeps its name, and all its values are null.
    """
    prefix = join(spill_folder, hashlib.sha256(ascii(file.url).encode()).hexdigest()[:24])
    with naming(file.url), open_source(file, storage, limits) as source:
        if isinstance(source, TextSource):
            parts = _text_parts(source, file, storage, limits)
        else:
            parts = _columnar_parts(source, limits, uses)
        for index, (size, place) in enumerate(parts):
            if isinstance(place, bytes):
                storage.write(url := f"{prefix}-{index:06}.chunk", place)
                place = Chunk(url)
            yield Unit(file, index, size, source.format, place, 0 if index else source.lines_before)


# A size, with a place in the file or else the bytes to spill.
_Parts = Iterator[tuple[int, Location | bytes]]


def _text_parts(source: TextSource, file: File, storage: Storage, limits: Limits) -> _Parts:
    position = source.start
    if source.is_plain_lines:
        for start, end in line_ranges(file, storage, position, limits):
            yield end - start, Lines(start, end)
        return
    for piece in source.pieces(limits):
        yield len(piece), Bytes(position, position + len(piece)) if source.is_plain else piece
        position += len(piece)


def _columnar_parts(source: ColumnarSource, limits: Limits, uses: UsesColumn | None) -> _Parts:
    from tokenloom.transforms.readers.formats import arrow, parquet

    unread = arrow.unused_columns(source.schema(), uses) if uses else ()
    if not source.is_plain_parquet:
        yield from ((len(piece), piece) for piece in source.pieces(limits, unread))
        return
    reader = parquet.ParquetReader(source.stream, unread)
    for groups in reader.plan(limits, source.allowance):
        if groups.fits_a_unit(limits):
            yield groups.size, Groups(groups.indices, unread)
        else:
            batches = reader.batches(limits, groups.indices)
            pieces = arrow.pieces(batches, limits.unit_size, source.allowance)
            yield from ((len(piece), piece) for piece in pieces)


def load(unit: Unit, storage: Storage, limits: Limits) -> UnitBytes:
    with naming(unit.file.url):
        data = _read(unit, storage, limits)
    return UnitBytes(unit.file.url, data, unit.format, unit.lines_before, limits)


def _read(unit: Unit, storage: Storage, limits: Limits) -> bytes:
    match unit.place:
        case Lines(start, end):
            return read_lines(unit.file, storage, start, end, unit.index == 0, limits)
        case Bytes(start, end):
            return storage.read_range(unit.file, start, end)
        case Chunk(url):
            return storage.read(url)
        case Groups(indices, unread):
            from tokenloom.transforms.readers.formats import arrow, parquet

            allowance = limits.allowance(unit.file.size)
            with storage.stream(unit.file) as stream:
                batches = parquet.ParquetReader(stream, unread).batches(limits, indices)
                return arrow.serialize(list(arrow.parts(batches, limits.unit_size, allowance)))
