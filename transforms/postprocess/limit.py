"""`--limit N`: the N records with the lowest priority, which is a seeded hash of their content.

A priority depends on no other record, so deleting a record lets at most one other in. Equal records
have equal priorities, and input order decides between them.

No worker holds N priorities. A `histogram` of them shows the `last_bin` that the limit reaches, and
only that bin is sorted to find the `Cutoff`.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.transforms.core.ragged import Flags, Ints, offsets_of
from tokenloom.transforms.postprocess.shuffle import scrambled
from tokenloom.transforms.tokenize.hashes import RECORD_HASH

_PRIORITY_BITS = 62
# A bin is the leading 14 bits: ten billion records leave 600,000 to sort.
_BIN_SHIFT = _PRIORITY_BITS - 14


class Cutoff(NamedTuple):
    """The first `records` records that have this priority in this unit, and all before them."""

    priority: int
    unit: int
    records: int


NO_CUTOFF = Cutoff(1 << _PRIORITY_BITS, 0, 0)
# By source, for the limits of sources. The one for the run's limit is under None.
Cutoffs = Mapping[str | None, Cutoff]


def priorities_of(records: pa.Table, copies: Ints, seed: int) -> Ints:
    """From one row of metadata for each record.

    A record that the mix would take three times is three times as likely to be chosen.
    """
    high, low = (records[half].to_numpy() for half in RECORD_HASH)
    key = np.uint64(xxhash.xxh3_64_intdigest(ascii((seed, "limit")).encode()))
    hashes = scrambled(scrambled(low + key) ^ high) >> np.uint64(64 - _PRIORITY_BITS)
    return hashes.astype(np.int64) // copies


def histogram(priorities: Ints) -> Ints:
    return np.bincount(priorities >> _BIN_SHIFT).astype(np.int64)


def last_bin(counts: Ints, limit: int) -> tuple[int, int]:
    """The bin in which the limit is reached, and how many of its records are within the limit.

    >>> last_bin(np.array([3, 0, 5, 2]), limit=7)
    (2, 4)

    With fewer records than the limit, it is the empty bin after the last.
    """
    below = offsets_of(counts)
    wanted = min(limit, int(below[-1]) + 1)
    number = int(np.searchsorted(below, wanted)) - 1
    return number, wanted - int(below[number])


def candidates_in(priorities: Ints, bin: int, unit: int) -> list[Cutoff]:
    """Each distinct priority that a unit has in the bin, with how many records have it."""
    distinct, counts = np.unique(priorities[priorities >> _BIN_SHIFT == bin], return_counts=True)
    return [Cutoff(int(it), unit, int(count)) for it, count in zip(distinct, counts, strict=True)]


def cutoff_among(candidates: Iterable[Cutoff], wanted: int) -> Cutoff:
    """
    >>> cutoff_among([Cutoff(9, unit=0, records=5), Cutoff(7, unit=1, records=1)], wanted=3)
    Cutoff(priority=9, unit=0, records=2)
    """
    for candidate in sorted(candidates):
        if wanted <= candidate.records:
            return candidate._replace(records=wanted)
        wanted -= candidate.records
    return NO_CUTOFF


def is_within(priorities: Ints, unit: int, cutoff: Cutoff) -> Flags:
    ties = priorities == cutoff.priority
    if unit >= cutoff.unit:
        ties &= np.cumsum(ties) <= (cutoff.records if unit == cutoff.unit else 0)
    within: Flags = ties | (priorities < cutoff.priority)
    return within
