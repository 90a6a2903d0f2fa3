import numpy as np
import pytest

from tokenloom.transforms.postprocess.shuffle import permuted


@pytest.mark.parametrize("count", [1, 2, 255, 256, 257, 70_001])
def test_every_place_is_taken_once_however_the_places_are_asked_for(count):
    whole = permuted(np.arange(count), count, 0)
    assert sorted(whole.tolist()) == list(range(count))
    assert permuted(np.arange(count)[::-3], count, 0).tolist() == whole[::-3].tolist()


def test_over_seeds_each_row_goes_everywhere_alike():
    visits = np.zeros((5, 5))
    for seed in range(-100, 100):
        visits[np.arange(5), permuted(np.arange(5), 5, seed)] += 1
    # The 99.9th percentile of chi-squared with 16 degrees of freedom, scaled for whole orders.
    assert ((visits - 40) ** 2 / 40).sum() < 39.3 * 5 / 4


def test_neighbours_part_and_no_trend_is_left():
    places = permuted(np.arange(100_000), 100_000, 2**70)
    assert abs(np.corrcoef(places[1:], places[:-1])[0, 1]) < 0.01
    assert abs(np.corrcoef(places, np.arange(100_000))[0, 1]) < 0.01
