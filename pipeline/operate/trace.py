"""From a row of an output to the file and line of each record in it, and the other way."""

from dataclasses import dataclass

import numpy as np

from tokenloom.pipeline.output.folder import ORIGINS, Output
from tokenloom.pipeline.output.origins import Origins, find_file
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import redact
from tokenloom.transforms.units import FILE_SHIFT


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


@dataclass(frozen=True)
class RowPlace:
    split: str
    row: int


@dataclass(frozen=True)
class LineTrace:
    output: str
    file: str
    line: int
    # Several where the record gives several, or a mix repeats it.
    rows: list[RowPlace]
    # Those of the line's first reject, if it has any.
    reason: str | None
    detail: str | None


def trace(output: Output, row: int, split: str) -> Trace:
    """The records in a row. `row` counts from 0, as in `dataset[split][row]`."""
    shard, within = output.find_row(row, split)
    if (records := places_in_row(output, Origins.of_output(output), shard, within)) is None:
        raise TokenloomError(
            f"{redact(output.folder)} has no {ORIGINS}/ folder and no --provenance columns, so "
            "nothing says where its rows came from: an earlier release wrote it. Run the job "
            "again, and trace the output of that."
        )
    return Trace(redact(output.folder), split, row, output.manifest.shards[shard].path, records)


def trace_line(output: Output, file: str, line: int) -> LineTrace:
    """The rows that a record gave, or why it gave none."""
    if not (origins := Origins.of_output(output)):
        raise TokenloomError(
            f"{redact(output.folder)} has no {ORIGINS}/ folder, so nothing says which rows a "
            "record gave: an earlier release wrote it. Run the job again, and trace that output."
        )
    inputs = origins.index.inputs
    name = find_file(file, {name for names in inputs.values() for name in names})
    # One file can be in several sources.
    wanted = {
        input: (names.index(name) << FILE_SHIFT) + line
        for input, names in inputs.items()
        if name in names
    }
    rows = []
    for number, shard in enumerate(output.manifest.shards):
        if origins.index.shards[number].input not in (None, *wanted):
            continue
        examples = origins.examples(number)
        numbers, lines = examples["input"].to_numpy(), examples["line"].to_numpy()
        found = np.any([(numbers == it) & (lines == wanted[it]) for it in wanted], axis=0)
        within = np.unique(examples["row"].to_numpy()[found]).tolist()
        rows += [RowPlace(shard.split, output.manifest.first_row(number) + it) for it in within]
    reject = next((it for it in output.rejects() if (it.file, it.line) == (name, line)), None)
    if not (rows or reject):
        raise UsageError(
            f"No record began on line {line} of {name} when this output was made. Give the line "
            "where it starts, from 1: in a JSON array, that of its opening brace. In Parquet or "
            "Arrow, or where records share a line, give its number."
        )
    reason, detail = (reject.reason.value, reject.detail) if reject else (None, None)
    if rows and reject and reject.source:
        detail = f"In the source {reject.source}: {detail}"
    return LineTrace(redact(output.folder), name, line, rows, reason, detail)


def places_in_row(
    output: Output, origins: Origins | None, shard: int, row: int
) -> list[RecordPlace] | None:
    """The records in a row of the shard at this position in the manifest, or None if unknown."""
    if origins:
        return [RecordPlace(*it) for it in origins.places(origins.examples(shard), row)]
    if not output.manifest.recipe.get("provenance"):
        return None
    [stored] = output.read_shard(shard).select(["file", "line"]).slice(row, 1).to_pylist()
    if isinstance(stored["line"], list):
        return list(map(RecordPlace, stored["file"], stored["line"]))
    return [RecordPlace(**stored)]
