from hypothesis import given
from hypothesis import strategies as st

from tokenloom.transforms.postprocess.pack import best_fit_decreasing


def plain_fills(lengths, capacity):
    fills = []
    for length in sorted(lengths, reverse=True):
        fullest = max((fill for fill in fills if fill + length <= capacity), default=0)
        if fullest:
            fills.remove(fullest)
        fills.append(fullest + length)
    return sorted(fills)


@given(st.lists(st.integers(1, 20), max_size=60))
def test_each_example_is_in_one_row_and_rows_fill_as_by_the_plain_rule(lengths):
    rows = best_fit_decreasing(lengths, 20)
    assert sorted(example for row in rows for example in row) == list(range(len(lengths)))
    assert sorted(sum(lengths[example] for example in row) for row in rows) == plain_fills(
        lengths, 20
    )
