"""A batch of texts as one Arrow array, which is what every encoder takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Ints, Ragged

# For each text, character positions that never decrease.
Boundaries = Sequence[Sequence[int]]


@dataclass(frozen=True)
class TextColumn:
    """Texts, each with the positions whose tokens are wanted, such as the end of its prompt.

    >>> column = TextColumn.of(["né", "été"], [(2,), (1, 3)])
    >>> column.boundaries.values.tolist(), column.character_boundaries()
    ([3, 2, 5], [[2], [1, 3]])
    """

    array: pa.LargeStringArray
    # In bytes of UTF-8.
    boundaries: Ragged

    @staticmethod
    def of(texts: Sequence[str], boundaries: Boundaries) -> "TextColumn":
        """Raises UnicodeEncodeError for a lone surrogate."""
        array, characters = pa.array(texts, pa.large_string()), Ragged.of(boundaries, np.int64)
        if len(characters.values) and len(tails := _continuation_bytes(data := utf8_of(array))):
            starts = np.repeat(data.starts, characters.lengths)
            before = np.searchsorted(tails, starts)
            # For each continuation byte, how many characters of the batch have begun by then.
            begun = tails - np.arange(len(tails))
            passed = np.searchsorted(begun, characters.values + starts - before, "right")
            characters = characters.like(characters.values + passed - before)
        column = TextColumn(array, characters)
        vars(column)["strings"] = list(texts)
        return column

    def __len__(self) -> int:
        return len(self.array)

    @cached_property
    def utf8(self) -> Ragged:
        return utf8_of(self.array)

    @cached_property
    def strings(self) -> list[str]:
        return list(self.array.to_numpy(zero_copy_only=False))

    def take(self, rows: Ints) -> "TextColumn":
        return TextColumn(self.array.take(rows), self.boundaries.take(rows))

    def character_boundaries(self) -> list[list[int]]:
        boundaries, tails = self.boundaries, _continuation_bytes(self.utf8)
        starts = np.repeat(self.utf8.starts, boundaries.lengths)
        passed = np.searchsorted(tails, starts + boundaries.values) - np.searchsorted(tails, starts)
        return list(boundaries.like(boundaries.values - passed).to_arrow().to_pylist())


def utf8_of(array: pa.LargeStringArray) -> Ragged:
    """The bytes of each string, without a copy."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return Ragged(np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0])


def _continuation_bytes(data: Ragged) -> Ints:
    return np.flatnonzero(data.values.view(np.int8) < -64)
