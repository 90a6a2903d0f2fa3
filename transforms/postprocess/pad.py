"""`--pad-to-max-length`. Padding is masked by its position, since the pad id is often EOS."""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.ragged import ragged
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.postprocess.exchange.tables import lists_of


def padded(rows: pa.Table, length: int, pad_id: int, task: Task) -> pa.Table:
    """On the right, but a prompt on the left, where generation needs it.

    >>> pair = pa.table({"prompt_input_ids": [[7]], "chosen_labels": [[7, 8]]})
    >>> padded(pair, 3, 0, Task.PREFERENCE).to_pylist()
    [{'prompt_input_ids': [0, 0, 7], 'chosen_labels': [7, 8, -100]}]
    """
    fillers = {"input_ids": pad_id, "labels": IGNORED, "attention_mask": 0, "token_type_ids": 0}
    for index, field in enumerate(rows.schema):
        kind = field.name.removeprefix("prompt_").removeprefix("chosen_").removeprefix("rejected_")
        if kind in fillers and pa.types.is_list(field.type):
            on_left = task is Task.PROMPT or field.name.startswith("prompt_")
            column = _padded_column(rows[index], length, fillers[kind], on_left)
            rows = rows.set_column(index, field.name, column)
    return rows


def _padded_column(column: pa.ChunkedArray, length: int, filler: int, on_left: bool) -> pa.Array:
    rows = ragged(column)
    is_real = np.arange(length) < rows.lengths[:, None]
    grid = np.full(is_real.shape, filler, rows.values.dtype)
    grid[is_real[:, ::-1] if on_left else is_real] = rows.values
    return lists_of(grid.ravel(), np.arange(len(rows) + 1) * length)
