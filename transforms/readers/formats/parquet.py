"""Parquet. Workers read small row groups themselves; a large one is streamed into pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.transforms.readers.errors import grows_too_large
from tokenloom.transforms.readers.formats.arrow import (
    MOST_ROWS,
    check_schema,
    refusing_damage,
    with_nulls,
)
from tokenloom.transforms.readers.settings import MIB, Limits

_PROBE_ROWS = 16
# Streaming a row group is serial work, so a worker takes one of up to this many units whole.
_LARGEST_GROUP = 2


@dataclass(frozen=True)
class RowGroups:
    indices: range
    # Once decoded; an estimate.
    size: int

    def fits_a_unit(self, limits: Limits) -> bool:
        return self.size <= _LARGEST_GROUP * limits.unit_size


class ParquetReader:
    """The columns that are `unread` are never fetched, and hold nulls."""

    def __init__(self, stream: IO[bytes], unread: tuple[str, ...] = ()) -> None:
        with refusing_damage("Parquet"):
            # Buffered, it reads a page at a time instead of a whole column of a row group.
            self._file = pq.ParquetFile(
                stream, buffer_size=MIB, pre_buffer=False, page_checksum_verification=True
            )
            self.schema = self._file.schema_arrow
            check_schema(self.schema)
        self.groups = range(self._file.num_row_groups)
        self._unread = unread
        self._columns = [it for it in self.schema.names if it not in unread] if unread else None

    def plan(self, limits: Limits, allowance: int) -> Iterator[RowGroups]:
        """Runs of row groups of up to a unit, and each larger group alone."""
        metadata = self._file.metadata
        row_size = self._probe_row_size(self.groups)
        groups = [metadata.row_group(index) for index in self.groups]
        stated_sizes = self._stated_sizes(groups)
        if sum(stated_sizes) > allowance:
            raise grows_too_large(allowance)
        first = size = 0
        for index, group in enumerate(groups):
            # The stated size counts a repeated value only once.
            group_size = max(stated_sizes[index], group.num_rows * row_size, 1)
            if size and size + group_size > limits.unit_size:
                yield RowGroups(range(first, index), size)
                first, size = index, 0
            size += group_size if group.num_rows else 0
        if size:
            yield RowGroups(range(first, metadata.num_row_groups), size)

    def _stated_sizes(self, groups: list[pq.RowGroupMetaData]) -> list[int]:
        if not self._unread:
            return [group.total_byte_size for group in groups]
        paths = self._file.reader.column_paths
        leaves = [index for index, path in enumerate(paths) if path[0] not in self._unread]
        return [sum(it.column(leaf).total_uncompressed_size for leaf in leaves) for it in groups]

    def batches(self, limits: Limits, groups: range | None = None) -> Iterator[pa.RecordBatch]:
        groups = self.groups if groups is None else groups
        rows = limits.unit_size // 4 // self._probe_row_size(groups)
        for index in groups:
            yield from self._group_batches(index, min(max(1, rows), MOST_ROWS))

    def _group_batches(self, index: int, rows: int) -> Iterator[pa.RecordBatch]:
        count = 0
        with refusing_damage("Parquet"):
            for batch in self._file.iter_batches(rows, [index], self._columns, use_threads=False):
                count += len(batch)
                yield with_nulls(batch, self.schema.names, self._unread)
            if count != self._file.metadata.row_group(index).num_rows:
                raise pa.ArrowInvalid(f"row group {index} has another number of rows than stated")

    def _probe_row_size(self, groups: range) -> int:
        for index in groups:
            for batch in self._group_batches(index, _PROBE_ROWS):
                return max(1, int(batch.nbytes) // len(batch))
        return 1


def schema(stream: IO[bytes]) -> pa.Schema:
    return ParquetReader(stream).schema


def batches(stream: IO[bytes], limits: Limits, unread: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
    return ParquetReader(stream, unread).batches(limits)
