import numpy as np
import pytest

from tokenloom.transforms.core.choices import MixBy
from tokenloom.transforms.postprocess.mix import Mix, MixSource, binned, quotas_of


@pytest.mark.parametrize("budget", [0, 777, 5_000_000, 250_000_000])
def test_a_budget_is_met_closely_and_never_passed_in_a_source_of_a_million(budget):
    amounts = np.random.default_rng(0).integers(1, 200, 1_000_000)
    bins = binned(np.arange(len(amounts)))
    histogram = np.bincount(bins, amounts).astype(np.int64)
    assert len(histogram) < len(amounts) / 8
    mix = Mix(MixBy.TOKENS, None, {"a": MixSource(None, budget, len(amounts))})
    quota = quotas_of(mix, {"a": histogram})["a"]
    taken = quota.passes * amounts.sum() + amounts[bins < quota.cutoff].sum()
    assert budget - max(200, budget / 10_000) < taken <= budget


@pytest.mark.parametrize(
    ("total", "shares", "expected"),
    [
        (None, [(1, None), (3, None), (0, None)], [75, 225, 0]),
        (1000, [(1, None), (3, None), (None, 200)], [200, 600, 200]),
        (None, [(None, None), (None, None), (None, 5)], [100, 200, 5]),
        (60, [(None, None)] * 3, [10, 20, 30]),
    ],
)
def test_budgets_come_first_and_the_weights_share_the_rest(total, shares, expected):
    sources = {
        name: MixSource(*share, records=1) for name, share in zip("abc", shares, strict=True)
    }
    histograms = {
        name: np.ones(size, np.int64) for name, size in {"a": 100, "b": 200, "c": 300}.items()
    }
    quotas = quotas_of(Mix(MixBy.ROWS, total, sources), histograms)
    taken = [quotas[name].passes * len(histograms[name]) + quotas[name].cutoff for name in "abc"]
    assert taken == expected
