"""Splits: which prompts `--validation-fraction` holds out, and which prompts two splits share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Flags
from tokenloom.transforms.postprocess.exchange.tables import RECEIVER
from tokenloom.transforms.tokenize.hashes import PROMPT_HASH

VALIDATION = "validation"


class SharedPrompts(msgspec.Struct, frozen=True):
    """How many distinct prompts a split shares with an earlier one, and the first of them."""

    split: str
    earlier: str
    count: int
    # Each is a unit's number and a line.
    first: tuple[int, int]
    first_in_earlier: tuple[int, int]


def is_held_out(metadata: pa.Table, fraction: float) -> Flags:
    """A larger fraction holds out the same prompts and more."""
    held_out: Flags = metadata[PROMPT_HASH].to_numpy() < np.uint64(int(fraction * 2**64))
    return held_out


def prompt_keys(unit: int, rows: Mapping[int, pa.Table], buckets: int) -> pa.Table:
    """A unit's distinct prompts, addressed to hash buckets. `rows` is metadata by split number."""
    tables = []
    for split, metadata in rows.items():
        hashes, first = np.unique(metadata[PROMPT_HASH].to_numpy(), return_index=True)
        columns = {
            "hash": hashes,
            "split": np.full(len(hashes), split),
            "unit": np.full(len(hashes), unit),
            "line": metadata["line"].take(first),
            RECEIVER: (hashes % np.uint64(buckets)).astype(np.int64),
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def shared_prompts(bucket: pa.Table, splits: Sequence[str]) -> Iterator[SharedPrompts]:
    """Within one bucket, for each pair of splits that shares any."""
    bucket = bucket.sort_by([("unit", "ascending"), ("line", "ascending")])
    hashes, numbers, units, lines = (
        bucket[name].to_numpy() for name in ("hash", "split", "unit", "line")
    )
    rows = {splits[number]: np.flatnonzero(numbers == number) for number in np.unique(numbers)}
    for earlier, split in combinations(rows, 2):
        shared, here, there = np.intersect1d(
            hashes[rows[split]], hashes[rows[earlier]], return_indices=True
        )
        if len(shared):
            example = rows[split][here.min()], rows[earlier][there[here.argmin()]]
            first, other = ((int(units[row]), int(lines[row])) for row in example)
            yield SharedPrompts(split, earlier, len(shared), first, other)


def add_up(found: Iterable[SharedPrompts]) -> SharedPrompts:
    """What several buckets found for one pair of splits."""
    parts = list(found)
    earliest = min(parts, key=lambda part: (part.first, part.first_in_earlier))
    return msgspec.structs.replace(earliest, count=sum(part.count for part in parts))
