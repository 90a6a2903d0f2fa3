"""Tables of drops: the records of one unit that a step leaves out, and what each one matched."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.core.rejects import Reason

# A table stores a reason as its position here. Where several hold, the first one is reported.
REASONS = (Reason.CONTAMINATED, Reason.DUPLICATE, Reason.NEAR_DUPLICATE, Reason.SAMPLED_OUT)


class Sampling(IntEnum):
    """The steps that sample records out."""

    MIX = 0
    LIMIT = 1
    SOURCE_LIMIT = 2


def drop_table(
    records: Ints, reason: Reason, match: Any = 0, match_line: Any = 0, measure: Any = 0
) -> pa.Table:
    """A table of records that are left out, and why. The last three are one number for all records,
    or one for each.

    `match` is the number of a unit or of an evaluation file. `measure` is the words that overlap,
    the similarity in percent, or which `Sampling` left the record out.
    """
    columns = {
        "record": records,
        "reason": REASONS.index(reason),
        "match": match,
        "match_line": match_line,
        "measure": measure,
    }
    return pa.table({name: np.full(len(records), columns[name], np.int64) for name in columns})


def merged_drops(tables: Iterable[pa.Table]) -> pa.Table:
    """One drop for each record, in the order of the records."""
    drops = pa.concat_tables([drop_table(np.arange(0), REASONS[0]), *tables])
    drops = drops.sort_by([("record", "ascending"), ("reason", "ascending")])
    return drops.take(np.unique(drops["record"].to_numpy(), return_index=True)[1])
