"""InternVL: a run for each tile of the grid nearest in shape, and one for a thumbnail."""

import functools
import math
from typing import Any, Self

from tokenloom.transforms.images.families.family import Family


class InternVL(Family, frozen=True):
    processors = ("InternVLProcessor",)

    opening: str
    closing: str
    tokens_in_a_tile: int
    tile_area: int
    min_tiles: int
    max_tiles: int

    @classmethod
    def of(cls, processor: Any) -> Self:
        images = processor.image_processor
        frame = processor.start_image_token, processor.end_image_token
        area = images.size["width"] * images.size["height"]
        tiles = images.min_patches, images.max_patches
        return cls(processor.image_token, *frame, processor.image_seq_length, area, *tiles)

    def text(self, width: int, height: int) -> str:
        tiles, nearest = 1, math.inf
        for count, ratio in _grids(self.min_tiles, self.max_tiles):
            distance = abs(width / height - ratio)
            # Of two grids of one shape, the larger wins if the image fills half of it.
            fills_half = width * height > self.tile_area * count / 2
            if distance < nearest or (distance == nearest and fills_half):
                tiles, nearest = count, distance
        run = self.token * self.tokens_in_a_tile * (tiles + (tiles > 1))
        return f"{self.opening}{run}{self.closing}"


@functools.cache
def _grids(least: int, most: int) -> list[tuple[int, float]]:
    """The number of tiles and the shape of each grid, smallest first."""
    sides = range(1, most + 1)
    grids = ((columns * rows, columns / rows) for columns in sides for rows in sides)
    return sorted(grid for grid in grids if least <= grid[0] <= most)
