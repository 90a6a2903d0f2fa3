"""Single rows out of Arrow tables, by slicing NumPy views of their buffers."""

from bisect import bisect_right
from collections import UserDict
from collections.abc import Callable, Iterable, MutableMapping
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tokenloom.transforms.core.columns import IMAGES, LOSS_WEIGHTS

Row = MutableMapping[str, Any]


class PackedRow(UserDict[str, Any]):
    """A packed row, or one with images. Not a dict, since `Trainer` strips from dicts what the
    model does not name: `seq_lengths`, and `images` in rows that are not packed.

    Its lists stay views of the shard until they are asked for, so a collator copies them only once.
    """

    def __getitem__(self, name: str) -> Any:
        value = self.data[name] = _as_tensor(self.data[name])
        return value


class Rows:
    def __init__(self, tables: Iterable[pa.Table]) -> None:
        batches = [batch for table in tables for batch in table.to_batches() if len(batch)]
        self._starts = [0, *accumulate(map(len, batches))]
        self._columns = [
            {name: _reader(batch[name]) for name in batch.column_names} for batch in batches
        ]

    def __getitem__(self, index: int) -> Row:
        batch = bisect_right(self._starts, index) - 1
        index -= self._starts[batch]
        columns = self._columns[batch]
        if "seq_lengths" not in columns and IMAGES.name not in columns:
            return {name: _as_tensor(read(index)) for name, read in columns.items()}
        row = PackedRow()
        row.data = {name: read(index) for name, read in columns.items()}
        return row


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.astype(np.float32 if value.dtype.kind == "f" else np.int64))


def _reader(column: pa.Array) -> Callable[[int], Any]:
    holds_tokens = (
        pa.types.is_list(column.type)
        and (pa.types.is_integer(column.type.value_type) or column.type == LOSS_WEIGHTS.type)
        and not (column.null_count or column.values.null_count)
    )
    if not holds_tokens:
        return lambda index: column[index].as_py()
    values, offsets = column.values.to_numpy(), memoryview(column.offsets.to_numpy())
    return lambda index: values[offsets[index] : offsets[index + 1]]
