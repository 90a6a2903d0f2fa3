"""What an output format provides.

`--help` lists the formats, so a writer imports pyarrow inside its methods, not at the top.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import pyarrow as pa

# For each split, the file name and the SHA-256 of each of its shards.
ShardsBySplit = Mapping[str, Sequence[tuple[str, str]]]


class Writer(Protocol):
    # The function of `datasets` that opens the output's folder.
    datasets_loader: str

    def encode(self, rows: "pa.Table") -> "pa.Buffer":
        """The bytes of one shard. The same rows give the same bytes."""

    def decode(self, shard: bytes, skip: Callable[[str], bool] | None = None) -> "pa.Table":
        """The rows again. A column that `skip` names need not be read, and holds nulls."""

    def batches(self, shard: IO[bytes], rows: int) -> Iterator["pa.RecordBatch"]:
        """The shard in batches, for a reader that wants only the first `rows` rows."""

    def folder(self, split: str) -> str:
        """Where in the output the shards of a split go."""

    def index_files(self, splits: ShardsBySplit) -> dict[str, object]:
        """Any JSON files that `datasets_loader` needs beside the shards, by path."""


def with_features(rows: "pa.Table") -> "pa.Table":
    """The rows with the metadata by which `datasets` knows that `images` holds pictures."""
    from tokenloom.transforms.core.columns import IMAGES

    if not IMAGES.is_in(rows.schema):
        return rows
    features = {IMAGES.name: {"_type": "List", "feature": {"_type": "Image"}}}
    return rows.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
