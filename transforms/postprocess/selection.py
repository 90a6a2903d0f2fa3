"""Decides from a unit's row metadata which split each row goes to and how often, and counts it."""

from collections.abc import Mapping, Sequence
from enum import IntEnum

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Array, Flags, Ints
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.statistics import Counts, Statistics
from tokenloom.transforms.postprocess import limit, mix
from tokenloom.transforms.postprocess.drops import REASONS, Sampling, drop_table, merged_drops
from tokenloom.transforms.postprocess.exchange.tables import read_table, run_starts, write_table
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.postprocess.split import VALIDATION, is_held_out
from tokenloom.transforms.units import TRAIN

# The steps, for `PostprocessSettings.url`, under which a unit's selection is stored.
PORTIONS = "portions"
DROPS = "drops"

Quotas = Mapping[str | None, mix.Quota]


class Portion(IntEnum):
    """A set of a unit's rows. A row can be in both of the last two."""

    # By --validation-fraction. The other two stay in the unit's own split.
    HELD_OUT = 0
    # Written once in each whole pass over the source.
    EVERY_PASS = 1
    # Written once after the passes.
    REMAINDER = 2


class Extent(msgspec.Struct, frozen=True):
    """A number of rows, and their size in tokens."""

    rows: int = 0
    size: int = 0

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(self.rows + other.rows, self.size + other.size)

    def __mul__(self, times: int) -> "Extent":
        return Extent(self.rows * times, self.size * times)


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """What the driver learns of one unit. The counts leave out the tokenize stage's rejects."""

    unit: int
    counts: Counts
    # By `Portion`.
    extents: list[Extent]
    passes: int
    # How often its most used record is in its own split.
    repeats: int
    # What it adds to its own split, in the units of the mix.
    amount: int


