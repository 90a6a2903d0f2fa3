"""Arrow shards, laid out as `datasets` saves them: larger, and mapped into memory as they are."""

from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from tokenloom.transforms.writers.writer import ShardsBySplit, with_features

if TYPE_CHECKING:
    import pyarrow as pa


class ArrowWriter:
    datasets_loader = "load_from_disk"

    def encode(self, rows: "pa.Table") -> "pa.Buffer":
        return arrow_stream(with_features(rows))

    def decode(self, shard: bytes, skip: Callable[[str], bool] | None = None) -> "pa.Table":
        import pyarrow as pa

        rows = from_stream(shard)
        if skip is None:
            return rows
        names = rows.column_names
        return pa.table([pa.nulls(len(rows)) if skip(it) else rows[it] for it in names], names)

    def batches(self, shard: IO[bytes], rows: int) -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa

        yield from pa.ipc.open_stream(shard)

    def folder(self, split: str) -> str:
        return split

    def index_files(self, splits: ShardsBySplit) -> dict[str, object]:
        from tokenloom.transforms.core.fingerprints import fingerprint

        files: dict[str, object] = {"dataset_dict.json": {"splits": list(splits)}}
        for split, shards in splits.items():
            files[f"{split}/state.json"] = {
                "_data_files": [{"filename": name} for name, _ in shards],
                # `datasets` names its cache files by this, so it has to follow the content.
                "_fingerprint": fingerprint([sha256 for _, sha256 in shards])[:16],
                "_format_columns": None,
                "_format_kwargs": {},
                "_format_type": None,
                "_output_all_columns": False,
                "_split": split,
            }
            files[f"{split}/dataset_info.json"] = {"description": "Made by tokenloom."}
        return files


def arrow_stream(table: "pa.Table", compression: str | None = None) -> "pa.Buffer":
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        # Each column of each batch is compressed apart, which is slow for many small ones.
        writer.write_table(table.combine_chunks() if compression else table)
    return sink.getvalue()


def from_stream(data: bytes) -> "pa.Table":
    import pyarrow as pa

    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(pa.BufferReader(data), options=options).read_all()
