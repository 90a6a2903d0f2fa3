"""Content-defined chunking: where a text file is cut into units.

Of the records that end about a unit further on, the one with the lowest hash is the unit's last.
When a line is inserted, the same record nearly always wins again, so the later units keep their
bytes and a refresh reuses them.
"""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from xxhash import xxh3_64_intdigest

from tokenloom.transforms.readers.settings import GIB, MIB, Limits
from tokenloom.transforms.readers.window import Window
from tokenloom.transforms.storage import File, Storage

# Each cut depends on the one before, so a large file is cut in sections of this size, side by side.
_SECTION = GIB
_THREADS = 16
# Read past a range's end in the same request, which nearly always finishes its last line.
_OVERSHOOT = 1 << 16


def lowest_hash(records: Sequence[bytes]) -> int:
    """The position of the record that ends the unit."""
    hashes = list(map(xxh3_64_intdigest, records))
    return hashes.index(min(hashes))


def length_to_cut(records: Sequence[bytes]) -> int:
    """The bytes up to the cut, where the records follow one another. 0 if there are none."""
    return sum(map(len, records[: lowest_hash(records) + 1])) if records else 0


def _cut_between_lines(data: bytes) -> int:
    """Where to cut data that may start and end within a line. 0 if it has no line feed."""
    first, end = data.find(b"\n") + 1, data.rfind(b"\n") + 1
    return first + length_to_cut(io.BytesIO(data[first:end]).readlines())


class LineFormat:
    """A format with a record on each line. A plain file of it is cut without reading it all."""

    def pieces(self, window: Window, limits: Limits) -> Iterator[bytes]:
        while window.peek(1):
            yield _next_piece(window, limits)


def _next_piece(window: Window, limits: Limits) -> bytes:
    earliest = limits.unit_ends.start
    for data, is_last in window.widening(limits):
        if is_last:
            end = len(data)
        else:
            cut = _cut_between_lines(data[earliest:])
            end = earliest + cut if cut else data.rfind(b"\n") + 1
        if end:
            window.advance(end)
            return data[:end]
    # Enough of the line is kept for it to be rejected as too large.
    while (skipped := window.peek(MIB)) and b"\n" not in skipped:
        window.advance(len(skipped))
    window.advance(skipped.find(b"\n") + 1)
    return data


def line_ranges(file: File, storage: Storage, start: int, limits: Limits) -> list[tuple[int, int]]:
    """The ranges for `read_lines`, from `start` on. It reads only where a unit may end."""
    ends = limits.unit_ends

    def cut_after(position: int) -> int:
        data = storage.read_range(file, position + ends.start, position + ends.stop)
        return position + ends.start + _cut_between_lines(data)

    def unit_starts(section: tuple[int, int]) -> list[int]:
        starts = [section[0]]
        while starts[-1] + ends.stop < section[1]:
            starts.append(cut_after(starts[-1]))
        return starts

    if file.size - start <= ends.stop:
        return [(start, file.size)] if start < file.size else []
    size = max(_SECTION, 64 * limits.unit_size)
    with ThreadPoolExecutor(_THREADS) as pool:
        borders = pool.map(cut_after, range(start + size, file.size - 2 * ends.stop, size))
        sections = pool.map(unit_starts, pairwise([start, *borders, file.size]))
        return list(pairwise([*(each for starts in sections for each in starts), file.size]))


def read_lines(
    file: File, storage: Storage, start: int, end: int, is_first: bool, limits: Limits
) -> bytes:
    """The lines that start in a range. A last one that is too large to keep is cut short."""
    origin = start if is_first else start - 1
    position = min(end + _OVERSHOOT, file.size)
    data = storage.read_range(file, origin, position)
    last = end - 1 - origin
    first = 0 if is_first else data.find(b"\n", 0, last) + 1
    if not first and not is_first:
        return b""
    while (newline := data.find(b"\n", last)) < 0:
        overshoot = position - end
        if position == file.size or overshoot > limits.max_record_size:
            return data[first:]
        further = min(position + min(3 * overshoot, limits.max_record_size), file.size)
        data += storage.read_range(file, position, further)
        position = further
    return data[first : newline + 1]
