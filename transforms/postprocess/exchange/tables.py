"""Arrow tables in files: stored whole, or cut into blocks for other workers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.ragged import Flags, Ints
from tokenloom.transforms.storage import File, Storage, is_local, join, redact
from tokenloom.transforms.writers.arrow import arrow_stream, from_stream

Hashes = NDArray[np.uint64]
# The column with the number of each row's receiver: a bucket, a unit or a shard.
RECEIVER = "tokenloom:receiver"


def write_table(table: pa.Table, storage: Storage, url: str) -> None:
    storage.write(url, memoryview(arrow_stream(table, compression="zstd")))


def read_table(storage: Storage, url: str) -> pa.Table:
    data = storage.read(url)
    try:
        return from_stream(data)
    except (pa.ArrowException, OSError):
        raise TokenloomError(f"{redact(url)} is damaged. Delete it and run again.") from None


def run_starts(*columns: NDArray[Any]) -> Flags:
    """Where any column differs from the row before.

    >>> run_starts(np.array([4, 4, 7])).tolist()
    [True, False, True]
    """
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def lists_of(values: Any, offsets: NDArray[Any]) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


class ShuffleBlock(NamedTuple):
    """The byte range of a file that holds the rows for one receiver."""

    url: str
    start: int
    end: int
    file_size: int


@dataclass(frozen=True)
class Exchange:
    """The folder through which one step sends rows to the next. Beam carries only the ranges."""

    folder: str
    storage: Storage

    def send(self, name: str, table: pa.Table, groups: Ints) -> Iterator[tuple[int, ShuffleBlock]]:
        """One file, with a block for each group of rows. A retry writes the same bytes."""
        if not len(table):
            return
        if np.any(groups[1:] < groups[:-1]):
            order = np.argsort(groups, kind="stable")
            table, groups = table.take(order), groups[order]
        starts = np.flatnonzero(run_starts(groups)).tolist()
        url = join(self.folder, name)
        compression = None if is_local(url) else "zstd"
        bounds = [0]
        with self.storage.create(url) as file:
            for start, end in zip(starts, [*starts[1:], len(table)], strict=True):
                block = arrow_stream(table.slice(start, end - start), compression)
                file.write(memoryview(block))
                bounds.append(bounds[-1] + len(block))
        for index, start in enumerate(starts):
            yield (
                int(groups[start]),
                ShuffleBlock(url, bounds[index], bounds[index + 1], bounds[-1]),
            )

    def receive(self, blocks: Iterable[ShuffleBlock]) -> pa.Table | None:
        tables = [from_stream(self._read(block)) for block in sorted(blocks)]
        return pa.concat_tables(tables) if tables else None

    def _read(self, block: ShuffleBlock) -> bytes:
        file = File(block.url, block.file_size, identity=None)
        return self.storage.read_range(file, block.start, block.end)
