import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.transforms.postprocess import dedup
from tokenloom.transforms.postprocess.exchange.tables import RECEIVER


def table_of(unit, keys):
    halves = np.array(keys, np.uint64).reshape(-1, 2)
    places = np.arange(len(halves))
    columns = {"high": halves[:, 0], "low": halves[:, 1]}
    return pa.table(columns | {"id": (unit << 32) + places, "line": 100 * unit + places})


def sent_to(table, receiver):
    return table.filter(pc.field(RECEIVER) == receiver)


KEYS = st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 2, 2**64 - 1]))


@given(st.lists(st.lists(KEYS, max_size=8), min_size=1, max_size=4), st.integers(1, 3))
def test_each_later_record_learns_the_first_with_both_halves_of_its_key(units, buckets):
    seen, expected = {}, []
    for unit, keys in enumerate(units):
        for place, key in enumerate(keys):
            own = ((unit << 32) + place, 100 * unit + place)
            if seen.setdefault(key, own) != own:
                expected.append((own[0], *seen[key]))

    tables = [table_of(unit, keys) for unit, keys in enumerate(units)]
    sent = pa.concat_tables(dedup.distinct_keys(table, buckets) for table in reversed(tables))
    first = pa.concat_tables(dedup.first_occurrences(sent_to(sent, n)) for n in range(buckets))
    pairs = [dedup.repeats(table, sent_to(first, n)) for n, table in enumerate(tables)]
    assert [tuple(pair.values()) for pair in pa.concat_tables(pairs).to_pylist()] == expected


def test_a_million_copies_reach_their_bucket_as_one_key_from_each_unit():
    tables = [table_of(unit, np.full((250_000, 2), 7)) for unit in range(4)]
    sent = pa.concat_tables(dedup.distinct_keys(table, buckets=8) for table in tables)
    assert len(sent) == 4
    last = dedup.repeats(tables[3], sent_to(dedup.first_occurrences(sent), 3))
    assert len(last) == 250_000 and last["first_id"].unique().to_pylist() == [0]
