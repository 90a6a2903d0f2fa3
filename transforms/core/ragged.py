"""Many lists of different lengths, as one flat array and the offsets between them.

Ids and labels are held so from the encoder to the shard, and no step needs a list for each row.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.transforms.core.rules import IGNORED

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Array = NDArray[Any]

# Longer rows are copied one by one, which beats an index of 8 bytes for every value.
_LONG_ROW = 128


@dataclass(frozen=True)
class Ragged:
    values: NDArray[Any]
    # One more than there are rows, from 0 to the number of values.
    offsets: Ints

    @staticmethod
    def of(rows: Sequence[Sequence[int]], dtype: type = np.int32) -> "Ragged":
        offsets = offsets_of(ints(map(len, rows)))
        return Ragged(np.fromiter(chain.from_iterable(rows), dtype, offsets[-1]), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray[Any]:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def starts(self) -> Ints:
        return self.offsets[:-1]

    @property
    def ends(self) -> Ints:
        return self.offsets[1:]

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    def like(self, values: NDArray[Any]) -> "Ragged":
        return Ragged(values, self.offsets)

    def take(self, rows: Ints) -> "Ragged":
        return self._gather(self.starts[rows], self.lengths[rows])

    def slice(self, start: Ints | int, stop: Ints) -> "Ragged":
        """`row[start:stop]` of every row, for bounds that lie within it."""
        return self._gather(self.starts + start, stop - start)

    def replace(self, rows: Ints, others: "Ragged") -> "Ragged":
        starts, lengths = self.starts.copy(), self.lengths
        starts[rows], lengths[rows] = others.starts + len(self.values), others.lengths
        return self.like(np.concatenate([self.values, others.values]))._gather(starts, lengths)

    def count(self, flags: Flags) -> Ints:
        """How many flags, one for each value, are set in each row."""
        return np.diff(np.searchsorted(np.flatnonzero(flags), self.offsets))

    def matches(self, position: Ints | int, wanted: Sequence[int]) -> Flags:
        """Which rows hold `wanted` at `position`."""
        found = (np.asarray(position) >= 0) & (position + len(wanted) <= self.lengths)
        for step, value in enumerate(wanted):
            found[found] = self.values[(self.starts + position + step)[found]] == value
        return found

    def to_arrow(self) -> pa.ListArray:
        return pa.ListArray.from_arrays(pa.array(self.offsets, pa.int32()), pa.array(self.values))

    def _gather(self, starts: Ints, lengths: Ints) -> "Ragged":
        offsets = offsets_of(lengths)
        if offsets[-1] > _LONG_ROW * len(lengths):
            bounds = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
            return Ragged(np.concatenate([self.values[a:b] for a, b in bounds]), offsets)
        index = np.repeat(starts - offsets[:-1], lengths)
        index += np.arange(len(index))
        return Ragged(self.values.take(index), offsets)


def ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def repeated(values: Sequence[int], where: Flags, dtype: type = np.int32) -> Ragged:
    """Rows that hold `values` where the flag is set, and nothing elsewhere."""
    return Ragged(np.tile(np.array(values, dtype), where.sum()), offsets_of(where * len(values)))


def one_after_another(*parts: Ragged) -> Ragged:
    if len(parts) == 1:
        return parts[0]
    lengths = np.concatenate([part.lengths for part in parts])
    return Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))


def side_by_side(*parts: Ragged) -> Ragged:
    """Row by row, the parts joined.

    >>> side_by_side(Ragged.of([[1], [2, 3]]), Ragged.of([[8], [9]])).to_arrow().to_pylist()
    [[1, 8], [2, 3, 9]]
    """
    filled = [part for part in parts if len(part.values)] or [parts[0]]
    if len(filled) == 1:
        return filled[0]
    lengths = np.stack([part.lengths for part in filled], axis=1)
    owner = np.repeat(np.tile(np.arange(len(filled), dtype=np.int8), len(lengths)), lengths.ravel())
    values = np.empty(len(owner), filled[0].values.dtype)
    for number, part in enumerate(filled):
        values[owner == number] = part.values
    return Ragged(values, offsets_of(lengths.sum(axis=1)))


def within(bounds: Ints, size: int) -> Flags:
    """Flags that are set from each even bound up to the next one. Bounds never decrease.

    >>> within(np.array([1, 3, 4, 5]), 6).astype(int).tolist()
    [0, 1, 1, 0, 1, 0]
    """
    runs = np.diff(bounds, prepend=0, append=size)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)


def one_chunk(column: pa.ChunkedArray) -> pa.Array:
    """Unlike `combine_chunks`, it copies nothing where there is only one."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def ragged(column: pa.ChunkedArray) -> Ragged:
    lists = one_chunk(column)
    return Ragged(lists.flatten().to_numpy(), offsets_of(np.diff(lists.offsets.to_numpy())))


def prefixes(rows: Ragged, counts: Ints) -> Ragged:
    """`row[:count]` of every row."""
    return rows.slice(0, np.minimum(counts, rows.lengths))


def suffixes(rows: Ragged, counts: Ints) -> Ragged:
    """`row[count:]` of every row, for counts that lie within it."""
    return rows.slice(counts, rows.lengths)


def filtered(rows: Ragged, keep: Flags) -> Ragged:
    """
    >>> filtered(Ragged.of([[1, 0], [0, 2]]), np.array([1, 0, 0, 1], bool)).to_arrow().to_pylist()
    [[1], [2]]
    """
    return Ragged(rows.values[keep], offsets_of(rows.count(keep)))


def positions_in(lengths: Array) -> Ints:
    """Each value's place in its row.

    >>> positions_in(np.array([2, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def full_mask(ids: Ragged) -> pa.Array:
    return ids.like(np.ones(len(ids.values), np.int8)).to_arrow()


def prompt_lengths(labels: Ragged) -> Ints:
    """A prompt ends where the loss begins, or else with its row."""
    trained = np.append(np.flatnonzero(labels.values != IGNORED), len(labels.values))
    firsts = trained[np.searchsorted(trained, labels.starts)]
    lengths: Ints = np.minimum(firsts - labels.starts, labels.lengths)
    return lengths
