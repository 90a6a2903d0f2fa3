"""The folder origins/ of an output: the record behind each row, for `trace`, `diff`, `preview`.

Each shard has one file there, which `encode_origins` describes. It is named by its checksum, so
versions share it as they share the shard. index.json says which file belongs to which shard.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.pipeline.output.draft import Draft
from tokenloom.pipeline.output.folder import ORIGINS, Output
from tokenloom.pipeline.spilled import SpilledDict
from tokenloom.pipeline.terminal import listed
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage import canonical_url, redact
from tokenloom.transforms.units import locate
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
    # The input of each of `units`, and the source of each input that has one. Release 0.2 wrote
    # neither.
    unit_inputs: list[int] = []
    sources: dict[int, str] = {}


@dataclass(frozen=True)
class Origins:
    index: OriginsIndex
    # From a path in the output to its content.
    read: Callable[[str], bytes]

    @classmethod
    def of_output(cls, output: Output) -> "Origins | None":
        """The origins of an output, or None for one of release 0.1, which has none."""
        if ORIGINS_INDEX not in output.manifest.files:
            return None
        return cls(msgspec.json.decode(output.read(ORIGINS_INDEX), type=OriginsIndex), output.read)

    def examples(self, shard: int) -> pa.Table:
        """For each example of a shard: `row`, `input`, `line`, the record's hash, and after
        release 0.2 `truncated`."""
        entry = self.index.shards[shard]
        table = from_stream(self.read(entry.path))
        implied = {"row": np.arange(len(table)), "input": np.full(len(table), entry.input or 0)}
        stored = {name: table[name].to_numpy() for name in table.column_names}
        return pa.table(implied | stored | {"line": stored["line"] + entry.line_offset})

    def place(self, input: int, line: int) -> tuple[str, int]:
        """The file and the line of an example, from its values in `examples`."""
        return locate(self.index.inputs[input], line)

    def places(self, examples: pa.Table, row: int) -> list[tuple[str, int]]:
        """The `place` of each of a shard's `examples` that is in this row."""
        in_row = examples.filter(examples["row"].to_numpy() == row).to_pylist()
        return [self.place(it["input"], it["line"]) for it in in_row]


def origins_urls(draft: Draft) -> SpilledDict[str]:
    """Where each of a draft's origins files is, by the path that it will have in the output."""
    if not all(shard.origins for shard in draft.shards):
        return SpilledDict()
    made = (shard.origins for shard in draft.shards if shard.origins)
    return SpilledDict((ShardOrigins(origins.sha256).path, origins.url) for origins in made)


def find_file(given: str, names: Collection[str]) -> str:
    """The one of an output's input files that a path, or the end of one, stands for.

    >>> find_file("b.jsonl", ["/in/ab.jsonl", "/in/b.jsonl"])
    '/in/b.jsonl'
    """
    if exact := [it for it in (given, redact(canonical_url(given))) if it in names]:
        return exact[0]
    found = sorted(name for name in names if name.endswith(f"/{given.removeprefix('./')}"))
    if len(found) != 1:
        problem = "Several inputs end with" if found else "The output was made from no file"
        choices = listed(found or sorted(names))
        raise UsageError(f'{problem} "{redact(given)}". Name one of: {choices}.')
    return found[0]
