"""Pads lists of unequal length into a rectangle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tokenloom.transforms.core.ragged import Array

RowList = Sequence[Mapping[str, Any]]


def gather(rows: RowList, column: str) -> list[Array]:
    """One column as NumPy arrays, from tensors, arrays or lists."""
    values = (row[column] for row in rows)
    return [v.numpy() if isinstance(v, torch.Tensor) else np.asarray(v) for v in values]


@dataclass(frozen=True)
class ColumnLayout:
    """Where each row's real tokens go in a batch. Padding that a row was stored with is dropped."""

    width: int
    spans: list[slice]
    # By row, for those that were stored with padding: which of its values are real.
    real: dict[int, Array]

    @classmethod
    def of(cls, ids: list[Array], masks: list[Array], left: bool, multiple: int) -> "ColumnLayout":
        lengths = [len(row) for row in ids]
        width = -(-max(lengths) // multiple) * multiple
        real = {}
        for row, mask in enumerate(masks):
            lengths[row] = int(np.count_nonzero(mask))
            if lengths[row] < len(mask):
                real[row] = mask != 0
        spans = [slice(width - length, width) if left else slice(0, length) for length in lengths]
        return cls(width, spans, real)

    def place(self, column: list[Array], padding: int) -> Array:
        # One copy for each row is several times faster than one masked copy for all.
        padded = self.filled(padding)
        for row, (span, values) in enumerate(zip(self.spans, column, strict=True)):
            padded[row, span] = values[self.real[row]] if row in self.real else values
        return padded

    def filled(self, value: int) -> Array:
        return np.full((len(self.spans), self.width), value, np.int64)

    def mask(self) -> Array:
        mask = self.filled(0)
        for row, span in enumerate(self.spans):
            mask[row, span] = 1
        return mask

    def positions(self) -> Array:
        starts = np.array([span.start for span in self.spans])
        positions: Array = np.maximum(np.arange(self.width) - starts[:, None], 0)
        return positions
