"""Pixtral and Mistral 3: a token for each cell, row by row, with a break after each row."""

import math
from typing import Any, Self

from tokenloom.transforms.images.families.family import Family


class Pixtral(Family, frozen=True):
    processors = ("PixtralProcessor",)

    row_break: str
    closing: str
    # The side of a cell, and the most that a side of the image keeps, in pixels.
    cell: int
    edge: int

    @classmethod
    def of(cls, processor: Any) -> Self:
        frame = processor.image_break_token, processor.image_end_token
        cell = processor.patch_size * processor.spatial_merge_size
        edge = processor.image_processor.size["longest_edge"]
        return cls(processor.image_token, *frame, cell, edge)

    def text(self, width: int, height: int) -> str:
        excess = max(width / self.edge, height / self.edge, 1)
        columns, rows = (math.ceil(math.floor(it / excess) / self.cell) for it in (width, height))
        if not columns * rows:
            raise ValueError("scaled down, its shorter side has no pixel left")
        return self.row_break.join([self.token * columns] * rows) + self.closing
