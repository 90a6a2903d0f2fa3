"""Finds, for every record that has a key, the first record in all the input with that key.

A unit *offers* each of its keys once, so a million copies of a record make one offer a unit. The
bucket that a key falls in *answers* the offers that were not the first, and the unit *resolves*.
A table of keys has `high` and `low`, and the `id` and `line` of the record.
"""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.postprocess.exchange.tables import TO, run_starts
from tokenloom.transforms.postprocess.settings import StoredUnit, unit_and_record, verdicts_on
from tokenloom.transforms.tokenize.hashes import RECORD_HASH

_COLUMNS = ["high", "low", "id", "line"]


def offers(keys: pa.Table, buckets: int) -> pa.Table:
    firsts = keys.filter(_firsts(keys) == np.arange(len(keys)))
    return firsts.append_column(TO, pa.array((firsts["low"].to_numpy() % buckets).astype(np.int64)))


def answers(offered: pa.Table) -> pa.Table:
    """The first offer of a key, for the unit of each later one."""
    firsts = _firsts(offered)
    later = firsts != np.arange(len(offered))
    units, _ = unit_and_record(offered["id"].to_numpy()[later])
    return offered.select(_COLUMNS).take(firsts[later]).append_column(TO, pa.array(units))


def resolve(keys: pa.Table, answered: pa.Table | None) -> pa.Table:
    """The `id` of each record that was not the first, with `first_id` and `first_line`."""
    known = keys if answered is None else pa.concat_tables([keys, answered.select(_COLUMNS)])
    firsts = _firsts(known)[: len(keys)]
    later = firsts != np.arange(len(keys))
    earlier = known.take(firsts[later])
    return pa.table(
        {"id": keys["id"].filter(later), "first_id": earlier["id"], "first_line": earlier["line"]}
    )


def record_keys(unit: StoredUnit, metadata: pa.Table) -> pa.Table:
    """The keys that exact duplicates share."""
    records = metadata.filter(run_starts(metadata["record"].to_numpy()))
    ids = unit.ids_of(records["record"].to_numpy())
    return pa.table([*(records[half] for half in RECORD_HASH), ids, records["line"]], _COLUMNS)


def verdicts_on_later(pairs: pa.Table, reason: Reason, measure: Ints | int = 0) -> pa.Table:
    _, records = unit_and_record(pairs["id"].to_numpy())
    units, _ = unit_and_record(pairs["first_id"].to_numpy())
    return verdicts_on(records, reason, units, pairs["first_line"].to_numpy(), measure)


def _firsts(keys: pa.Table) -> Ints:
    """For each row, the row with the same key and the lowest id."""
    high, low, ids = (keys[name].to_numpy() for name in ("high", "low", "id"))
    firsts = np.arange(len(keys))
    # Most keys occur once, which one quick sort shows. Only the others need the full one.
    by_low = np.argsort(low)
    repeats = ~run_starts(low[by_low])
    shared = by_low[repeats | np.roll(repeats, -1)]
    order = shared[np.lexsort((ids[shared], high[shared], low[shared]))]
    starts = run_starts(low[order], high[order])
    firsts[order] = order[starts][np.cumsum(starts) - 1]
    return firsts
