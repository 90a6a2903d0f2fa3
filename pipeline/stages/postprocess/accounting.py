"""The statistics, rejects and notes of an arranged output."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.draft import DraftShard, source_names, stats_of
from tokenloom.pipeline.output.manifest import OutputStats, SourceStats
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.notices import Notice, note
from tokenloom.transforms.core.rejects import Reason, Reject
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Counts, Statistics
from tokenloom.transforms.core.units import locate
from tokenloom.transforms.postprocess.exchange.tables import read_table
from tokenloom.transforms.postprocess.mix import Quota
from tokenloom.transforms.postprocess.selection import LEFT_OUT, Portion, Selection
from tokenloom.transforms.postprocess.settings import REASONS, PostprocessSettings, StoredUnit

_SHARE_TOLERANCE = 0.01
_VERDICTS_AT_A_TIME = 10_000


@dataclass(frozen=True)
class Accounts:
    tokenized: TokenizedUnits
    recipe: Recipe
    settings: PostprocessSettings
    chosen: Sequence[tuple[StoredUnit, Selection]]
    # Empty without a mix.
    quotas: dict[str | None, Quota]
    evaluation_files: Sequence[str]

    def stats(self, statistics: Statistics, rules: Rules, shards: list[DraftShard]) -> OutputStats:
        """`statistics` is of the rows that were chosen."""
        before = self.tokenized.statistics
        total = Statistics(counts=_rejects_of(before.counts))
        total.add(statistics)
        total.unused_fields = before.unused_fields - set(self.recipe.carry)
        stats = stats_of(total, rules, shards, self._sources())
        written = sum(stats.splits.values())
        is_whole = self.settings.pack_to or written == stats.rows_written
        if not is_whole or stats.records_read != before.counts.records_read:
            raise TokenloomError("The runner lost or repeated rows. Run again.")
        stats.rows_written = written
        if self.settings.pack_to and written:
            stats.packing_fill = stats.tokens / (written * self.settings.pack_to)
        return stats

    def rejects(self) -> Iterator[Reject]:
        """Those of both stages, in input order."""
        chosen = iter(self.chosen)
        for unit in self.tokenized.units:
            earlier = TokenizedUnits([unit], self.tokenized.store, Statistics()).rejects()
            later = self._left_out(*next(chosen)) if unit.shard_url else ()
            order = {name: number for number, name in enumerate(unit.input.names)}
            yield from heapq.merge(earlier, later, key=lambda it: (order[it.file or ""], it.line))

    def notices(self) -> Iterator[Notice]:
        sides = {part for _, choice in self.chosen for part in Portion if choice.extents[part].rows}
        if self.recipe.validation_fraction and Portion.VALIDATION not in sides:
            yield note(
                "no_validation_rows", "No prompt fell to validation, so there is no such split."
            )
        if sides == {Portion.VALIDATION}:
            yield note(
                "no_training_rows",
                "No row is left for training, so there is only a validation split.",
            )
        if self.settings.pack_to:
            yield note(
                "packed_attention",
                "Some models, such as BLOOM, MPT and Mamba, let packed examples see each other. "
                "Test yours with tokenloom.torch.Collator.check_packing.",
            )
        for name, (asked, achieved) in self._shares().items():
            if abs(asked - achieved) > _SHARE_TOLERANCE:
                yield note(
                    "mix_share_missed",
                    f"The source {name} is {achieved:.1%} of the mix and not {asked:.1%}, since "
                    "records are taken whole. A larger mix_total comes closer.",
                )

    def _sources(self) -> dict[str, SourceStats]:
        names = source_names([unit.input for unit in self.tokenized.units])
        sources = {name: SourceStats() for name in self.recipe.sources}
        chosen = iter(self.chosen)
        for unit in self.tokenized.units:
            source = sources.setdefault(names[unit.input.position], SourceStats())
            source.add(_rejects_of(unit.result.counts))
            if unit.shard_url:
                source.add(next(chosen)[1].counts)
        for name, (asked, achieved) in self._shares().items():
            sources[name].asked_share, sources[name].achieved_share = asked, achieved
        return sources

    def _shares(self) -> dict[str, tuple[float, float]]:
        """Asked and achieved, of the training split."""
        amounts: Counter[str | None] = Counter()
        for unit, choice in self.chosen:
            amounts[unit.source] += choice.amount
        asked = sum(quota.asked for quota in self.quotas.values())
        return {
            name: (quota.asked / (asked or 1), amounts[name] / (amounts.total() or 1))
            for name, quota in self.quotas.items()
            if name is not None
        }

    def _left_out(self, unit: StoredUnit, choice: Selection) -> Iterator[Reject]:
        if not choice.counts.rejected:
            return
        verdicts = read_table(self.settings.storage, self.settings.url(LEFT_OUT, unit.number))
        names = ["line", "reason", "match", "match_line", "measure"]
        for batch in verdicts.select(names).to_batches(_VERDICTS_AT_A_TIME):
            for line, code, *match in zip(*batch.to_pydict().values(), strict=True):
                reason = REASONS[code]
                file, line = locate(unit.files, line)
                yield Reject(line, reason, self._detail(unit, reason, *match), file)

    def _detail(self, unit: StoredUnit, reason: Reason, match: int, line: int, measure: int) -> str:
        if reason is Reason.SAMPLED_OUT:
            source = "the input" if unit.source is None else f"the source {unit.source}"
            return f"The mix needs only a part of {source}, and the seed drew other records."
        if reason is Reason.CONTAMINATED:
            whole = measure < self.recipe.decontaminate_ngram
            shared = (
                "holds the whole question of" if whole else f"shares {measure} words in a row with"
            )
            return f"It {shared} {self.evaluation_files[match]}, line {line}."
        likeness = "the same as" if reason is Reason.DUPLICATE else f"about {measure}% like"
        file, line = locate(self.chosen[match][0].files, line)
        return f"It is {likeness} {file}, line {line}."


def _rejects_of(counts: Counts) -> Counts:
    return Counts(records_read=counts.records_read - counts.records_kept, rejected=counts.rejected)
