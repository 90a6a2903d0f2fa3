"""The Beam steps that split, mix and limit what the filters left. They read only row metadata.

Their input is each unit with the URLs of its tables of drops.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import apache_beam as beam
import numpy as np

from tokenloom.transforms.beam.exchange import (
    NumberedTable,
    Receive,
    Send,
    buckets_for,
    hops_between,
    table_step,
)
from tokenloom.transforms.beam.steps import once_with, step
from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.core.units import TRAIN
from tokenloom.transforms.postprocess import limit, split
from tokenloom.transforms.postprocess.mix import quotas_of
from tokenloom.transforms.postprocess.selection import Quotas, Selector, selected_metadata
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit

_Filtered = tuple[StoredUnit, list[str]]


class SelectRows(beam.PTransform):
    """Gives each unit's `selections` and `statistics`, and with a mix each source's `quotas`."""

    def __init__(self, settings: PostprocessSettings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, units: beam.PCollection) -> Any:
        settings = self._settings

        def select(unit: _Filtered, quotas: Quotas, cutoff: limit.Cutoff) -> Iterator[Any]:
            selection, statistics = Selector(settings, *unit).select(quotas, cutoff)
            yield selection
            yield beam.TaggedOutput("statistics", statistics)

        # Each is a plain value, or a side input that gives one.
        quotas: Any = {}
        cutoff: Any = limit.NO_CUTOFF
        results = {}
        if settings.mix:
            of_mix = units | _FindQuotas(settings)
            results["quotas"] = of_mix | "List quotas" >> step(lambda it: it.items())
            quotas = beam.pvalue.AsSingleton(of_mix)
        if settings.limit:
            cutoff = beam.pvalue.AsSingleton(units | _FindCutoff(settings, quotas))
        selected = units | step(select, quotas, cutoff).with_outputs("statistics", main="main")
        return results | {"selections": selected.main, "statistics": selected.statistics}


class FindSharedPrompts(beam.PTransform):
    """Units to one `SharedPrompts` for each pair of splits that shares any.

    With `selected`, only the rows that `SelectRows` took in an earlier job count.
    """

    def __init__(
        self, settings: PostprocessSettings, units: int, records: int, selected: bool
    ) -> None:
        super().__init__()
        self._settings, self._selected = settings, selected
        self._units, self._buckets = units, buckets_for(records)

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        settings, selected, buckets = self._settings, self._selected, self._buckets
        exchange = settings.exchange("prompts")

        def keys_of(unit: StoredUnit) -> Iterator[NumberedTable]:
            if selected:
                rows = selected_metadata(settings, unit)
            else:
                rows = {unit.split: settings.metadata(unit)}
            by_number = {settings.splits.index(name): rows[name] for name in rows}
            yield NumberedTable(unit.number, split.prompt_keys(unit.number, by_number, buckets))

        def compare(bucket: NumberedTable) -> Iterator[tuple[tuple[str, str], Any]]:
            for shared in split.shared_prompts(bucket.table, settings.splits):
                yield (shared.split, shared.earlier), shared

        return (
            units
            | "Prompt keys" >> table_step(keys_of)
            | Send(exchange, buckets, hops_between(self._units, buckets))
            | Receive(exchange)
            | "Compare" >> step(compare)
            | beam.CombinePerKey(split.add_up)
            | beam.Values()
        )


class _FindQuotas(beam.PTransform):
    """Gives one dict, of each source's quota in the mix."""

    def __init__(self, settings: PostprocessSettings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        settings, mix = self._settings, self._settings.mix
        assert mix

        def histogram(unit: _Filtered) -> Iterator[tuple[str | None, Ints]]:
            if unit[0].split == TRAIN:
                yield unit[0].source, Selector(settings, *unit).mix_histogram()

        return (
            units
            | "Histograms" >> step(histogram)
            | beam.CombinePerKey(_add_histograms)
            | beam.combiners.ToDict()
            | "Quotas" >> step(lambda histograms: [quotas_of(mix, histograms)])
        )


class _FindCutoff(beam.PTransform):
    """Gives the one `Cutoff` of the limit."""

    def __init__(self, settings: PostprocessSettings, quotas: Any) -> None:
        super().__init__()
        self._settings = settings
        self._quotas = quotas

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        settings, most = self._settings, self._settings.limit
        assert most

        def histogram(unit: _Filtered, quotas: Quotas) -> Iterator[Ints]:
            if unit[0].split == TRAIN:
                yield limit.histogram(Selector(settings, *unit).priorities(quotas))

        def candidates(unit: _Filtered, quotas: Quotas, last: tuple[int, int]) -> Iterator[Any]:
            if unit[0].split == TRAIN:
                priorities = Selector(settings, *unit).priorities(quotas)
                yield limit.candidates_in(priorities, last[0], unit[0].number)

        def cutoff(found: list[list[limit.Cutoff]], last: list[tuple[int, int]]) -> Iterator[Any]:
            yield limit.cutoff_among(chain.from_iterable(found), last[0][1])

        last = (
            units
            | "Histograms" >> step(histogram, self._quotas)
            | beam.CombineGlobally(_add_histograms)
            | "Last bin" >> step(lambda counts: [limit.last_bin(counts, most)])
        )
        found = units | "Candidates" >> step(
            candidates, self._quotas, beam.pvalue.AsSingleton(last)
        )
        return once_with(cutoff, found, last)


def _add_histograms(histograms: Iterable[Ints]) -> Ints:
    total = np.zeros(0, np.int64)
    for histogram in histograms:
        total = np.pad(total, (0, max(0, len(histogram) - len(total))))
        total[: len(histogram)] += histogram
    return total
