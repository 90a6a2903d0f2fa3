"""Every Beam graph, in the order in which a run needs them. Start reading at `tokenize`.

A step of the driver gives one of these functions to a runner, inside a `Job`. Each imports Beam
itself: that takes a second, which a local run spends in its engine's process, beside the driver.

A list with an entry for each input, unit or shard enters a graph only through `beam.Create`. A
remote runner reads a long one from storage, so that the graph stays small.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenloom.pipeline.runners.job import JobResults
from tokenloom.transforms.core.records import LabelledText, RawRecords, Records
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.readers.settings import Readings
from tokenloom.transforms.units import TRAIN, Input, UnitStore
from tokenloom.transforms.writers import Format

if TYPE_CHECKING:
    from apache_beam import PCollection, Pipeline

    from tokenloom.transforms.beam.steps import LoadedUnit
    from tokenloom.transforms.postprocess.exchange.shard_assignment import Assignment
    from tokenloom.transforms.postprocess.exchange.shard_builder import BuiltShard, ShardBuilder
    from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
    from tokenloom.transforms.postprocess.sidecars.writer import SidecarWriter


@dataclass(frozen=True)
class WorkerPlan:
    """The part of a run's plan that travels to the workers."""

    inputs: list[Input]
    readings: Readings
    staged: StagedTokenizer
    # By source, as `readings` is.
    rules: dict[str | None, Rules]
    format: Format
    store: UnitStore
    results: JobResults


def tokenize(pipeline: "Pipeline", workers: int | None, *, plan: WorkerPlan) -> None:
    """The main job: files to one shard for each unit, with rejects and statistics on the side."""
    import apache_beam as beam

    from tokenloom.transforms.beam.read import LoadImages, Normalize, ReadUnits
    from tokenloom.transforms.beam.tokenize import TokenizeUnits, merge_statistics
    from tokenloom.transforms.beam.write import InParts, Save, WriteRejects, WriteShards

    units = pipeline | ReadUnits(plan.inputs, plan.readings, workers)
    records = units["raw"] | Normalize(plan.readings) | LoadImages(plan.readings)
    tokenized = records["loaded"] | TokenizeUnits(plan.staged, plan.rules, plan.store.storage)
    tokenized["rejects"] | WriteRejects(plan.store)
    made = tokenized["rows"] | WriteShards(plan.store, plan.format)
    {
        "made": made | InParts(plan.results.storage, plan.results.folder),
        "reused": (units["reused"], records["reused"]) | beam.Flatten(),
        "statistics": tokenized["statistics"] | merge_statistics(),
    } | Save(plan.results.storage, plan.results.folder)


def survey_lengths(pipeline: "Pipeline", workers: int | None, *, plan: WorkerPlan) -> None:
    """Measures every row, for a max length that is given as a percentile. It writes no shard."""
    from tokenloom.transforms.beam.read import LoadImages, Normalize, ReadUnits
    from tokenloom.transforms.beam.tokenize import TokenizeUnits, merge_statistics
    from tokenloom.transforms.beam.write import Save

    units = pipeline | ReadUnits(plan.inputs, plan.readings, workers)
    records = units["raw"] | Normalize(plan.readings) | LoadImages(plan.readings)
    tokenized = records["loaded"] | TokenizeUnits(plan.staged, plan.rules, plan.store.storage)
    lengths = tokenized["statistics"] | merge_statistics()
    {"lengths": lengths} | Save(plan.results.storage, plan.results.folder)


def survey_labels(pipeline: "Pipeline", workers: int | None, *, plan: WorkerPlan) -> None:
    """Collects the distinct labels of a classifier, so that each name can get an id."""
    import apache_beam as beam

    from tokenloom.transforms.beam.read import Normalize, ReadUnits
    from tokenloom.transforms.beam.steps import step
    from tokenloom.transforms.beam.write import Save

    def labels_of(unit: "LoadedUnit[Records]") -> set[int | str]:
        return {record.label for record in unit.content.values if isinstance(record, LabelledText)}

    units = pipeline | ReadUnits(plan.inputs, plan.readings, workers)
    labels = units["raw"] | Normalize(plan.readings) | step(labels_of) | beam.Distinct()
    {"labels": labels} | Save(plan.results.storage, plan.results.folder)


def write_sidecars(
    pipeline: "Pipeline",
    workers: int | None,
    *,
    inputs: list[Input],
    readings: Readings,
    writer: "SidecarWriter",
) -> None:
    """Reads the input again, without tokenizing it, for the postprocess steps that need text.

    A sidecar is a table stored beside a unit's shard: the records that overlap the evaluation set
    of --decontaminate, the MinHash signatures for near_dedup, or the fields of --carry.
    """
    from tokenloom.transforms.beam.read import ReadUnits
    from tokenloom.transforms.beam.steps import step

    def write(unit: "LoadedUnit[RawRecords]") -> None:
        writer.write(unit.id.key, unit.content, unit.input, readings[unit.input.source])

    (pipeline | ReadUnits(inputs, readings, workers))["raw"] | "Write sidecars" >> step(write)


