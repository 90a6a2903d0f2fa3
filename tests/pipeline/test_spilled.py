import pickle
import random
import tracemalloc

import pytest

from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.spilled import SpilledDict, SpilledList


@pytest.mark.parametrize("seed", range(3))
def test_a_spilled_dict_does_what_a_dict_does(seed):
    chance, ours, theirs = random.Random(seed), SpilledDict(), {}
    keys = [*map(str, range(1500)), "", "caf\udce9", "a\0b", "梨"]
    for step in range(4000):
        key, action = chance.choice(keys), chance.random()
        if action < 0.5:
            ours[key] = theirs[key] = (step, key)
        elif action < 0.55:
            pairs = [(chance.choice(keys), number) for number in range(20)]
            ours.extend(pairs), theirs.update(pairs)
        elif action < 0.7:
            assert ours.pop(key, "gone") == theirs.pop(key, "gone")
        assert (key in ours, ours.get(key)) == (key in theirs, theirs.get(key))
    assert list(ours.items()) == list(theirs.items())
    assert (len(ours), list(ours)) == (len(theirs), list(theirs))
    assert in_parallel(ours.get, keys) == list(map(theirs.get, keys))


def test_a_spilled_list_does_what_a_list_does():
    theirs = [{"number": number} for number in range(1234)]
    ours = SpilledList(theirs)
    assert list(ours) == pickle.loads(pickle.dumps(ours)) == theirs
    for index in 0, 777, -1, slice(5, 900, 7):
        assert ours[index] == theirs[index]
    with pytest.raises(IndexError):
        ours[1234]


def test_neither_holds_its_items():
    tracemalloc.start()
    try:
        by_name = SpilledDict((str(number), "x" * 1000) for number in range(20_000))
        assert sum(map(len, SpilledList(it for _, it in by_name.items()))) == 20_000_000
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()
