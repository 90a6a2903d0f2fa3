"""Exact deduplication: for each record, the first record in the whole input with the same key.

1. Each unit sends its `distinct_keys` to hash buckets, so a million copies are one key a unit.
2. Each bucket sends the `first_occurrences` back to the units that had a key later.
3. Each unit then finds its `repeats`.

A table of keys has the key's halves `high` and `low`, and the record's `id` and `line`.
"""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.postprocess.drops import drop_table
from tokenloom.transforms.postprocess.exchange.tables import RECEIVER, run_starts
from tokenloom.transforms.postprocess.settings import StoredUnit, unit_and_record
from tokenloom.transforms.tokenize.hashes import RECORD_HASH

_COLUMNS = ["high", "low", "id", "line"]


def record_keys(unit: StoredUnit, metadata: pa.Table) -> pa.Table:
    """The hash of each whole record, as a table of keys."""
    records = metadata.filter(run_starts(metadata["record"].to_numpy()))
    ids = unit.ids_of(records["record"].to_numpy())
    return pa.table([*(records[half] for half in RECORD_HASH), ids, records["line"]], _COLUMNS)


def distinct_keys(keys: pa.Table, buckets: int) -> pa.Table:
    """The first record with each key, addressed to the key's bucket."""
    distinct = keys.filter(_first_rows(keys) == np.arange(len(keys)))
    receivers = (distinct["low"].to_numpy() % buckets).astype(np.int64)
    return distinct.append_column(RECEIVER, pa.array(receivers))


def first_occurrences(bucket: pa.Table) -> pa.Table:
    """The first record with each key, addressed to every later unit that has the key."""
    first = _first_rows(bucket)
    later = first != np.arange(len(bucket))
    units, _ = unit_and_record(bucket["id"].to_numpy()[later])
    return bucket.select(_COLUMNS).take(first[later]).append_column(RECEIVER, pa.array(units))


def repeats(keys: pa.Table, elsewhere: pa.Table | None) -> pa.Table:
    """Pairs: the `id` of each record that repeats a key, with `first_id` and `first_line`.

    `elsewhere` are the first occurrences that the buckets sent to this unit.
    """
    known = keys if elsewhere is None else pa.concat_tables([keys, elsewhere.select(_COLUMNS)])
    first = _first_rows(known)[: len(keys)]
    later = first != np.arange(len(keys))
    earlier = known.take(first[later])
    return pa.table(
        {"id": keys["id"].filter(later), "first_id": earlier["id"], "first_line": earlier["line"]}
    )


def drop_repeats(pairs: pa.Table, reason: Reason, measure: Ints | int = 0) -> pa.Table:
    """A table of drops for the later record of each pair."""
    _, records = unit_and_record(pairs["id"].to_numpy())
    units, _ = unit_and_record(pairs["first_id"].to_numpy())
    return drop_table(records, reason, units, pairs["first_line"].to_numpy(), measure)


def _first_rows(keys: pa.Table) -> Ints:
    """For each row, the row with the same key and the lowest id."""
    high, low, ids = (keys[name].to_numpy() for name in ("high", "low", "id"))
    first = np.arange(len(keys))
    # Most keys occur once, which one quick sort shows. Only the others need the full one.
    by_low = np.argsort(low)
    again = ~run_starts(low[by_low])
    shared = by_low[again | np.roll(again, -1)]
    order = shared[np.lexsort((ids[shared], high[shared], low[shared]))]
    starts = run_starts(low[order], high[order])
    first[order] = order[starts][np.cumsum(starts) - 1]
    return first
