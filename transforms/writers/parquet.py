"""Parquet shards: small, and read by nearly everything."""

from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from tokenloom.transforms.writers.writer import ShardsBySplit

if TYPE_CHECKING:
    import pyarrow as pa

# Small groups keep a reader's random access cheap.
ROWS_IN_A_GROUP = 1024


class ParquetWriter:
    datasets_loader = "load_dataset"

    def encode(self, rows: "pa.Table") -> "pa.Buffer":
        import pyarrow as pa
        import pyarrow.parquet as pq

        ids = [f"{it.name}.list.element" for it in rows.schema if it.type == pa.list_(pa.int32())]
        sink = pa.BufferOutputStream()
        # Ids have no runs for a dictionary to find, but their high bytes compress well apart.
        pq.write_table(
            rows,
            sink,
            row_group_size=ROWS_IN_A_GROUP,
            compression="zstd",
            compression_level=1,
            use_dictionary=False,
            use_byte_stream_split=ids,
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
