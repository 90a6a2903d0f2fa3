from hypothesis import given
from hypothesis import strategies as st

from tokenloom.transforms.core.statistics import percentile


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(1, 100))
def test_a_percentile_is_the_smallest_length_that_covers_its_share(lengths, percent):
    covering = [n for n in lengths if 100 * sum(m <= n for m in lengths) >= percent * len(lengths)]
    assert percentile({n: lengths.count(n) for n in lengths}, percent) == min(covering)
