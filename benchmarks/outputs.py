"""Checksums of what each contender wrote, to show that all of them did the same work."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash


def files_of(output: Path) -> list[Path]:
    if (output / "files.json").exists():
        return [Path(name) for name in json.loads((output / "files.json").read_text())]
    return sorted(
        file for glob in ("data/*", "train/*.arrow", "*.ds") for file in output.glob(glob)
    )


def checksum_of_rows(output: Path) -> dict[str, str]:
    """Of every column's values and row lengths."""
    hashes: dict[str, xxhash.xxh3_64] = {}
    for batch in _batches(output):
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            parts = {name: column}
            if not pa.types.is_integer(column.type):
                parts = {name: column.flatten(), f"{name} lengths": pc.list_value_length(column)}
            for part, values in parts.items():
                hashes.setdefault(part, xxhash.xxh3_64()).update(_int32(values))
    return {name: value.hexdigest() for name, value in hashes.items()}


def checksum_of_ids(output: Path) -> str:
    """Of all ids in a row, for contenders that shape their rows in another way."""
    checksum = xxhash.xxh3_64()
    for file in output.glob("*.ds"):
        checksum.update(np.fromfile(file, np.uint16).astype(np.int32).tobytes())
    for batch in _batches(output):
        names = batch.schema.names
        if "chosen_ids" in names:
            sides = ["prompt_ids", "chosen_ids", "prompt_ids", "rejected_ids"]
        else:
            sides = (
                ["input_ids"]
                if "input_ids" in names
                else ["chosen_input_ids", "rejected_input_ids"]
            )
        for row in zip(*(batch[side] for side in sides), strict=True):
            checksum.update(b"".join(_int32(part.values) for part in row))
    return checksum.hexdigest()


def _batches(output: Path) -> Iterator[pa.RecordBatch]:
    for file in files_of(output):
        if file.suffix == ".parquet":
            yield from pq.ParquetFile(file).iter_batches(1024)
        elif file.suffix == ".arrow":
            yield from pa.ipc.open_stream(pa.memory_map(str(file)))


def _int32(values: pa.Array) -> bytes:
    return bytes(values.to_numpy().astype(np.int32).tobytes())
