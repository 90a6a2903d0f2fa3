import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.transforms.postprocess import limit
from tokenloom.transforms.tokenize.hashes import RECORD_HASH

# Few values, in few bins, so that ties and shared bins are common.
PRIORITIES = st.builds(
    lambda bin, low: (bin << 48) + low, st.sampled_from([0, 1, 2**14 - 1]), st.integers(0, 2)
)


@given(st.lists(st.lists(PRIORITIES, max_size=6), min_size=1, max_size=4), st.integers(1, 26))
def test_the_cutoff_takes_what_sorting_all_records_would(units, most):
    records = [(it, u, n) for u, unit in enumerate(units) for n, it in enumerate(unit)]
    expected = sorted(record[1:] for record in sorted(records)[:most])

    arrays = [np.array(unit, np.int64) for unit in units]
    bin, wanted = limit.last_bin(limit.histogram(np.concatenate(arrays)), most)
    found = [it for u, unit in enumerate(arrays) for it in limit.candidates_in(unit, bin, u)]
    cutoff = limit.cutoff_among(reversed(found), wanted)
    taken = [np.flatnonzero(limit.is_within(unit, u, cutoff)) for u, unit in enumerate(arrays)]
    assert [(u, n) for u, rows in enumerate(taken) for n in rows] == expected


def test_a_record_is_as_likely_as_it_has_copies_in_the_mix():
    hashes = np.arange(40_000, dtype=np.uint64)
    copies = np.tile([1, 3], 20_000)
    priorities = limit.priorities_of(pa.table([hashes, hashes], RECORD_HASH), copies, seed=0)
    # Three standard deviations of a share among 4,000.
    assert abs((copies[np.argsort(priorities)[:4000]] == 3).mean() - 0.75) < 0.021
