"""Pads lists of unequal length into a rectangle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tokenloom.transforms.core.columns import LABELS, LOSS_WEIGHTS, Column
from tokenloom.transforms.core.ragged import Array
from tokenloom.transforms.core.rules import IGNORED

RowList = Sequence[Mapping[str, Any]]


def gather(rows: RowList, column: str) -> list[Array]:
    """One column as NumPy arrays, from tensors, arrays or lists."""
    values = (row[column] for row in rows)
    return [v.numpy() if isinstance(v, torch.Tensor) else np.asarray(v) for v in values]


def with_weights_alike(rows: RowList) -> RowList:
    """Gives every row `loss_weights` if some have them, as when two outputs are concatenated."""
    name = LOSS_WEIGHTS.name
    if all(name not in row for row in rows):
        return rows

    def filled(row: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**row, name: (gather([row], LABELS.name)[0] != IGNORED).astype(np.float32)}

    return [filled(row) if name not in row or row[name] is None else row for row in rows]


@dataclass(frozen=True)
class ColumnLayout:
    """Where each row's real tokens go in a batch. Padding that a row was stored with is dropped."""

    width: int
    spans: list[slice]
    # By row, for those that were stored with padding: which of its values are real.
    real: dict[int, Array]

    @classmethod
    def of(
        cls, rows: RowList, name: str, masks: list[Array], left: bool, multiple: int
    ) -> "ColumnLayout":
        lengths = [len(row[name]) for row in rows]
        width = -(-max(lengths) // multiple) * multiple
        real = {}
        for row, mask in enumerate(masks):
            lengths[row] = int(np.count_nonzero(mask))
            if lengths[row] < len(mask):
                real[row] = mask != 0
        spans = [slice(width - length, width) if left else slice(0, length) for length in lengths]
        return cls(width, spans, real)

    def place(self, rows: RowList, column: Column, pad_id: int) -> Array:
        """A column of tokens as a rectangle: of float32 for weights, and else of int64."""
        dtype = np.float32 if pa.types.is_floating(column.type.value_type) else np.int64
        padded = np.full((len(self.spans), self.width), column.filler(pad_id), dtype)
        # One copy for each row is several times faster than one masked copy for all.
        lists = gather(rows, column.name)
        for row, (span, values) in enumerate(zip(self.spans, lists, strict=True)):
            padded[row, span] = values[self.real[row]] if row in self.real else values
        return padded

    def mask(self) -> Array:
        mask = np.zeros((len(self.spans), self.width), np.int64)
        for row, span in enumerate(self.spans):
            mask[row, span] = 1
        return mask

    def positions(self) -> Array:
        starts = np.array([span.start for span in self.spans])
        positions: Array = np.maximum(np.arange(self.width) - starts[:, None], 0)
        return positions
