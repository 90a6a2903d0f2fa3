"""A view that slides over a stream of bytes."""

from collections.abc import Iterator

import numpy as np

from tokenloom.transforms.readers.errors import Unreadable
from tokenloom.transforms.readers.settings import Limits, spell_size


def count_byte(data: bytes | memoryview, byte: str) -> int:
    """Counts one byte, several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


class Window:
    """Buffers a stream. What it shows never depends on how the blocks arrive."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._buffer = bytearray()
        # Of the first byte that has not been taken.
        self.line = 1

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end of the stream."""
        while len(self._buffer) < size and (block := next(self._blocks, None)) is not None:
            self._buffer += block
        return bytes(memoryview(self._buffer)[:size])

    def advance(self, size: int) -> None:
        """Pass over bytes that `peek` has shown."""
        self.line += count_byte(memoryview(self._buffer)[:size], "\n")
        del self._buffer[:size]

    def rest(self) -> Iterator[bytes]:
        """Everything not yet taken. The window is of no use afterwards."""
        yield bytes(self._buffer)
        self._buffer.clear()
        yield from self._blocks

    def widening(self, limits: Limits) -> Iterator[tuple[bytes, bool]]:
        """Ever longer views, each with whether it reaches the end, for finding a record's end."""
        size = limits.unit_ends.stop
        # Room for what separates records, and for a record that is merely over the limit.
        most = limits.max_record_size + max(size, 1 << 16)
        while True:
            data = self.peek(size)
            yield data, len(data) < size
            if size >= most:
                return
            size = min(size * 2, most)

    def line_of_content(self, data: bytes) -> int:
        """Where the next record starts, in a view."""
        return self.line + data.count(b"\n", 0, len(data) - len(data.lstrip(b", \t\r\n")))

    def endless_record(self, limits: Limits) -> Unreadable:
        return Unreadable(
            f"the record here does not end within {spell_size(limits.max_record_size)}. Look for "
            "a quote or bracket that is never closed, or raise --max-record-size.",
            self.line_of_content(self.peek(1 << 16)),
        )
