"""Looking into a file on the driver, in small pieces and with nothing spilled."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.readers.cuts import read_lines
from tokenloom.transforms.readers.errors import naming
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.source import ColumnarSource, TextSource, open_source
from tokenloom.transforms.readers.units import UnitBytes
from tokenloom.transforms.storage import File, Storage

_PIECE_SIZE = 1 << 16


def stream(file: File, storage: Storage, limits: Limits) -> Generator[RawRecords, None, None]:
    """All records, piece by piece, with their lines in the file."""
    with naming(file.url), open_source(file, storage, limits) as source:
        line_count = source.lines_before
        for piece in source.pieces(replace(limits, unit_size=_PIECE_SIZE)):
            yield (records := UnitBytes(file.url, piece, source.format, line_count, limits).parse())
            line_count = records.line_count


def head(file: File, storage: Storage, limits: Limits, count: int) -> RawRecords:
    """The first `count` records, rejected ones among them, with their lines in the file."""
    values, lines, rejects, line_count = [], [], [], 0
    counters: Counter[str] = Counter()
    with closing(stream(file, storage, limits)) as pieces:
        for found in pieces:
            values += found.values
            lines += found.lines
            rejects += found.rejects
            line_count = found.line_count
            counters.update(found.counters)
            if len(values) + len(rejects) >= count:
                break
    order = sorted([(line, True) for line in lines] + [(each.line, False) for each in rejects])
    kept = sum(is_value for _, is_value in order[:count])
    return RawRecords(values[:kept], lines[:kept], rejects[: count - kept], line_count, counters)


def spread(file: File, storage: Storage, limits: Limits, places: int) -> Iterator[RawRecords]:
    """Pieces from about that many places, from the file's start to its end. Lines count from each.

    Only plain lines and Parquet's row groups can be sought. Other files are read to their end.
    """
    small = replace(limits, unit_size=_PIECE_SIZE)
    with naming(file.url), open_source(file, storage, limits) as source:
        if isinstance(source, TextSource) and source.is_plain_lines:
            pieces: Iterable[bytes] = (
                read_lines(file, storage, start, start + _PIECE_SIZE, start == source.start, limits)
                for start in _spaced(range(source.start, file.size, _PIECE_SIZE), places)
            )
        elif isinstance(source, ColumnarSource) and source.is_plain_parquet:
            pieces = _of_row_groups(source, small, places)
        else:
            pieces = _thinned(source.pieces(small), places)
        for piece in pieces:
            yield source.format.parse(piece, limits)


def _of_row_groups(source: ColumnarSource, limits: Limits, places: int) -> Iterator[bytes]:
    from tokenloom.transforms.readers.formats import arrow, parquet

    reader = parquet.ParquetReader(source.stream)
    if len(reader.groups) < places:
        yield from _thinned(source.pieces(limits), places)
        return
    for index in _spaced(reader.groups, places):
        batches = reader.batches(limits, range(index, index + 1))
        yield from islice(arrow.pieces(batches, limits.unit_size, source.allowance), 1)


def _spaced(items: range, count: int) -> list[int]:
    """
    >>> _spaced(range(10), 3), _spaced(range(2), 3)
    ([0, 4, 9], [0, 1])
    """
    steps = max(1, count - 1)
    return sorted({items[(len(items) - 1) * n // steps] for n in range(count)} if items else ())


def _thinned(pieces: Iterator[bytes], count: int) -> list[bytes]:
    """Evenly spaced pieces of a stream of unknown length, with its last."""
    kept: list[bytes] = []
    last: list[bytes] = []
    stride = 1
    for number, piece in enumerate(pieces):
        last = [piece] if number % stride else []
        if not last:
            if len(kept) == 2 * count:
                kept, stride = kept[::2], stride * 2
            kept.append(piece)
    kept += last
    return [kept[index] for index in _spaced(range(len(kept)), count)]


def class_names(file: File, storage: Storage, limits: Limits) -> dict[str, tuple[str, ...]]:
    """By column, the names of the ids in each `ClassLabel` that `datasets` noted in the file."""
    with naming(file.url), open_source(file, storage, limits) as source:
        if isinstance(source, TextSource):
            return {}
        from tokenloom.transforms.readers.formats import arrow

        return arrow.class_names(source.schema())
