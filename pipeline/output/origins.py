"""The folder origins/ of an output: the record behind each row, for `trace` and `diff`.

Each shard has one file there, which `encode_origins` describes. It is named by its checksum, so
versions share it as they share the shard. index.json says which file belongs to which shard.
"""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.pipeline.output.draft import Draft
from tokenloom.pipeline.output.folder import ORIGINS, Output
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.rules import LOGIC_VERSION
from tokenloom.transforms.core.units import locate
from tokenloom.transforms.writers.arrow import from_stream

ORIGINS_INDEX = f"{ORIGINS}/index.json"


class ShardOrigins(msgspec.Struct, frozen=True, omit_defaults=True):
    sha256: str
    # As in `DraftOrigins`.
    input: int | None = None
    line_offset: int = 0

    @property
    def path(self) -> str:
        return f"{ORIGINS}/{self.sha256[:32]}.origins"


class OriginsIndex(msgspec.Struct, frozen=True):
    # Record hashes and unit keys can be compared only where this is equal.
    logic_version: int
    # The files of each input, by its position.
    inputs: dict[int, tuple[str, ...]]
    # The keys of the units that the output was made from. `purge` removes the work of all others.
    units: list[str]
    # In the manifest's order.
    shards: list[ShardOrigins]


@dataclass(frozen=True)
class Origins:
    index: OriginsIndex
    # From a path in the output to its content.
    read: Callable[[str], bytes]

    @classmethod
    def of_output(cls, output: Output) -> "Origins | None":
        """None for an output of release 0.1, which recorded none."""
        if ORIGINS_INDEX not in output.manifest.files:
            return None
        return cls(msgspec.json.decode(output.read(ORIGINS_INDEX), type=OriginsIndex), output.read)

    @classmethod
    def of_draft(cls, draft: Draft, tokenized: TokenizedUnits) -> "Origins | None":
        if not (urls := origins_urls(draft)):
            return None
        inputs = {unit.input.position: unit.input for unit in tokenized.units}
        index = OriginsIndex(
            logic_version=LOGIC_VERSION,
            inputs={position: input.names for position, input in inputs.items()},
            units=[unit.id.key for unit in tokenized.units],
            shards=_of_shards(draft),
        )
        return cls(index, lambda path: tokenized.store.storage.read(urls[path]))

    def examples(self, shard: int) -> pa.Table:
        """For each example of a shard: `row`, `input`, `line` and the record's hash."""
        entry = self.index.shards[shard]
        table = from_stream(self.read(entry.path))
        implied = {"row": np.arange(len(table)), "input": np.full(len(table), entry.input or 0)}
        stored = {name: table[name].to_numpy() for name in table.column_names}
        return pa.table(implied | stored | {"line": stored["line"] + entry.line_offset})

    def place(self, input: int, line: int) -> tuple[str, int]:
        """The file and the line of an example, from its values in `examples`."""
        return locate(self.index.inputs[input], line)


def origins_urls(draft: Draft) -> dict[str, str]:
    """Where each of a draft's origins files is, by the path that it will have in the output."""
    if not all(shard.origins for shard in draft.shards):
        return {}
    made = [shard.origins for shard in draft.shards if shard.origins]
    return {ShardOrigins(origins.sha256).path: origins.url for origins in made}


def _of_shards(draft: Draft) -> list[ShardOrigins]:
    made = [shard.origins for shard in draft.shards if shard.origins]
    return [ShardOrigins(origins.sha256, origins.input, origins.line_offset) for origins in made]
