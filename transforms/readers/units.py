"""Cutting a file into units, and getting a unit's bytes back on a worker."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import xxhash

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.readers.errors import naming
from tokenloom.transforms.readers.format import InputFormat
from tokenloom.transforms.readers.lines import LineFormat, read_lines
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.source import ColumnarSource, TextSource, open_source
from tokenloom.transforms.storage import File, Storage, join

_HEAD_PIECE_SIZE = 1 << 16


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
    """Of a Parquet file's rows."""

    indices: range


Location = Lines | Bytes | Chunk | Groups


@dataclass(frozen=True)
class Unit:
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
            return _shifted(self.format.parse(self.data, self.limits), self.lines_before)


def split(file: File, storage: Storage, spill_folder: str, limits: Limits) -> Iterator[Unit]:
    """The boundaries depend on the file and the unit size alone. An empty file has no units."""
    prefix = join(spill_folder, hashlib.sha256(ascii(file.url).encode()).hexdigest()[:24])
    with naming(file.url), open_source(file, storage, limits) as source:
        format_, lines_before = _format_of(source)
        if isinstance(source, TextSource):
            parts = _text_parts(source, file, limits)
        else:
            parts = _columnar_parts(source, file, limits)
        for index, (size, place) in enumerate(parts):
            if isinstance(place, bytes):
                storage.write(url := f"{prefix}-{index:06}.chunk", place)
                place = Chunk(url)
            yield Unit(file, index, size, format_, place, 0 if index else lines_before)


# A size, with a place in the file or else the bytes to spill.
_Parts = Iterator[tuple[int, Location | bytes]]


def _text_parts(source: TextSource, file: File, limits: Limits) -> _Parts:
    format_, position = source.detected.format, source.detected.start
    if source.is_plain and isinstance(format_, LineFormat):
        for start in range(position, file.size, limits.unit_size):
            end = min(start + limits.unit_size, file.size)
            yield end - start, Lines(start, end)
        return
    for piece in format_.pieces(source.window, limits):
        yield len(piece), Bytes(position, position + len(piece)) if source.is_plain else piece
        position += len(piece)


def _columnar_parts(source: ColumnarSource, file: File, limits: Limits) -> _Parts:
    from tokenloom.transforms.readers.formats import arrow, parquet

    allowance = limits.allowance(file.size)
    if not (source.is_plain and source.format_name == "parquet"):
        pieces = arrow.pieces(source.batches(limits), limits.unit_size, allowance)
        yield from ((len(piece), piece) for piece in pieces)
        return
    reader = parquet.ParquetReader(source.stream)
    for groups in reader.plan(limits, allowance):
        if groups.fits_a_unit(limits):
            yield groups.size, Groups(groups.indices)
        else:
            batches = reader.batches(limits, groups.indices)
            pieces = arrow.pieces(batches, limits.unit_size, allowance)
            yield from ((len(piece), piece) for piece in pieces)


def _format_of(source: TextSource | ColumnarSource) -> tuple[InputFormat, int]:
    if isinstance(source, TextSource):
        return source.detected.format, source.detected.lines_before
    from tokenloom.transforms.readers.formats.arrow import ArrowStream

    return ArrowStream(), 0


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
        case Groups(indices):
            from tokenloom.transforms.readers.formats import arrow, parquet

            allowance = limits.allowance(unit.file.size)
            with storage.stream(unit.file) as stream:
                batches = parquet.ParquetReader(stream).batches(limits, indices)
                return arrow.serialize(list(arrow.parts(batches, limits.unit_size, allowance)))


def head(file: File, storage: Storage, limits: Limits, count: int) -> RawRecords:
    """The first `count` records, rejected ones among them, with their lines in the file."""
    small = replace(limits, unit_size=_HEAD_PIECE_SIZE)
    values, lines, rejects = [], [], []
    with naming(file.url), open_source(file, storage, limits) as source:
        format_, line_count = _format_of(source)
        for piece in _pieces(source, small, limits.allowance(file.size)):
            found = _shifted(format_.parse(piece, limits), line_count)
            values += found.values
            lines += found.lines
            rejects += found.rejects
            line_count = found.line_count
            if len(values) + len(rejects) >= count:
                break
    order = sorted([(line, True) for line in lines] + [(each.line, False) for each in rejects])
    kept = sum(is_value for _, is_value in order[:count])
    return RawRecords(values[:kept], lines[:kept], rejects[: count - kept], line_count)


def _pieces(source: TextSource | ColumnarSource, limits: Limits, allowance: int) -> Iterator[bytes]:
    if isinstance(source, TextSource):
        return source.detected.format.pieces(source.window, limits)
    from tokenloom.transforms.readers.formats import arrow

    return arrow.pieces(source.batches(limits), limits.unit_size, allowance)


def _shifted(records: RawRecords, offset: int) -> RawRecords:
    if not offset:
        return records
    return RawRecords(
        records.values,
        [line + offset for line in records.lines],
        [Reject(each.line + offset, each.reason, each.detail) for each in records.rejects],
        records.line_count + offset,
    )
