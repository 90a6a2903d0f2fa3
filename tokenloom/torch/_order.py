"""Which rows a rank reads in an epoch, and in what order. Needs only the shards' sizes.

The shards are shuffled and laid end to end, and each rank takes one stretch of equal length, so it
opens few shards that another needs. It reads them a window of a few shards at a time, with the
rows of a window shuffled together.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tokenloom.transforms.core.ragged import Array

_REMAINDER, _SHARDS, _ROWS, _WINDOW = range(4)


class ShuffleWindow(NamedTuple):
    shards: list[int]
    # Places in those shards laid end to end, in reading order.
    rows: Array


class _ShardSlice(NamedTuple):
    shard: int
    start: int
    stop: int


@dataclass(frozen=True, kw_only=True)
class Order:
    sizes: tuple[int, ...]
    world_size: int
    shuffle: bool
    window: int
    seed: int
    epoch: int

    @property
    def rows_per_rank(self) -> int:
        return sum(self.sizes) // self.world_size

    def remainder(self) -> list[int]:
        """The rows that do not divide among the ranks. Each epoch leaves out the next few."""
        total = sum(self.sizes)
        count = total % self.world_size
        first = np.random.PCG64([self.seed, _REMAINDER]).random_raw()
        return sorted((first + self.epoch * count + step) % total for step in range(count))

    def windows(self, rank: int, skip: int = 0) -> Iterator[ShuffleWindow]:
        left_out = self._left_out()
        pieces = list(self._pieces(rank, left_out))
        step = self.window if self.shuffle else 1
        for first in range(0, len(pieces), step):
            group = pieces[first : first + step]
            count = sum(piece.stop - piece.start for piece in group)
            if skip < count:
                rows = self._rows(group, left_out)[self._permutation(count, _WINDOW, rank, first)]
                yield ShuffleWindow([piece.shard for piece in group], rows[skip:])
            skip = max(skip - count, 0)

    def _left_out(self) -> dict[int, list[int]]:
        starts = np.array([0, *accumulate(self.sizes)])
        by_shard: dict[int, list[int]] = {}
        for row in self.remainder():
            shard = int(starts.searchsorted(row, side="right")) - 1
            by_shard.setdefault(shard, []).append(row - starts[shard])
        return by_shard

    def _pieces(self, rank: int, left_out: dict[int, list[int]]) -> Iterator[_ShardSlice]:
        start = rank * self.rows_per_rank
        stop = start + self.rows_per_rank
        for shard in self._permutation(len(self.sizes), _SHARDS).tolist():
            size = self.sizes[shard] - len(left_out.get(shard, ()))
            if max(start, 0) < min(stop, size):
                yield _ShardSlice(shard, max(start, 0), min(stop, size))
            start, stop = start - size, stop - size

    def _rows(self, pieces: list[_ShardSlice], left_out: dict[int, list[int]]) -> Array:
        parts, offset = [], 0
        for shard, start, stop in pieces:
            rows = self._permutation(self.sizes[shard], _ROWS, shard)
            kept = rows[~np.isin(rows, left_out.get(shard, []))]
            parts.append(kept[start:stop] + offset)
            offset += self.sizes[shard]
        return np.concatenate(parts)

    def _permutation(self, count: int, *purpose: int) -> Array:
        if not self.shuffle:
            return np.arange(count)
        # NumPy keeps a bit generator's stream fixed across releases, but not `permutation`.
        keys = np.random.PCG64([self.seed, self.epoch, *purpose]).random_raw(count)
        return np.argsort(keys, kind="stable")