class Selector:
    """Decides which rows of one unit are written, and how often. A unit of another split than train
    has all its rows selected, once."""

    def __init__(
        self,
        settings: PostprocessSettings,
        unit: StoredUnit,
        drop_urls: Sequence[str],
        source_cutoffs: limit.Cutoffs,
    ) -> None:
        """`drop_urls` are the tables of drops that the filters wrote for this unit."""
        self._settings, self._unit = settings, unit
        self._metadata = settings.metadata(unit)
        self._records = self._metadata["record"].to_numpy()
        self._starts = run_starts(self._records)
        # Overlaps are found in the text, also of records that tokenizing has rejected already.
        tables = (read_table(settings.storage, url) for url in drop_urls)
        self._drops = [it.filter(np.isin(it["record"], self._records)) for it in tables]
        self._amounts = mix.amounts_of(self._metadata, settings.mix_by)
        remaining = ~np.isin(self._records, merged_drops(self._drops)["record"])
        fraction = settings.validation_fraction if unit.split == TRAIN else 0
        held_out = is_held_out(self._metadata, fraction)
        self._held_out, self._eligible = remaining & held_out, remaining & ~held_out
        if unit.split == TRAIN and (cutoff := source_cutoffs.get(unit.source)):
            within = self._within(self._eligible, self.source_priorities(), cutoff)
            self._drops.append(self._sampled_out(self._eligible & ~within, Sampling.SOURCE_LIMIT))
            self._eligible = within

    def source_priorities(self) -> Ints:
        """The order in which the source's own limit takes this unit's training records."""
        records = self._metadata.filter(self._starts & self._eligible)
        return limit.priorities_of(records, np.ones(len(records), np.int64), self._settings.seed)

    def mix_histogram(self) -> Ints:
        """The amount that it has for training in each rank bin."""
        return np.bincount(self._rank_bins(), self._amounts * self._eligible).astype(np.int64)

    def priorities(self, quotas: Quotas) -> Ints:
        """The order in which --limit takes the records that the mix took of this unit."""
        passes, remainder = self._mixed(quotas)
        copies = self._eligible * passes + remainder
        taken = self._starts & (copies > 0)
        # What a source's own limit left has the lowest priorities under that seed, and would win.
        is_limited = self._unit.source in self._settings.source_limits
        seed = ~self._settings.seed if is_limited else self._settings.seed
        return limit.priorities_of(self._metadata.filter(taken), copies[taken], seed)

    def select(self, quotas: Quotas, cutoffs: limit.Cutoffs) -> tuple[Selection, Statistics]:
        """Stores the unit's portions and drops, and gives their sums."""
        settings, unit = self._settings, self._unit
        passes, remainder = self._mixed(quotas)
        in_mix = (self._eligible & bool(passes)) | remainder
        drops = [*self._drops, self._sampled_out(self._eligible & ~in_mix, Sampling.MIX)]
        if unit.split == TRAIN and (cutoff := cutoffs.get(None)):
            passes, remainder = 0, self._within(in_mix, self.priorities(quotas), cutoff)
            drops.append(self._sampled_out(in_mix & ~remainder, Sampling.LIMIT))

        portions = (self._held_out, self._eligible & bool(passes), remainder)
        table = pa.table(portions, [portion.name for portion in Portion])
        write_table(table, settings.storage, settings.url(PORTIONS, unit.number))
        copies = self._eligible * passes + remainder
        statistics = _statistics_of(self._metadata, copies + self._held_out)
        statistics.counts.add(self._store(merged_drops(drops)))
        sizes = settings.sizes(self._metadata)
        selection = Selection(
            unit=unit.number,
            counts=statistics.counts,
            extents=[Extent(int(rows.sum()), int(sizes[rows].sum())) for rows in portions],
            passes=passes,
            repeats=int(copies.max(initial=0)),
            amount=int(copies @ self._amounts),
        )
        return selection, statistics

    def _mixed(self, quotas: Quotas) -> tuple[int, Flags]:
        """The number of whole passes, and the rows of the remainder."""
        is_mixed = self._settings.mix and self._unit.split == TRAIN
        quota = quotas[self._unit.source] if is_mixed else mix.Quota()
        if not quota.cutoff:
            return quota.passes, np.zeros_like(self._eligible)
        return quota.passes, self._eligible & (self._rank_bins() < quota.cutoff)

    def _rank_bins(self) -> Ints:
        settings, unit = self._settings, self._unit
        assert settings.mix
        positions = unit.records_before + np.arange(unit.records)
        return self._for_each_row(
            mix.rank_bins(positions, settings.mix, unit.source, settings.seed)
        )

    def _within(self, rows: Flags, priorities: Ints, cutoff: limit.Cutoff) -> Flags:
        """Those of `rows` that a limit keeps. `priorities` has one for each of their records."""
        records = rows[self._starts]
        records[records] = limit.is_within(priorities, self._unit.number, cutoff)
        return self._for_each_row(records)

    def _for_each_row(self, of_records: Array) -> Array:
        return of_records.take(np.cumsum(self._starts) - 1)

    def _sampled_out(self, rows: Flags, by: Sampling) -> pa.Table:
        return drop_table(self._records[rows & self._starts], Reason.SAMPLED_OUT, measure=by)

    def _store(self, drops: pa.Table) -> Counts:
        if len(drops):
            rows = np.searchsorted(self._records, drops["record"].to_numpy())
            with_lines = drops.append_column("line", self._metadata["line"].take(rows))
            url = self._settings.url(DROPS, self._unit.number)
            write_table(with_lines, self._settings.storage, url)
        counts = np.bincount(drops["reason"].to_numpy()).tolist()
        rejected = {REASONS[reason].value: count for reason, count in enumerate(counts) if count}
        return Counts(records_read=len(drops), rejected=rejected)


def selected_metadata(settings: PostprocessSettings, unit: StoredUnit) -> dict[str, pa.Table]:
    """By split, the metadata of the rows that `Selector.select` took of a unit."""
    metadata = settings.metadata(unit)
    portions = read_table(settings.storage, settings.url(PORTIONS, unit.number))
    held_out, every_pass, remainder = (column.to_numpy() for column in portions.columns)
    own = {unit.split: metadata.filter(every_pass | remainder)}
    return own | {VALIDATION: metadata.filter(held_out)} if held_out.any() else own


def _statistics_of(metadata: pa.Table, copies: Ints) -> Statistics:
    """A record counts once however often it is repeated, and its rows and tokens each time."""
    total = Statistics()
    for times in np.unique(copies[copies > 0]).tolist():
        statistics = Statistics.of(metadata.filter(copies == times), rejects=())
        statistics.counts.repeat_rows(times)
        for histogram in (*statistics.lengths.values(), statistics.labels):
            histogram.update({value: rows * times for value, rows in histogram.items()})
        total.add(statistics)
    return total
