"""The tokenizer DoFn: records in; rows, rejects and statistics out."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from tokenloom.transforms.beam.events import announcing_failure
from tokenloom.transforms.beam.steps import of_units
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Counts, Statistics
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer
from tokenloom.transforms.tokenize.unit import tokenize_unit

RulesBySource = Mapping[str | None, Rules]


class TokenizeUnits(beam.PTransform):
    """Units of records to `rows` (each with its statistics), `rejects` and `statistics`.

    The statistics are pairs, with the name of the source first.
    """

    def __init__(self, staged: StagedTokenizer, rules: RulesBySource, storage: Storage) -> None:
        super().__init__()
        self._tokenize = _TokenizeFn(staged, rules, storage)

    def expand(self, units: beam.PCollection) -> Any:
        outputs = units | beam.ParDo(self._tokenize).with_outputs(
            "rejects", "statistics", main="rows"
        )
        return {
            "rows": of_units(outputs.rows),
            "rejects": of_units(outputs.rejects),
            "statistics": outputs.statistics,
        }


class _Tokenizers:
    """A tokenizer for each source. Sources with equal rules share one."""

    def __init__(self, staged: StagedTokenizer, rules: RulesBySource, storage: Storage) -> None:
        distinct = {repr(each): each for each in rules.values()}
        made = {key: RecordTokenizer(staged, each, storage) for key, each in distinct.items()}
        self.by_source = {source: made[repr(each)] for source, each in rules.items()}


class _TokenizeFn(beam.DoFn):
    def __init__(self, staged: StagedTokenizer, rules: RulesBySource, storage: Storage) -> None:
        self._arguments = (staged, rules, storage)
        self._shared = Shared()

    def setup(self) -> None:
        with announcing_failure():
            self._tokenizers = self._shared.acquire(lambda: _Tokenizers(*self._arguments))

    def process(self, unit: Any) -> Iterator[Any]:
        with announcing_failure():
            tokenizer = self._tokenizers.by_source[unit.input.source]
            tokenized, statistics = tokenize_unit(tokenizer, unit.content, unit.input.shaping)
        report_counters(statistics.counts)
        if tokenized.rejects:
            yield beam.TaggedOutput("rejects", unit.holding(tokenized.rejects))
        yield beam.TaggedOutput("statistics", (unit.input.source, statistics))
        yield unit.holding((tokenized, statistics))


def report_counters(counts: Counts) -> None:
    """Reports counts to the runner's UI. A retry counts twice there, so no result rests on them."""
    values = {
        "records": counts.records_read,
        "rows": counts.rows_written,
        "tokens": counts.tokens,
        "trained_tokens": counts.trained_tokens,
        "rejects": sum(counts.rejected.values()),
        **{f"rejects_{reason}": count for reason, count in counts.rejected.items()},
    }
    for name, value in values.items():
        beam.metrics.Metrics.counter("tokenloom", name).inc(value)


class MergeStatistics(beam.CombineFn):
    def create_accumulator(self) -> Statistics:
        return Statistics()

    def add_input(self, total: Statistics, statistics: Statistics) -> Statistics:
        total.add(statistics)
        return total

    def merge_accumulators(self, unit_statistics: Any) -> Statistics:
        return Statistics.total(unit_statistics)

    def extract_output(self, total: Statistics) -> Statistics:
        return total


def merge_statistics() -> beam.PTransform:
    """Pairs of a source and a unit's statistics, to one such pair for each source."""
    return beam.CombinePerKey(MergeStatistics())
