"""The Beam steps that split, mix and limit what the filters left. They read only row metadata.

Their input is each unit with the URLs of its tables of drops.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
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
from tokenloom.transforms.postprocess import limit, split
from tokenloom.transforms.postprocess.limit import Cutoffs
from tokenloom.transforms.postprocess.mix import quotas_of
from tokenloom.transforms.postprocess.selection import Quotas, Selector, selected_metadata
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.units import TRAIN

_Filtered = tuple[StoredUnit, list[str]]
# The key of a limit, as in `Cutoffs`, and the priorities of one unit's records under it.
_Priorities = tuple[str | None, Ints]


class SelectRows(beam.PTransform):
    """Gives each unit's `selections` and `statistics`, and with a mix each source's `quotas`."""

    def __init__(self, settings: PostprocessSettings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, units: beam.PCollection) -> Any:
        settings = self._settings

        def source_priorities(unit: _Filtered) -> Iterator[_Priorities]:
            if unit[0].source in settings.source_limits:
                yield unit[0].source, Selector(settings, *unit, {}).source_priorities()

        def priorities(unit: _Filtered, own: Cutoffs, quotas: Quotas) -> Iterator[_Priorities]:
            yield None, Selector(settings, *unit, own).priorities(quotas)

        def select(unit: _Filtered, own: Cutoffs, quotas: Quotas, last: Cutoffs) -> Iterator[Any]:
            selection, statistics = Selector(settings, *unit, own).select(quotas, last)
            yield selection
            yield beam.TaggedOutput("statistics", (unit[0].source, statistics))

        # Each is a plain value, or a side input that gives one.
        own: Any = {}
        quotas: Any = {}
        last: Any = {}
        results = {}
        if settings.source_limits:
            find = _FindCutoffs(settings.source_limits, source_priorities)
            own = beam.pvalue.AsSingleton(units | "Limits of sources" >> find)
        if settings.mix:
            of_mix = units | _FindQuotas(settings, own)
            results["quotas"] = of_mix | "List quotas" >> step(lambda it: it.items())
            quotas = beam.pvalue.AsSingleton(of_mix)
        if settings.limit:
            find = _FindCutoffs({None: settings.limit}, priorities, own, quotas)
            last = beam.pvalue.AsSingleton(units | "Limit" >> find)
        selected = units | step(select, own, quotas, last).with_outputs("statistics", main="main")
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

    def __init__(self, settings: PostprocessSettings, source_cutoffs: Any) -> None:
        super().__init__()
        self._settings = settings
        self._source_cutoffs = source_cutoffs

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        settings, mix = self._settings, self._settings.mix
        assert mix

        def histogram(unit: _Filtered, own: Cutoffs) -> Iterator[tuple[str | None, Ints]]:
            if unit[0].split == TRAIN:
                yield unit[0].source, Selector(settings, *unit, own).mix_histogram()

        return (
            units
            | "Histograms" >> step(histogram, self._source_cutoffs)
            | beam.CombinePerKey(_add_histograms)
            | beam.combiners.ToDict()
            | "Quotas" >> step(lambda histograms: [quotas_of(mix, histograms)])
        )


class _FindCutoffs(beam.PTransform):
    """Gives one dict, with the `Cutoff` of each of some limits on the training records."""

    def __init__(
        self,
        limits: Mapping[str | None, int],
        priorities_of: Callable[..., Iterable[_Priorities]],
        *side_inputs: Any,
    ) -> None:
        """`priorities_of` takes a unit and the `side_inputs`."""
        super().__init__()
        self._limits = limits
        self._priorities_of = priorities_of
        self._side_inputs = side_inputs

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        limits, priorities_of = self._limits, self._priorities_of

        def histograms(unit: _Filtered, *side_inputs: Any) -> Iterator[tuple[str | None, Ints]]:
            for key, priorities in priorities_of(unit, *side_inputs):
                yield key, limit.histogram(priorities)

        def candidates(unit: _Filtered, last: dict[Any, Any], *side_inputs: Any) -> Iterator[Any]:
            for key, priorities in priorities_of(unit, *side_inputs):
                yield key, limit.candidates_in(priorities, last[key][0], unit[0].number)

        def cutoffs(found: list[Any], last: list[Any]) -> Iterator[Cutoffs]:
            by_key: dict[str | None, list[limit.Cutoff]] = defaultdict(list)
            for key, of_unit in found:
                by_key[key] += of_unit
            yield {key: limit.cutoff_among(by_key[key], wanted) for key, (_, wanted) in last}

        train = units | "Train" >> beam.Filter(lambda unit: unit[0].split == TRAIN)
        last = (
            train
            | "Histograms" >> step(histograms, *self._side_inputs)
            | beam.CombinePerKey(_add_histograms)
            | "Last bins" >> step(lambda it: [(it[0], limit.last_bin(it[1], limits[it[0]]))])
        )
        side_inputs = beam.pvalue.AsDict(last), *self._side_inputs
        return once_with(cutoffs, train | "Candidates" >> step(candidates, *side_inputs), last)


def _add_histograms(histograms: Iterable[Ints]) -> Ints:
    total = np.zeros(0, np.int64)
    for histogram in histograms:
        total = np.pad(total, (0, max(0, len(histogram) - len(total))))
        total[: len(histogram)] += histogram
    return total
