"""The tokenize stage: every unit of the input as a shard, made by this run or by an earlier one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import msgspec

from tokenloom.pipeline import graph
from tokenloom.pipeline.output.draft import Draft, DraftOrigins, DraftShard, source_names, stats_of
from tokenloom.pipeline.output.manifest import SourceStats
from tokenloom.pipeline.output.reuse_index import INDEX_FILE
from tokenloom.pipeline.output.workspace import PRIVATE, Workspace
from tokenloom.pipeline.parallel import in_parallel, streamed
from tokenloom.pipeline.plan.plan import Plan, plan_for_workers
from tokenloom.pipeline.plan.postprocess_checks import wants_postprocess
from tokenloom.pipeline.plan.reuse import Reusable, find_reusable
from tokenloom.pipeline.report.page import preload_report
from tokenloom.pipeline.report.terminal import counted, listed
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.runners.long_lists import keys_for_workers
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.notices import Notice, note
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.core.units import (
    Input,
    UnitFile,
    UnitId,
    UnitResult,
    UnitStore,
    locate,
)
from tokenloom.transforms.tokenize import RecordTokenizer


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

    units: list[TokenizedUnit]
    store: UnitStore
    # Of the units that this run made, as the pipeline combined it.
    new_statistics: Statistics
    notices: tuple[Notice, ...] = ()

    @cached_property
    def statistics(self) -> Statistics:
        reused = [unit.id.key for unit in self.units if unit.reused]
        total = Statistics.total(
            chain([self.new_statistics], streamed(self.store.statistics, reused))
        )
        if total.counts.records_read != sum(u.result.counts.records_read for u in self.units):
            raise TokenloomError("The runner lost or repeated a unit. Run again.")
        return total

    def rejects(self) -> Iterator[Reject]:
        """In input order, with their files and true lines."""
        for unit in self.units:
            if unit.result.counts.rejected:
                names = unit.input.names
                for reject in sorted(self.store.rejects(unit.id.key), key=lambda r: r.line):
                    file, line = locate(names, reject.line + unit.line_offset)
                    yield msgspec.structs.replace(reject, file=file, line=line)


def tokenize(plan: Plan, workspace: Workspace, runner: Runner) -> TokenizedUnits:
    """Runs the main job on the inputs that have changed, if there are any."""
    reusable = find_reusable(plan, workspace)
    unchanged = {unit.input for unit in reusable.unchanged}
    to_read = [it for it in plan.inputs.grouped if it.position not in unchanged]
    reused, made, statistics = reusable.unchanged, [], Statistics()
    if to_read:
        _run_main_job(to_read, reusable, plan, runner)
        reused = reused + plan.results.read("reused", list[UnitId])
        made = plan.results.read("made", list[tuple[UnitId, UnitResult]])
        statistics = plan.results.statistics("statistics")
    if wants_postprocess(plan.recipe):
        reusable = _back_in_store(reusable, reused, plan.store)
    units = list(_in_order(reused, made, reusable, plan))
    notices = tuple(_notices_of_damage(made, reusable, workspace))
    return TokenizedUnits(units, plan.store, statistics, notices)


def draft_of_units(tokenized: TokenizedUnits, rules: Rules) -> Draft:
    """The output without postprocessing: each unit's own shard, in its input's split."""
    shards = []
    for unit in tokenized.units:
        if unit.shard_url and unit.origins_url and unit.result.shard:
            sha256 = unit.result.files[UnitFile.ORIGINS]
            origins = DraftOrigins(unit.origins_url, sha256, unit.input.position, unit.line_offset)
            shards.append(DraftShard(unit.shard_url, unit.input.split, unit.result.shard, origins))
    names = source_names([unit.input for unit in tokenized.units])
    sources: dict[str, SourceStats] = {}
    for unit in tokenized.units:
        sources.setdefault(names[unit.input.position], SourceStats()).add(unit.result.counts)
    return Draft(shards, stats_of(tokenized.statistics, rules, shards, sources), tokenized.rejects)


def _run_main_job(inputs: list[Input], reusable: Reusable, plan: Plan, runner: Runner) -> None:
    for_workers = plan_for_workers(plan, runner)
    reading = replace(plan.reading, reusable=keys_for_workers(reusable.results, plan.results))
    main = partial(graph.tokenize, plan=replace(for_workers, inputs=inputs, reading=reading))
    preload = partial(RecordTokenizer, for_workers.staged, for_workers.rules, plan.storage)
    with ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(preload_report, plan.staged, plan.storage)
        runner.run(Job("Tokenizing", main, preload, reads=inputs))


def _back_in_store(reusable: Reusable, reused: list[UnitId], store: UnitStore) -> Reusable:
    """An output may hold the only copy of a unit's shard, and postprocessing will replace it."""
    keys = {unit.key for unit in reused}
    moved = [(url, store.url(*it)) for it, url in reusable.published.items() if it[0] in keys]
    in_parallel(lambda pair: store.storage.link(*pair), moved)
    return replace(reusable, published={})


def _notices_of_damage(
    made: list[tuple[UnitId, UnitResult]], reusable: Reusable, workspace: Workspace
) -> Iterator[Notice]:
    paths = sorted({reusable.damaged[unit.key] for unit, _ in made if unit.key in reusable.damaged})
    if workspace.index_is_lost:
        paths.append(f"{PRIVATE}/{INDEX_FILE}")
    if paths:
        yield note(
            "work_redone",
            f"Redid the work of {counted(len(paths), 'damaged or missing file')}: "
            f"{listed(paths, 3)}.",
        )


def _in_order(
    reused: list[UnitId], made: list[tuple[UnitId, UnitResult]], reusable: Reusable, plan: Plan
) -> Iterator[TokenizedUnit]:
    results = [(unit, reusable.results[unit.key]) for unit in reused] + made
    position, offset = -1, 0
    for unit, result in sorted(results, key=lambda pair: pair[0]):
        if unit.input != position:
            position, offset = unit.input, 0
        shard_url, origins_url = (
            reusable.published.get((unit.key, kind)) or plan.store.url(unit.key, kind)
            for kind in (UnitFile.SHARD, UnitFile.ORIGINS)
        )
        yield TokenizedUnit(
            input=plan.inputs.grouped[position],
            id=unit,
            result=result,
            shard_url=shard_url if result.shard else None,
            origins_url=origins_url if result.shard else None,
            line_offset=offset,
            reused=unit.key in reusable.results,
        )
        offset += result.line_count
