"""Formats with one record on each line, which can be cut anywhere without being read."""

from collections.abc import Iterator

from tokenloom.transforms.readers.settings import MIB, Limits
from tokenloom.transforms.readers.window import Window
from tokenloom.transforms.storage import File, Storage

# Read past a range's end in the same request, which nearly always finishes its last line.
_OVERSHOOT = 1 << 16


class LineFormat:
    def pieces(self, window: Window, limits: Limits) -> Iterator[bytes]:
        while window.peek(1):
            yield _next_piece(window, limits)


def _next_piece(window: Window, limits: Limits) -> bytes:
    for data, is_last in window.widening(limits):
        if end := len(data) if is_last else data.rfind(b"\n") + 1:
            window.advance(end)
            return data[:end]
    # Enough of the line is kept for it to be rejected as too large.
    while (skipped := window.peek(MIB)) and b"\n" not in skipped:
        window.advance(len(skipped))
    window.advance(skipped.find(b"\n") + 1)
    return data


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