def select_rows(
    pipeline: "Pipeline",
    workers: int | None,
    *,
    units: "Sequence[StoredUnit]",
    settings: "PostprocessSettings",
    results: JobResults,
) -> None:
    """Filters, splits, mixes and limits: which rows go where, and how often. It reads no token."""
    import apache_beam as beam

    from tokenloom.transforms.beam.exchange import JoinWithUnits
    from tokenloom.transforms.beam.selection import SelectRows
    from tokenloom.transforms.beam.steps import step
    from tokenloom.transforms.beam.tokenize import merge_statistics
    from tokenloom.transforms.beam.write import InParts, Save
    from tokenloom.transforms.postprocess.sidecars.carry import value_types

    stored = pipeline | beam.Create(units)
    if drops := list(_filters(stored, units, settings)):
        filtered = (stored, drops | beam.Flatten()) | JoinWithUnits()
    else:
        filtered = stored | beam.Map(lambda unit: (unit, []))
    found = filtered | SelectRows(settings)
    found["selections"] |= InParts(results.storage, results.folder)
    found["selected"] = found.pop("statistics") | merge_statistics()
    if settings.sidecars.carried:
        # A column of --carry gets the one type that holds its field's values in every unit.
        types = stored | "Value types" >> step(lambda it: value_types(settings.carried(it)))
        found["value_types"] = types | beam.Distinct()
    found | Save(results.storage, results.folder)


def reshard(
    pipeline: "Pipeline",
    workers: int | None,
    *,
    assignments: "Sequence[Assignment]",
    builder: "ShardBuilder",
    results: JobResults,
) -> None:
    """Moves the selected rows from the units' shards to new ones, and packs and pads them there."""
    import apache_beam as beam

    from tokenloom.transforms.beam.exchange import (
        NumberedTable,
        Receive,
        Send,
        hops_between,
        table_step,
    )
    from tokenloom.transforms.beam.steps import step
    from tokenloom.transforms.beam.write import InParts, Save

    exchange, shards = builder.settings.exchange("rows"), builder.shard_count
    # Unshuffled, an assignment goes only to the few shards that it lies in.
    hops = hops_between(len(assignments), shards) if builder.settings.shuffle else 1

    def partition(assignment: "Assignment") -> Iterator[NumberedTable]:
        yield NumberedTable(assignment.number, builder.partition(assignment))

    def write(received: NumberedTable) -> "Iterator[BuiltShard]":
        yield builder.write(received.number, received.table)

    written = (
        pipeline
        | beam.Create(assignments)
        | "Partition" >> table_step(partition)
        | Send(exchange, shards, hops)
        | Receive(exchange)
        | "Write" >> step(write)
        | InParts(results.storage, results.folder)
    )
    {"shards": written} | Save(results.storage, results.folder)


def find_shared_prompts(
    pipeline: "Pipeline",
    workers: int | None,
    *,
    units: "Sequence[StoredUnit]",
    settings: "PostprocessSettings",
    selected: bool,
    results: JobResults,
) -> None:
    """Counts the prompts that each pair of splits shares, from the hashes in the row metadata."""
    import apache_beam as beam

    from tokenloom.transforms.beam.selection import FindSharedPrompts
    from tokenloom.transforms.beam.write import Save

    find = FindSharedPrompts(settings, len(units), sum(unit.records for unit in units), selected)
    {"shared": pipeline | beam.Create(units) | find} | Save(results.storage, results.folder)


def _filters(
    stored: "PCollection", units: "Sequence[StoredUnit]", settings: "PostprocessSettings"
) -> Iterator["PCollection"]:
    """For each filter that is asked for, `(unit number, URL of its drops)`. They see only train."""
    import apache_beam as beam

    from tokenloom.transforms.beam.dedup import FindDuplicates, FindNearDuplicates

    def train_of(sources: Container[str | None], step: str) -> "PCollection":
        is_wanted = beam.Filter(lambda unit: unit.split == TRAIN and unit.source in sources)
        return stored | f"Units for {step}" >> is_wanted

    size = len(units), sum(unit.records for unit in units)
    if overlaps := settings.sidecars.overlaps:
        # `write_sidecars` has found the records that overlap the evaluation set.
        train = train_of({unit.source for unit in units}, "overlaps")
        yield train | "Decontaminate" >> beam.Map(
            lambda unit: (unit.number, settings.store.url(unit.key, overlaps))
        )
    if settings.dedup_sources:
        yield train_of(settings.dedup_sources, "duplicates") | FindDuplicates(settings, *size)
    if settings.near_dedup_sources:
        train = train_of(settings.near_dedup_sources, "near duplicates")
        yield train | FindNearDuplicates(settings, *size)
