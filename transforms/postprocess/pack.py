"""`--pack`: fills each row with several whole examples."""

import bisect
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import offsets_of, ragged
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.postprocess.exchange.tables import lists_of


def best_fit_decreasing(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Longest first, each into the fullest row with room. Gives the examples of each row, in order.

    >>> best_fit_decreasing([3, 6, 5, 4, 2], capacity=10)
    [[0, 2, 4], [1, 3]]
    """
    rows: list[list[int]] = []
    rooms: list[int] = []
    rows_with_room: dict[int, list[list[int]]] = {}
    for example in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        fit = bisect.bisect_left(rooms, lengths[example])
        if fit == len(rooms):
            room = capacity
            rows.append(row := [])
        else:
            room = rooms[fit]
            row = rows_with_room[room].pop()
            if not rows_with_room[room]:
                del rows_with_room[room], rooms[fit]
        row.append(example)
        room -= lengths[example]
        if room not in rows_with_room:
            bisect.insort(rooms, room)
        rows_with_room.setdefault(room, []).append(row)
    return sorted(sorted(row) for row in rows)


def packed(examples: pa.Table, rows: Sequence[Sequence[int]]) -> pa.Table:
    """Token columns are joined, and any other becomes a list with a value for each example."""
    examples = examples.take(np.concatenate(rows)).combine_chunks()
    ids = ragged(examples["input_ids"])
    example_offsets = offsets_of(np.array([len(row) for row in rows]))
    joined, listed = {}, {"seq_lengths": lists_of(ids.lengths.astype(np.int32), example_offsets)}
    for name, column in zip(examples.column_names, examples.columns, strict=True):
        if not pa.types.is_list(column.type):
            listed[name] = lists_of(column.chunk(0), example_offsets)
            continue
        values = ragged(column).values
        if name == "labels":
            # Or a trainer's shift would predict it from the end of the example before.
            values = values.copy()
            values[ids.starts] = IGNORED
        joined[name] = lists_of(values, ids.offsets[example_offsets])
    return pa.table(joined | listed)
