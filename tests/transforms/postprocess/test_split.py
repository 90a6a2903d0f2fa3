from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.transforms.postprocess.exchange.tables import RECEIVER
from tokenloom.transforms.postprocess.split import add_up, prompt_keys, shared_prompts
from tokenloom.transforms.tokenize.hashes import PROMPT_HASH

SPLITS = ("train", "validation", "test")
UNITS = st.tuples(st.integers(0, 2), st.lists(st.sampled_from([0, 1, 2, 3, 2**64 - 1]), max_size=5))


@given(st.lists(UNITS, min_size=1, max_size=5), st.integers(1, 3))
def test_shared_prompts_are_those_that_plain_sets_share(units, buckets):
    places = [{}, {}, {}]
    for unit, (split, prompts) in enumerate(units):
        for line, prompt in enumerate(prompts):
            places[split].setdefault(prompt, (unit, line))
    expected = {}
    for a, b in combinations(range(3), 2):
        if shared := [prompt for prompt in places[b] if prompt in places[a]]:
            first = shared[0]
            expected[SPLITS[b], SPLITS[a]] = len(shared), places[b][first], places[a][first]

    def metadata(prompts):
        lines = pa.array(range(len(prompts)), pa.int64())
        return pa.table({PROMPT_HASH: pa.array(prompts, pa.uint64()), "line": lines})

    sent = pa.concat_tables(
        prompt_keys(unit, {split: metadata(prompts)}, buckets)
        for unit, (split, prompts) in reversed(list(enumerate(units)))
    )
    parts = {}
    for bucket in range(buckets):
        for part in shared_prompts(sent.filter(pc.field(RECEIVER) == bucket), SPLITS):
            parts.setdefault((part.split, part.earlier), []).append(part)
    totals = {pair: add_up(found) for pair, found in parts.items()}
    found = {pair: (it.count, it.first, it.first_in_earlier) for pair, it in totals.items()}
    assert found == expected
