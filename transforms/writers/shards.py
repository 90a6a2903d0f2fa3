"""Stores rows as a shard of any format, and notes what the manifest will say of it."""

import hashlib
from io import BufferedReader
from typing import TYPE_CHECKING, cast

import msgspec

from tokenloom.transforms.storage import Storage
from tokenloom.transforms.writers import WRITERS, Format

if TYPE_CHECKING:
    import pyarrow as pa


class WrittenShard(msgspec.Struct, frozen=True):
    rows: int
    size: int
    sha256: str


def write_shard(rows: "pa.Table", format: Format, storage: Storage, url: str) -> WrittenShard:
    data = memoryview(WRITERS[format].encode(rows))
    storage.write(url, data)
    return WrittenShard(len(rows), len(data), hashlib.sha256(data).hexdigest())


def sha256_of(storage: Storage, url: str) -> str:
    with storage.open(url) as file:
        return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
