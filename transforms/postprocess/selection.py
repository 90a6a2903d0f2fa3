"""Decides the fate of each row of a unit, from its metadata alone, and accounts for it."""

from collections.abc import Sequence
from enum import IntEnum

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Flags, Ints
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.statistics import Counts, Statistics
from tokenloom.transforms.postprocess.exchange.tables import read_table, write_table
from tokenloom.transforms.postprocess.mix import Mix, Quota, amounts_of, draws_of
from tokenloom.transforms.postprocess.settings import (
    REASONS,
    PostprocessSettings,
    StoredUnit,
    one_for_each_record,
    verdicts_on,
)
from tokenloom.transforms.tokenize.hashes import PROMPT_HASH

# The steps of `PostprocessSettings.url` under which a unit's choice is written down.
PARTS = "parts"
LEFT_OUT = "left-out"

_ROW_COUNTS = (
    *("rows_written", "tokens", "trained_tokens", "unknown_tokens"),
    *("truncated", "unterminated", "chosen_longer", "templated"),
)


class Portion(IntEnum):
    """A row can be in both of the last two."""

    VALIDATION = 0
    # Once in each whole pass over the source.
    WHOLE = 1
    # Once more, to fill the source's share.
    REST = 2


class Extent(msgspec.Struct, frozen=True):
    rows: int = 0
    size: int = 0

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(self.rows + other.rows, self.size + other.size)

    def __mul__(self, times: int) -> "Extent":
        return Extent(self.rows * times, self.size * times)


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """What the driver learns of one unit. The counts leave out the first stage's rejects."""

    unit: int
    counts: Counts
    # By `Portion`.
    extents: list[Extent]
    passes: int
    # What it gives to the training split, in the units of the mix.
    amount: int


class Selector:
    def __init__(
        self, settings: PostprocessSettings, unit: StoredUnit, verdicts: Sequence[str]
    ) -> None:
        """`verdicts` are the files in which the earlier steps left out records of this unit."""
        self._settings = settings
        self._unit = unit
        self._metadata = settings.metadata(unit)
        self._records = self._metadata["record"].to_numpy()
        # Overlaps are found in the text, also of records that tokenizing has rejected already.
        tables = (read_table(settings.storage, url) for url in verdicts)
        self._verdicts = [it.filter(np.isin(it["record"], self._records)) for it in tables]
        self._amounts = amounts_of(self._metadata, settings.mix_by)
        remaining = ~np.isin(self._records, one_for_each_record(self._verdicts)["record"])
        held_out = is_held_out(self._metadata, settings.validation_fraction)
        self._validation, self._train = remaining & held_out, remaining & ~held_out

    def holding(self, mix: Mix) -> Ints:
        """The amount that it has for training at each draw."""
        draws = draws_of(self._unit, self._metadata, mix, self._settings.seed)
        return np.bincount(draws, self._amounts * self._train).astype(np.int64)

    def choose(self, mix: Mix | None, quota: Quota) -> tuple[Selection, Statistics]:
        settings, unit = self._settings, self._unit
        rest = np.zeros_like(self._train)
        if mix and quota.cutoff:
            rest = self._train & (draws_of(unit, self._metadata, mix, settings.seed) < quota.cutoff)
        parts = (self._validation, self._train & bool(quota.passes), rest)
        names = [part.name for part in Portion]
        write_table(pa.table(parts, names), settings.storage, settings.url(PARTS, unit.number))

        copies = self._train * quota.passes + rest
        statistics = statistics_of(self._metadata, copies + self._validation)
        statistics.counts.add(self._leave_out(self._train & (copies == 0)))
        sizes = settings.sizes(self._metadata)
        choice = Selection(
            unit=unit.number,
            counts=statistics.counts,
            extents=[Extent(int(part.sum()), int(sizes[part].sum())) for part in parts],
            passes=quota.passes,
            amount=int(copies @ self._amounts),
        )
        return choice, statistics

    def _leave_out(self, sampled_out: Flags) -> Counts:
        unsampled = verdicts_on(np.unique(self._records[sampled_out]), Reason.SAMPLED_OUT)
        verdicts = one_for_each_record([*self._verdicts, unsampled])
        if len(verdicts):
            rows = np.searchsorted(self._records, verdicts["record"].to_numpy())
            url = self._settings.url(LEFT_OUT, self._unit.number)
            with_lines = verdicts.append_column("line", self._metadata["line"].take(rows))
            write_table(with_lines, self._settings.storage, url)
        counts = np.bincount(verdicts["reason"].to_numpy()).tolist()
        rejected = {REASONS[reason].value: count for reason, count in enumerate(counts) if count}
        return Counts(records_read=len(verdicts), rejected=rejected)


def is_held_out(metadata: pa.Table, fraction: float) -> Flags:
    """A larger fraction holds out the same prompts and more."""
    held_out: Flags = metadata[PROMPT_HASH].to_numpy() < np.uint64(int(fraction * 2**64))
    return held_out


def statistics_of(metadata: pa.Table, copies: Ints) -> Statistics:
    """A record counts once however often it is repeated, and its rows and tokens each time."""
    total = Statistics()
    for times in np.unique(copies[copies > 0]).tolist():
        statistics = Statistics.of(metadata.filter(copies == times), rejects=())
        for name in _ROW_COUNTS:
            setattr(statistics.counts, name, getattr(statistics.counts, name) * times)
        for histogram in (*statistics.lengths.values(), statistics.labels):
            histogram.update({value: rows * times for value, rows in histogram.items()})
        total.add(statistics)
    return total
