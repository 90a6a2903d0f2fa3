from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tokenloom.pipeline.output.manifest import Lengths
from tokenloom.pipeline.report.charts import Distribution, candidates, edges_for

LENGTHS = st.lists(st.integers(0, 40) | st.integers(0, 10**6), min_size=1, max_size=60)


@given(LENGTHS, st.integers(1, 100))
def test_an_outcome_is_what_cutting_and_padding_each_row_gives(lengths, limit):
    outcome = Distribution(Counter(lengths)).outcome(limit)
    assert outcome.rows_cut == sum(length > limit for length in lengths)
    assert outcome.tokens_cut == sum(max(length - limit, 0) for length in lengths)
    assert outcome.padding == sum(max(limit - length, 0) for length in lengths)


@given(LENGTHS)
def test_bins_are_few_and_hold_nearly_every_row_once(lengths):
    summary = Lengths.of(Counter(lengths))
    edges = edges_for(summary, summary, most_bins=20)
    expected = Counter(max(length - 1, 0) // edges.step for length in lengths)
    bins = Distribution(Counter(lengths)).bins(edges)
    assert bins == [expected[number] for number in range(len(bins))]
    assert 1 <= len(bins) <= 20
    assert sum(bins) >= 0.99 * len(lengths)


def test_candidates_are_percentiles_powers_of_two_and_the_current_length():
    found = candidates(Lengths.of(Counter(range(1, 101))), current=64)
    assert list(found) == [32, 50, 64, 90, 95, 99, 100, 128]
    assert (found[64], found[95]) == ("current", "p95")
