"""The statistics and rejects of a postprocessed output, from what the workers report."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tokenloom.pipeline.output.draft import DraftShard, source_names, stats_of
from tokenloom.pipeline.output.manifest import OutputStats, SourceStats
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.rejects import Reason, Reject
from tokenloom.transforms.core.statistics import Counts, Statistics
from tokenloom.transforms.core.unread import is_within
from tokenloom.transforms.postprocess.decontaminate import EQUAL_PROMPT
from tokenloom.transforms.postprocess.drops import REASONS, Sampling
from tokenloom.transforms.postprocess.exchange.tables import read_table
from tokenloom.transforms.postprocess.mix import Quota
from tokenloom.transforms.postprocess.selection import DROPS, Selection
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.storage import redact
from tokenloom.transforms.units import TRAIN, locate

_DROPS_AT_A_TIME = 10_000


@dataclass(frozen=True)
class SelectedUnits:
    """The result of the job that selects rows."""

    tokenized: TokenizedUnits
    plan: Plan
    settings: PostprocessSettings
    # For each unit that has rows, in input order.
    units: Sequence[tuple[StoredUnit, Selection]]
    # Empty without a mix.
    quotas: dict[str | None, Quota]
    # Of the selected rows, by source.
    of_rows: dict[str | None, Statistics]

    @cached_property
    def by_source(self) -> dict[str | None, Statistics]:
        """The statistics of the selected rows, with the rejects and counters of both stages."""
        totals = {}
        for name, before in self.tokenized.by_source.items():
            carried = self.settings.carry[name]
            unused = {it for it in before.unused_fields if not is_within(it, carried)}
            rejects = Statistics(
                counts=_rejects_of(before.counts),
                counters=before.counters,
                unread=before.unread,
                unused_fields=unused,
            )
            totals[name] = Statistics.total([rejects, self.of_rows.get(name, Statistics())])
        return totals

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.total(self.by_source.values())

    @cached_property
    def repeats(self) -> dict[str | None, int]:
        """By source: how often its most used record is used for training."""
        most: dict[str | None, int] = {}
        for unit, selection in self.units:
            if unit.split == TRAIN:
                most[unit.source] = max(most.get(unit.source, 0), selection.repeats)
        return most

    def stats(self, shards: Sequence[DraftShard]) -> OutputStats:
        before = self.tokenized.statistics
        stats = stats_of(self.statistics, self.plan.rules, shards, self._sources())
        written = sum(stats.splits.values())
        is_whole = self.settings.pack_to or written == stats.rows_written
        if not is_whole or stats.records_read != before.counts.records_read:
            raise TokenloomError("The runner lost or repeated rows. Run again.")
        stats.rows_written = written
        if self.settings.pack_to and written:
            stats.packing_fill = stats.tokens / (written * self.settings.pack_to)
        return stats

    def rejects(self) -> Iterator[Reject]:
        """The rejects of both stages, in input order."""
        selected = iter(self.units)
        for unit in self.tokenized.units:
            earlier = replace(self.tokenized, units=[unit]).rejects()
            later = self._dropped(*next(selected)) if unit.shard_url else ()
            order = {name: number for number, name in enumerate(unit.input.names)}
            yield from heapq.merge(earlier, later, key=lambda it: (order[it.file or ""], it.line))

    def shares(self) -> dict[str, tuple[float, float]]:
        """For each named source of a mix, the share of train that was asked and that it got."""
        if not self.quotas:
            return {}
        amounts: Counter[str | None] = Counter()
        for unit, selection in self.units:
            amounts[unit.source] += selection.amount if unit.split == TRAIN else 0
        asked = sum(quota.target for quota in self.quotas.values())
        return {
            name: (quota.target / (asked or 1), amounts[name] / (amounts.total() or 1))
            for name, quota in self.quotas.items()
            if name is not None
        }

    def _sources(self) -> dict[str, SourceStats]:
        names = source_names([unit.input for unit in self.tokenized.units])
        sources = {name: SourceStats() for name in self.plan.recipe.sources}
        selected = iter(self.units)
        for unit in self.tokenized.units:
            source = sources.setdefault(names[unit.input.position], SourceStats())
            source.add(_rejects_of(unit.result.counts))
            if unit.shard_url:
                selection = next(selected)[1]
                source.add(selection.counts)
                if self.quotas and unit.input.split == TRAIN:
                    source.repeats = max(source.repeats or 0, selection.repeats)
        for name, (asked, achieved) in self.shares().items():
            sources[name].asked_share, sources[name].achieved_share = asked, achieved
            sources[name].available = self.quotas[name].available
        return sources

    def contaminated(self) -> Counter[tuple[int, int, str | None]]:
        """How many records were left out, by evaluation file, its line, and their source."""
        counts: Counter[tuple[int, int, str | None]] = Counter()
        for unit, selection in self.units:
            if selection.counts.rejected.get(Reason.CONTAMINATED):
                drops = read_table(self.settings.storage, self.settings.url(DROPS, unit.number))
                columns = drops.select(["reason", "match", "match_line"]).to_pydict().values()
                for code, file, line in zip(*columns, strict=True):
                    if REASONS[code] is Reason.CONTAMINATED:
                        counts[file, line, unit.source] += 1
        return counts

    def _dropped(self, unit: StoredUnit, selection: Selection) -> Iterator[Reject]:
        if not selection.counts.rejected:
            return
        drops = read_table(self.settings.storage, self.settings.url(DROPS, unit.number))
        names = ["line", "reason", "match", "match_line", "measure"]
        for batch in drops.select(names).to_batches(_DROPS_AT_A_TIME):
            for line, code, *match in zip(*batch.to_pydict().values(), strict=True):
                reason = REASONS[code]
                file, line = locate(unit.files, line)
                yield Reject(line, reason, self._detail(unit, reason, *match), file, unit.source)

    def _detail(self, unit: StoredUnit, reason: Reason, match: int, line: int, measure: int) -> str:
        """The sentence of a reject, from its `match`, `line` and `measure` in a table of drops."""
        if reason is Reason.SAMPLED_OUT and measure == Sampling.SOURCE_LIMIT:
            most = self.settings.source_limits[unit.source]
            return f"The limit of {unit.source} is {most:,}, and the seed chose other records."
        if reason is Reason.SAMPLED_OUT and measure == Sampling.LIMIT:
            return f"The limit is {self.settings.limit:,}, and the seed chose other records."
        if reason is Reason.SAMPLED_OUT:
            source = "the input" if unit.source is None else f"the source {unit.source}"
            return f"The mix needs only a part of {source}, and the seed drew other records."
        if reason is Reason.CONTAMINATED:
            whole = measure < self.plan.recipe.decontaminate_ngram
            shared = (
                "holds the whole question of" if whole else f"shares {measure} words in a row with"
            )
            shared = "has the same prompt as" if measure == EQUAL_PROMPT else shared
            return f"It {shared} {redact(self.plan.evaluation.files[match].url)}, line {line}."
        likeness = "the same as" if reason is Reason.DUPLICATE else f"about {measure}% like"
        file, line = locate(self.units[match][0].files, line)
        return f"It is {likeness} {file}, line {line}."


def _rejects_of(counts: Counts) -> Counts:
    return Counts(records_read=counts.records_read - counts.records_kept, rejected=counts.rejected)
