"""`--pack`: fills each row with several whole examples."""

import bisect
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import INPUT_IDS, SEQ_LENGTHS, Per, declared_columns
from tokenloom.transforms.core.ragged import offsets_of, one_chunk, ragged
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


def packed(examples: pa.Table, rows: Sequence[Sequence[int]], task: Task) -> pa.Table:
    """Lists of tokens or items are joined. Any other column gets a value for each example."""
    examples = examples.take(np.concatenate(rows)).combine_chunks()
    declared, ids = declared_columns(examples.schema, task), ragged(examples[INPUT_IDS.name])
    example_offsets = offsets_of(np.array([len(row) for row in rows]))
    joined, listed = {}, {SEQ_LENGTHS.name: lists_of(ids.lengths.astype(np.int32), example_offsets)}
    for name in examples.column_names:
        array, column = one_chunk(examples[name]), declared.get(name)
        if column is None or column.per is Per.ROW:
            listed[name] = lists_of(array, example_offsets)
            continue
        values = array.flatten()
        if column.is_target:
            values = values.to_numpy().copy()
            values[ids.starts] = column.padding
        joined[name] = lists_of(values, array.offsets.to_numpy()[example_offsets])
    return pa.table(joined | listed)
