"""The tokenize stage: every unit of the input as a shard, made by this run or by an earlier one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import msgspec

from tokenloom.pipeline import graph
from tokenloom.pipeline.output.draft import Draft, DraftShard, source_names, stats_of
from tokenloom.pipeline.output.manifest import SourceStats
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.parallel import streamed
from tokenloom.pipeline.plan.plan import Plan, plan_for_workers
from tokenloom.pipeline.plan.reuse import Reusable, find_reusable
from tokenloom.pipeline.report.page import preload_report
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.notices import Notice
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
    # What makes its line numbers the file's.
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
    if not to_read:
        units = _in_order(reusable.unchanged, [], reusable, plan)
        return TokenizedUnits(list(units), plan.store, Statistics())

    for_workers = plan_for_workers(plan, runner)
    reading = replace(plan.reading, reusable=frozenset(reusable.results))
    main = partial(graph.tokenize, plan=replace(for_workers, inputs=to_read, reading=reading))
    preload = partial(RecordTokenizer, for_workers.staged, for_workers.rules, plan.storage)
    with ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(preload_report, plan.staged, plan.storage)
        runner.run(Job("Tokenizing", main, preload))
    reused = reusable.unchanged + plan.results.read("reused", list[UnitId])
    made = plan.results.read("made", list[tuple[UnitId, UnitResult]])
    units = _in_order(reused, made, reusable, plan)
    statistics = plan.results.statistics("statistics")
    return TokenizedUnits(list(units), plan.store, statistics)


def draft_of_units(tokenized: TokenizedUnits, rules: Rules) -> Draft:
    """One shard for each unit, as the first stage wrote it."""
    shards = [
        DraftShard(unit.shard_url, unit.input.split, unit.result.shard)
        for unit in tokenized.units
        if unit.shard_url and unit.result.shard
    ]
    names = source_names([unit.input for unit in tokenized.units])
    sources: dict[str, SourceStats] = {}
    for unit in tokenized.units:
        sources.setdefault(names[unit.input.position], SourceStats()).add(unit.result.counts)
    return Draft(shards, stats_of(tokenized.statistics, rules, shards, sources), tokenized.rejects)


def _in_order(
    reused: list[UnitId], made: list[tuple[UnitId, UnitResult]], reusable: Reusable, plan: Plan
) -> Iterator[TokenizedUnit]:
    results = [(unit, reusable.results[unit.key]) for unit in reused] + made
    position, offset = -1, 0
    for unit, result in sorted(results, key=lambda pair: pair[0]):
        if unit.input != position:
            position, offset = unit.input, 0
        new_url = plan.store.url(unit.key, UnitFile.SHARD) if result.shard else None
        yield TokenizedUnit(
            input=plan.inputs.grouped[position],
            id=unit,
            result=result,
            shard_url=reusable.shard_urls.get(unit.key, new_url),
            line_offset=offset,
            reused=unit.key in reusable.results,
        )
        offset += result.line_count
