"""Qwen2-VL, Qwen2.5-VL and Qwen3-VL: a token for each cell of a grid of limited area."""

import math
from typing import Any, Self

from tokenloom.transforms.images.families.family import Family

_MOST_RATIO = 200


class QwenVL(Family, frozen=True):
    processors = ("Qwen2VLProcessor", "Qwen2_5_VLProcessor", "Qwen3VLProcessor")

    # The side of a cell, in pixels.
    cell: int
    min_pixels: int
    max_pixels: int

    @classmethod
    def of(cls, processor: Any) -> Self:
        images = processor.image_processor
        area = images.size["shortest_edge"], images.size["longest_edge"]
        return cls(processor.image_token, images.patch_size * images.merge_size, *area)

    def text(self, width: int, height: int) -> str:
        if max(width, height) / min(width, height) > _MOST_RATIO:
            raise ValueError(f"one side is over {_MOST_RATIO} times the other")
        cells = [round(side / self.cell) for side in (width, height)]
        area = math.prod(cells) * self.cell**2
        if area > self.max_pixels:
            excess = math.sqrt(width * height / self.max_pixels)
            cells = [max(math.floor(side / excess / self.cell), 1) for side in (width, height)]
        elif area < self.min_pixels:
            growth = math.sqrt(self.min_pixels / (width * height))
            cells = [math.ceil(side * growth / self.cell) for side in (width, height)]
        return self.token * math.prod(cells)
