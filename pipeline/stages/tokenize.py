"""The tokenize stage: every unit of the input as a shard, made by this run or by an earlier one."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import msgspec

from tokenloom.pipeline import graph
from tokenloom.pipeline.options.recipe import wants_postprocess
from tokenloom.pipeline.output.draft import Draft, DraftOrigins, DraftShard, source_names, stats_of
from tokenloom.pipeline.output.manifest import SourceStats
from tokenloom.pipeline.output.origins import Origins, OriginsIndex, ShardOrigins, origins_urls
from tokenloom.pipeline.output.reuse_index import INDEX_FILE
from tokenloom.pipeline.output.workspace import PRIVATE, Workspace
from tokenloom.pipeline.parallel import in_parallel, streamed
from tokenloom.pipeline.plan.plan import Plan, plan_for_workers
from tokenloom.pipeline.plan.reuse import Reusable, find_reusable
from tokenloom.pipeline.report.page import preload_report
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.runners.long_lists import keys_for_workers
from tokenloom.pipeline.spilled import SpilledDict, SpilledList
from tokenloom.pipeline.terminal import counted, listed
from tokenloom.transforms.core.columns import needed_columns
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.notices import Notice, note
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.rules import LOGIC_VERSION, Rules
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.tokenize import RecordTokenizer
from tokenloom.transforms.units import (
    PUBLISHED,
    Input,
    UnitFile,
    UnitId,
    UnitResult,
    UnitStore,
    locate,
)

_Outcome = tuple[UnitId, UnitResult]


@dataclass(frozen=True)
class TokenizedUnit:
    input: Input
    id: UnitId
    result: UnitResult
    # In the unit store, or in the earlier output. None for a unit without rows.
    shard_url: str | None
    origins_url: str | None
    # The lines of its input that come before it.
    line_offset: int
    reused: bool


@dataclass(frozen=True)
class TokenizedUnits:
    """The units in input order."""

    units: Sequence[TokenizedUnit]
    store: UnitStore
    # By source: of the units that this run made, as the pipeline combined them.
    new_statistics: dict[str | None, Statistics]
    # The output's shards are not the units' own: a step is asked for, or their columns differ.
    needs_postprocess: bool
    notices: tuple[Notice, ...] = ()

    @cached_property
    def by_source(self) -> dict[str | None, Statistics]:
        """The statistics of each source that has a unit."""
        totals = {unit.input.source: Statistics() for unit in self.units}
        reused = (unit for unit in self.units if unit.reused)
        stored = streamed(lambda it: (it.input.source, self.store.statistics(it.id.key)), reused)
        for source, statistics in chain(self.new_statistics.items(), stored):
            totals[source].add(statistics)
        return totals

    @cached_property
    def statistics(self) -> Statistics:
        total = Statistics.total(self.by_source.values())
        if total.counts.records_read != sum(u.result.counts.records_read for u in self.units):
            raise TokenloomError("The runner lost or repeated a unit. Run again.")
        return total

    def rejects(self) -> Iterator[Reject]:
        """The rejects in input order, with their files and true lines."""
        for unit in self.units:
            if unit.result.counts.rejected:
                names = unit.input.names
                for reject in sorted(self.store.rejects(unit.id.key), key=lambda r: r.line):
                    file, line = locate(names, reject.line + unit.line_offset)
                    yield msgspec.structs.replace(
                        reject, file=file, line=line, source=unit.input.source
                    )

    def origins(self, draft: Draft) -> Origins | None:
        """The record behind each row of a draft that was made from these units."""
        if not (urls := origins_urls(draft)):
            return None
        made = (shard.origins for shard in draft.shards if shard.origins)
        inputs = {unit.input.position: unit.input for unit in self.units}
        index = OriginsIndex(
            logic_version=LOGIC_VERSION,
            inputs={position: input.names for position, input in inputs.items()},
            units=[unit.id.key for unit in self.units],
            shards=[ShardOrigins(it.sha256, it.input, it.line_offset) for it in made],
            unit_inputs=[unit.input.position for unit in self.units],
            sources={position: it.source for position, it in inputs.items() if it.source},
        )
        return Origins(index, lambda path: self.store.storage.read(urls[path]))


def tokenize(plan: Plan, workspace: Workspace, runner: Runner) -> TokenizedUnits:
    """Runs the main job on the inputs that have changed, if there are any."""
    reusable = find_reusable(plan, workspace)
    unchanged = {unit.input for unit in reusable.unchanged}
    to_read = [it for it in plan.inputs.grouped if it.position not in unchanged]
    reused: Iterable[UnitId] = reusable.unchanged
    made: Iterable[_Outcome] = ()
    statistics = {}
    if to_read:
        _run_main_job(to_read, reusable, plan, runner)
        reused = chain(reused, plan.results.read("reused", list[UnitId]))
        made = plan.results.stream("made", tuple[UnitId, UnitResult])
        statistics = plan.results.statistics("statistics")
    outcomes = _sorted(chain(((unit, reusable.results[unit.key]) for unit in reused), made))
    columns = {needed_columns(result.counts) for _, result in outcomes if result.shard}
    if needs_postprocess := wants_postprocess(plan.recipe) or len(columns) > 1:
        _back_in_store(reusable, (unit.key for unit, _ in outcomes), plan.store)
    inputs = plan.inputs.grouped
    units = SpilledList(
        _placed(outcomes, reusable, plan.store), lambda it: TokenizedUnit(inputs[it[0].input], *it)
    )
    notices = tuple(_notices_of_damage(outcomes, reusable, workspace))
    return TokenizedUnits(units, plan.store, statistics, needs_postprocess, notices)


def own_shards(tokenized: TokenizedUnits) -> Sequence[DraftShard]:
    """The shards of the units that have rows."""

    def shards() -> Iterator[DraftShard]:
        for unit in tokenized.units:
            input, result = unit.input, unit.result
            if unit.shard_url and unit.origins_url and result.shard:
                sha256 = result.checksums[UnitFile.ORIGINS]
                origins = DraftOrigins(unit.origins_url, sha256, input.position, unit.line_offset)
                yield DraftShard(unit.shard_url, input.split, result.shard, origins)

    return SpilledList(shards())


def draft_of_units(tokenized: TokenizedUnits, rules: Rules) -> Draft:
    """The output without postprocessing: each unit's own shard, in its input's split."""
    shards = own_shards(tokenized)
    names = source_names([unit.input for unit in tokenized.units])
    sources: dict[str, SourceStats] = {}
    for unit in tokenized.units:
        sources.setdefault(names[unit.input.position], SourceStats()).add(unit.result.counts)
    stats = stats_of(tokenized.statistics, rules, shards, sources)
    return Draft(shards, stats, tokenized.rejects, tokenized.by_source)


def _run_main_job(inputs: list[Input], reusable: Reusable, plan: Plan, runner: Runner) -> None:
    for_workers = plan_for_workers(plan, runner)
    readings = plan.readings(keys_for_workers(reusable.results, plan.results))
    main = partial(graph.tokenize, plan=replace(for_workers, inputs=inputs, readings=readings))
    rules = for_workers.rules[inputs[0].source]
    preload = partial(RecordTokenizer, for_workers.staged, rules, plan.storage)
    with ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(preload_report, plan.staged, plan.storage)
        runner.run(Job("Tokenizing", main, preload, reads=inputs))


def _back_in_store(reusable: Reusable, keys: Iterable[str], store: UnitStore) -> None:
    """Links published shards back into the unit store, since postprocessing will replace them."""
    moved = (
        (url, store.url(key, kind))
        for key in keys
        for kind, url in reusable.published.pop(key, {}).items()
    )
    in_parallel(lambda pair: store.storage.link(*pair), moved)


def _notices_of_damage(
    outcomes: Iterable[_Outcome], reusable: Reusable, workspace: Workspace
) -> Iterator[Notice]:
    redone = (reusable.damaged.get(unit.key) for unit, _ in outcomes) if reusable.damaged else ()
    paths = sorted(set(filter(None, redone)))
    if workspace.index_is_lost:
        paths.append(f"{PRIVATE}/{INDEX_FILE}")
    if paths:
        yield note(
            "work_redone",
            f"Redid the work of {counted(len(paths), 'damaged or missing file')}: "
            f"{listed(paths, 3)}.",
        )


def _sorted(outcomes: Iterable[_Outcome]) -> Sequence[_Outcome]:
    """The units' outcomes in input order."""
    by_place = SpilledDict(
        (f"{unit.input:010} {unit.unit:010} {unit.piece or 0:010}", (unit, result))
        for unit, result in outcomes
    )
    return SpilledList(by_place[place] for place in sorted(by_place))


def _placed(
    outcomes: Iterable[_Outcome], reusable: Reusable, store: UnitStore
) -> Iterator[tuple[object, ...]]:
    """The fields of each `TokenizedUnit` but its input, which many of them share."""
    position, offset = -1, 0
    for unit, result in outcomes:
        if unit.input != position:
            position, offset = unit.input, 0
        published = reusable.published.get(unit.key, {})
        urls = [published.get(kind) or store.url(unit.key, kind) for kind in PUBLISHED]
        shard_url, origins_url = urls if result.shard else (None, None)
        yield unit, result, shard_url, origins_url, offset, unit.key in reusable.results
        offset += result.line_count
