"""From a row of an output back to the file and line of each record in it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.pipeline.output.folder import ORIGINS, Output
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.report.terminal import counted
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import redact
from tokenloom.transforms.writers import WRITERS


@dataclass(frozen=True)
class RecordPlace:
    file: str
    # From 1. The record's number where the format has no lines.
    line: int


@dataclass(frozen=True)
class Trace:
    output: str
    split: str
    row: int
    shard: str
    # Several in a packed row, in the order in which they stand in it.
    records: list[RecordPlace]


def trace(output: Output, row: int, split: str) -> Trace:
    """`row` counts from 0 through the split's shards, as `dataset[split][row]` does."""
    shard, within = _find_row(output, row, split)
    if (records := places_in_row(output, Origins.of_output(output), shard, within)) is None:
        raise TokenloomError(
            f"{redact(output.folder)} has no {ORIGINS}/ folder and no --provenance columns, so "
            "nothing says where its rows came from: an earlier release wrote it. Run the job "
            "again, and trace the output of that."
        )
    return Trace(redact(output.folder), split, row, output.manifest.shards[shard].path, records)


def places_in_row(
    output: Output, origins: Origins | None, shard: int, row: int
) -> list[RecordPlace] | None:
    """`shard` is a position in the manifest, and `row` one in that shard. None if unknown."""
    if origins:
        examples = origins.examples(shard)
        in_row = examples.take(np.flatnonzero(examples["row"].to_numpy() == row)).to_pylist()
        return [RecordPlace(*origins.place(it["input"], it["line"])) for it in in_row]
    if not output.manifest.recipe.get("provenance"):
        return None
    [stored] = read_shard(output, shard).select(["file", "line"]).slice(row, 1).to_pylist()
    if isinstance(stored["line"], list):
        return list(map(RecordPlace, stored["file"], stored["line"]))
    return [RecordPlace(**stored)]


def read_shard(output: Output, shard: int) -> pa.Table:
    content = output.read(output.manifest.shards[shard].path)
    return WRITERS[output.manifest.format].decode(content)


def _find_row(output: Output, row: int, split: str) -> tuple[int, int]:
    """The shard's position in the manifest, and the row's in that shard."""
    shards, before = output.manifest.shards, 0
    for number, shard in enumerate(shards):
        if shard.split == split:
            if 0 <= row - before < shard.rows:
                return number, row - before
            before += shard.rows
    folder = redact(output.folder)
    if not before:
        splits = ", ".join(dict.fromkeys(shard.split for shard in shards))
        raise UsageError(f'{folder} has no split "{split}". Give --split one of: {splits}.')
    raise UsageError(
        f"The split {split} of {folder} has {counted(before, 'row')}. "
        f"Give --row a number from 0 to {before - 1}."
    )
