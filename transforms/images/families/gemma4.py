"""Gemma 4: the largest grid of the image's shape within a budget of tokens."""

import math
from typing import Any, Self

from tokenloom.transforms.images.families.family import Family


class Gemma4(Family, frozen=True):
    processors = ("Gemma4Processor",)

    opening: str
    closing: str
    # The side of a cell, in pixels.
    cell: int
    budget: int

    @classmethod
    def of(cls, processor: Any) -> Self:
        images = processor.image_processor
        frame = processor.boi_token, processor.eoi_token
        cell = images.patch_size * images.pooling_kernel_size
        return cls(processor.image_token, *frame, cell, images.max_soft_tokens)

    def text(self, width: int, height: int) -> str:
        scale = math.sqrt(self.budget * self.cell**2 / (width * height))
        count = math.prod(math.floor(scale * side / self.cell) for side in (width, height))
        # A sliver gets one line of cells.
        count = count or min(max(width, height) // min(width, height), self.budget)
        return f"{self.opening}{self.token * count}{self.closing}"
