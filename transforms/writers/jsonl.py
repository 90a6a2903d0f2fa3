"""JSONL shards, for records: one object on each line, without its null fields."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

from tokenloom.transforms.writers.writer import ShardsBySplit

if TYPE_CHECKING:
    import pyarrow as pa


class JsonlWriter:
    datasets_loader = "load_dataset"

    def encode(self, rows: "pa.Table") -> "pa.Buffer":
        import msgspec
        import pyarrow as pa

        from tokenloom.transforms.core.columns import IMAGES
        from tokenloom.transforms.core.media import data_url

        objects = as_objects(rows)
        for row in objects if IMAGES.is_in(rows.schema) else ():
            row[IMAGES.name] = [data_url(file["bytes"]) for file in row[IMAGES.name]]
        return pa.py_buffer(msgspec.json.Encoder().encode_lines(objects))

    def decode(self, shard: bytes, skip: Callable[[str], bool] | None = None) -> "pa.Table":
        """The file states no types, so every column has Arrow's type for JSON."""
        import msgspec
        import pyarrow as pa

        rows = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines(shard)
        names = dict.fromkeys(name for row in rows for name in row)
        texts = {name: [bytes(it[name]) if name in it else None for it in rows] for name in names}
        return pa.table(
            {name: pa.array(texts[name], pa.string()).cast(pa.json_()) for name in names}
        )

    def batches(self, shard: IO[bytes], rows: int) -> Iterator["pa.RecordBatch"]:
        yield from self.decode(b"".join(islice(shard, rows))).to_batches()

    def folder(self, split: str) -> str:
        return "data"

    def index_files(self, splits: ShardsBySplit) -> dict[str, object]:
        return {}


def as_objects(rows: "pa.Table") -> list[dict[str, Any]]:
    """The rows as dicts without their nulls, and with what is stored as JSON decoded."""
    import msgspec
    import pyarrow as pa

    objects: list[dict[str, Any]] = [{} for _ in range(len(rows))]
    for field, column in zip(rows.schema, rows.columns, strict=True):
        is_json_list = pa.types.is_list(field.type) and field.type.value_type == pa.json_()
        for row, value in zip(objects, column.to_pylist(), strict=True):
            if value is None:
                continue
            if is_json_list:
                value = list(map(msgspec.json.decode, value))
            row[field.name] = msgspec.json.decode(value) if field.type == pa.json_() else value
    return objects


def features_of(schema: "pa.Schema") -> list[dict[str, Any]]:
    """The columns as a dataset card states them. Else `datasets` would go by the first shard."""
    import pyarrow as pa

    def feature(kind: pa.DataType) -> dict[str, Any]:
        if pa.types.is_list(kind):
            (items,) = feature(kind.value_type).values()
            return {"list": items}
        if pa.types.is_struct(kind):
            return {"struct": features_of(kind)}
        return {"dtype": {pa.json_(): "json", pa.float64(): "float64"}.get(kind, str(kind))}

    return [{"name": field.name, **feature(field.type)} for field in schema]
