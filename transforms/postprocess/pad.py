"""`--pad-to-max-length`. Padding is masked by its position, since the pad id is often EOS."""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import Per, declared_columns
from tokenloom.transforms.core.ragged import ragged
from tokenloom.transforms.postprocess.exchange.tables import lists_of


def padded(rows: pa.Table, length: int, pad_id: int, task: Task) -> pa.Table:
    """The rows with every column of tokens filled up to `length`.

    >>> ids = pa.array([[7]], pa.list_(pa.int32()))
    >>> pair = pa.table({"prompt_input_ids": ids, "chosen_labels": ids})
    >>> padded(pair, 3, 0, Task.PREFERENCE).to_pylist()
    [{'prompt_input_ids': [0, 0, 7], 'chosen_labels': [7, -100, -100]}]
    """
    for name, column in declared_columns(rows.schema, task).items():
        if column.per is Per.TOKEN:
            filled = _padded_column(rows[name], length, column.filler(pad_id), column.pads_left)
            rows = rows.set_column(rows.schema.get_field_index(name), name, filled)
    return rows


def _padded_column(column: pa.ChunkedArray, length: int, filler: int, on_left: bool) -> pa.Array:
    rows = ragged(column)
    is_real = np.arange(length) < rows.lengths[:, None]
    grid = np.full(is_real.shape, filler, rows.values.dtype)
    grid[is_real[:, ::-1] if on_left else is_real] = rows.values
    return lists_of(grid.ravel(), np.arange(len(rows) + 1) * length)
