"""Every Beam graph, in the order in which a run needs them. Start reading at `tokenize`.

A step of the driver hands one of these functions to a runner, inside a `Job`. Each imports Beam
itself, so that a local driver never has to: that takes a second, which its engine spends meanwhile.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tokenloom.pipeline.runners.job import JobResults
from tokenloom.transforms.core.records import LabelledText, RawRecords, Records
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.units import Input, UnitStore
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.readers.settings import ReadSettings
from tokenloom.transforms.writers import Format
from tokenloom.transforms.writers.shards import WrittenShard

if TYPE_CHECKING:
    from apache_beam import PCollection, Pipeline

    from tokenloom.transforms.beam.steps import LoadedUnit
    from tokenloom.transforms.postprocess.exchange.shard_assignment import Assignment, ShardAssigner
    from tokenloom.transforms.postprocess.mix import Mix
    from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
    from tokenloom.transforms.postprocess.sidecars import Annotator


@dataclass(frozen=True)
class WorkerPlan:
    """The part of a run's plan that travels to the workers."""

    inputs: list[Input]
    reading: ReadSettings
    staged: StagedTokenizer
    rules: Rules
    format: Format
    store: UnitStore
    results: JobResults


def tokenize(pipeline: "Pipeline", workers: int | None, *, plan: WorkerPlan) -> None:
    """The main job: files to one shard for each unit, with rejects and statistics on the side."""
    from tokenloom.transforms.beam.read import Normalize, ReadUnits
    from tokenloom.transforms.beam.tokenize import TokenizeUnits, merge_statistics
    from tokenloom.transforms.beam.write import Save, WriteRejects, WriteShards

    units = pipeline | ReadUnits(plan.inputs, plan.reading, workers)
    tokenized = (
        units["raw"]
        | Normalize(plan.reading)
        | TokenizeUnits(plan.staged, plan.rules, plan.reading.storage)
    )
    tokenized["rejects"] | WriteRejects(plan.store)
    {
        "made": tokenized["rows"] | WriteShards(plan.store, plan.format),
        "reused": units["reused"],
        "statistics": tokenized["statistics"] | merge_statistics(),
    } | Save(plan.results.storage, plan.results.folder)


def survey_lengths(pipeline: "Pipeline", workers: int | None, *, plan: WorkerPlan) -> None:
    """Measures every row, for a max length that is given as a percentile. It writes no shard."""
    from tokenloom.transforms.beam.read import Normalize, ReadUnits
    from tokenloom.transforms.beam.tokenize import TokenizeUnits, merge_statistics
    from tokenloom.transforms.beam.write import Save

    units = pipeline | ReadUnits(plan.inputs, plan.reading, workers)
    tokenized = (
        units["raw"]
        | Normalize(plan.reading)
        | TokenizeUnits(plan.staged, plan.rules, plan.reading.storage)
    )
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

    units = pipeline | ReadUnits(plan.inputs, plan.reading, workers)
    labels = units["raw"] | Normalize(plan.reading) | step(labels_of) | beam.Distinct()
    {"labels": labels} | Save(plan.results.storage, plan.results.folder)


def write_sidecars(
    pipeline: "Pipeline",
    workers: int | None,
    *,
    inputs: list[Input],
    reading: ReadSettings,
    annotator: "Annotator",
) -> None:
    """Reads the input again, without tokenizing it, for the postprocess steps that need text."""
    from tokenloom.transforms.beam.read import ReadUnits
    from tokenloom.transforms.beam.steps import step

    def annotate(unit: "LoadedUnit[RawRecords]") -> None:
        annotator.annotate(unit.id.key, unit.content, unit.input, reading.task)

    (pipeline | ReadUnits(inputs, reading, workers))["raw"] | "Annotate" >> step(annotate)


def select_rows(
    pipeline: "Pipeline",
    workers: int | None,
    *,
    stored: "list[StoredUnit]",
    settings: "PostprocessSettings",
    mix: "Mix | None",
    results: JobResults,
) -> None:
    """Decontaminates, deduplicates, splits and mixes: which rows go where, and how often.

    It works on the rows' metadata, and reads no token.
    """
    import apache_beam as beam

    from tokenloom.transforms.beam.exchange import ByUnit
    from tokenloom.transforms.beam.selection import SelectRows, SettleQuotas
    from tokenloom.transforms.beam.steps import step
    from tokenloom.transforms.beam.tokenize import merge_statistics
    from tokenloom.transforms.beam.write import Save
    from tokenloom.transforms.postprocess.sidecars import kinds_in

    units = pipeline | beam.Create(stored)
    if verdicts := list(_verdicts(units, stored, settings)):
        judged = (units, verdicts | beam.Flatten()) | ByUnit()
    else:
        judged = units | beam.Map(lambda unit: (unit, []))
    quotas: Any = {}
    findings = {}
    if mix:
        settled = judged | SettleQuotas(settings, mix)
        findings["quotas"] = settled | "List quotas" >> step(lambda it: it.items())
        quotas = beam.pvalue.AsSingleton(settled)
    selected = judged | SelectRows(settings, mix, quotas)
    findings["choices"] = selected["choices"]
    findings["chosen"] = selected["statistics"] | merge_statistics()
    if carried := settings.sidecars.carried:
        kinds = units | "Kinds" >> step(lambda unit: kinds_in(settings.stored(unit, carried)))
        findings["kinds"] = kinds | beam.Distinct()
    findings | Save(results.storage, results.folder)


def write_shards(
    pipeline: "Pipeline",
    workers: int | None,
    *,
    assignments: "list[Assignment]",
    assigner: "ShardAssigner",
    results: JobResults,
) -> None:
    """Moves the selected rows to their shards, and there packs, pads and applies the profile."""
    import apache_beam as beam

    from tokenloom.transforms.beam.exchange import Load, Receive, Send, hops_between, loading
    from tokenloom.transforms.beam.steps import step
    from tokenloom.transforms.beam.write import Save

    exchange, shards = assigner.settings.post("rows"), assigner.layout.validation.shards.stop
    # Unshuffled, an assignment goes only to the few shards that it lies in.
    hops = hops_between(len(assignments), shards) if assigner.settings.shuffle else 1

    def assign(assignment: "Assignment") -> Iterator[Load]:
        yield Load(assignment.number, assigner.deal(assignment))

    def write(received: Load) -> Iterator[tuple[int, WrittenShard]]:
        yield received.number, assigner.write(received.number, received.table)

    written = (
        pipeline
        | beam.Create(assignments)
        | "Assign" >> loading(assign)
        | Send(exchange, shards, hops)
        | Receive(exchange)
        | "Write" >> step(write)
    )
    {"shards": written} | Save(results.storage, results.folder)


def _verdicts(
    units: "PCollection", stored: "list[StoredUnit]", settings: "PostprocessSettings"
) -> Iterator["PCollection"]:
    """For each filter that is asked for, the records that it leaves out."""
    import apache_beam as beam

    from tokenloom.transforms.beam.dedup import FindDuplicates, FindNearDuplicates

    size = len(stored), sum(unit.records for unit in stored)
    if overlaps := settings.sidecars.overlaps:
        yield units | "Overlaps" >> beam.Map(
            lambda unit: (unit.number, settings.store.url(unit.key, overlaps))
        )
    if settings.dedup:
        yield units | FindDuplicates(settings, *size)
    if settings.near_dedup:
        yield units | FindNearDuplicates(settings, *size)
