"""Arrow tables as the second stage keeps and passes them.

Tables between workers, through files. Beam carries only where each piece lies.
"""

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


# The column that names each row's receiver.
TO = "tokenloom:to"


class Piece(NamedTuple):
    url: str
    start: int
    end: int
    file_size: int


@dataclass(frozen=True)
class Exchange:
    folder: str
    storage: Storage

    def send(self, name: str, table: pa.Table, groups: Ints) -> Iterator[tuple[int, Piece]]:
        """One file, with a piece for each group of rows. A retry writes the same bytes."""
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
                piece = arrow_stream(table.slice(start, end - start), compression)
                file.write(memoryview(piece))
                bounds.append(bounds[-1] + len(piece))
        for index, start in enumerate(starts):
            yield int(groups[start]), Piece(url, bounds[index], bounds[index + 1], bounds[-1])

    def receive(self, pieces: Iterable[Piece]) -> pa.Table | None:
        tables = [from_stream(self._read(piece)) for piece in sorted(pieces)]
        return pa.concat_tables(tables) if tables else None

    def _read(self, piece: Piece) -> bytes:
        file = File(piece.url, piece.file_size, identity=None)
        return self.storage.read_range(file, piece.start, piece.end)
