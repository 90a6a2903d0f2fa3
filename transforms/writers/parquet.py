"""Parquet shards, in encodings that DuckDB, polars, Spark and old versions of pyarrow read."""

from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from tokenloom.transforms.writers.writer import ShardsBySplit, with_features

if TYPE_CHECKING:
    import pyarrow as pa

# A reader that wants one row, as Megatron's does, decodes that row's whole group.
TOKENS_IN_A_GROUP = 1 << 16
# Only images come near this.
_MOST_BYTES_IN_A_GROUP = 16 << 20


class ParquetWriter:
    datasets_loader = "load_dataset"

    def encode(self, rows: "pa.Table") -> "pa.Buffer":
        import pyarrow as pa
        import pyarrow.parquet as pq

        # Delta packing stores an id in about 17 bits, for less CPU time than any compression.
        # BYTE_STREAM_SPLIT is smaller, but DuckDB 1.x and pyarrow 15 cannot read it for integers.
        ids = [f"{it.name}.list.element" for it in rows.schema if it.type == pa.list_(pa.int32())]
        # An image's file is compressed already.
        as_they_are = [*ids, "images.list.element.bytes"]
        others = [path for path in _leaf_paths(rows.schema) if path not in as_they_are]
        sink = pa.BufferOutputStream()
        pq.write_table(
            with_features(rows),
            sink,
            row_group_size=_rows_in_a_group(rows),
            column_encoding=dict.fromkeys(ids, "DELTA_BINARY_PACKED"),
            compression=dict.fromkeys(others, "zstd"),
            use_dictionary=False,
            write_statistics=False,
            write_batch_size=1 << 16,
        )
        return sink.getvalue()

    def decode(self, shard: bytes, skip: Callable[[str], bool] | None = None) -> "pa.Table":
        import pyarrow as pa
        import pyarrow.parquet as pq

        file = pq.ParquetFile(pa.BufferReader(shard))
        # No threads, since forked DataLoader workers call this too.
        if skip is None:
            return file.read(use_threads=False)
        names = file.schema_arrow.names
        rows = file.read([name for name in names if not skip(name)], use_threads=False)
        return pa.table([pa.nulls(len(rows)) if skip(it) else rows[it] for it in names], names)

    def batches(self, shard: IO[bytes], rows: int) -> Iterator["pa.RecordBatch"]:
        import pyarrow.parquet as pq

        yield from pq.ParquetFile(shard).iter_batches(rows, use_threads=False)

    def folder(self, split: str) -> str:
        return "data"

    def index_files(self, splits: ShardsBySplit) -> dict[str, object]:
        return {}


def _leaf_paths(schema: "pa.Schema") -> list[str]:
    """Parquet's own names for the columns, such as `labels.list.element`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_metadata(schema, sink)
    return [column.path for column in pq.read_metadata(pa.BufferReader(sink.getvalue())).schema]


def _rows_in_a_group(rows: "pa.Table") -> int:
    import pyarrow as pa

    lists = [column for column in rows.columns if pa.types.is_list(column.type)]
    tokens = max((sum(len(chunk.flatten()) for chunk in it.chunks) for it in lists), default=0)
    tokens = max(tokens, rows.nbytes * TOKENS_IN_A_GROUP // _MOST_BYTES_IN_A_GROUP)
    return max(1, TOKENS_IN_A_GROUP * len(rows) // max(tokens, len(rows), 1))
