"""Splits and mixes what the earlier steps left, from the metadata of the rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from tokenloom.transforms.beam.steps import step
from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.postprocess.mix import Mix, Quota, quotas_of
from tokenloom.transforms.postprocess.selection import Selector
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit

_Judged = tuple[StoredUnit, list[str]]
_Quotas = dict[str | None, Quota]


class SettleQuotas(beam.PTransform):
    """Units with their verdicts, to one dict of each source's quota."""

    def __init__(self, settings: PostprocessSettings, mix: Mix) -> None:
        super().__init__()
        self._settings = settings
        self._mix = mix

    def expand(self, judged: beam.PCollection) -> beam.PCollection:
        settings, mix = self._settings, self._mix

        def weigh(unit: _Judged) -> Iterator[tuple[str | None, Ints]]:
            yield unit[0].source, Selector(settings, *unit).holding(mix)

        def settle(holdings: dict[str | None, Ints]) -> Iterator[_Quotas]:
            yield quotas_of(mix, holdings)

        holdings = judged | "Weigh" >> step(weigh) | beam.CombinePerKey(_AddHoldings())
        return holdings | beam.combiners.ToDict() | "Settle" >> step(settle)


class SelectRows(beam.PTransform):
    """Units with their verdicts, to `choices` and `statistics`."""

    def __init__(self, settings: PostprocessSettings, mix: Mix | None, quotas: Any) -> None:
        """`quotas` is a dict, or a side input that gives one."""
        super().__init__()
        self._settings = settings
        self._mix = mix
        self._quotas = quotas

    def expand(self, judged: beam.PCollection) -> Any:
        settings, mix = self._settings, self._mix

        def choose(unit: _Judged, quotas: _Quotas) -> Iterator[Any]:
            quota = quotas.get(unit[0].source, Quota())
            choice, statistics = Selector(settings, *unit).choose(mix, quota)
            yield choice
            yield beam.TaggedOutput("statistics", statistics)

        outputs = judged | step(choose, self._quotas).with_outputs("statistics", main="choices")
        return {"choices": outputs.choices, "statistics": outputs.statistics}


class _AddHoldings(beam.CombineFn):
    def create_accumulator(self) -> Ints:
        return np.zeros(0, np.int64)

    def add_input(self, total: Ints, holding: Ints) -> Ints:
        return self.merge_accumulators([total, holding])

    def merge_accumulators(self, holdings: Iterable[Ints]) -> Ints:
        total = self.create_accumulator()
        for holding in holdings:
            total = np.pad(total, (0, max(0, len(holding) - len(total))))
            total[: len(holding)] += holding
        return total

    def extract_output(self, total: Ints) -> Ints:
        return total
