"""Idefics3 and SmolVLM: tiles with their row and column, and then the whole image as one tile."""

import math
from typing import Any, Self

from tokenloom.transforms.images.families.family import Family

_FRAME, _WHOLE = "<fake_token_around_image>", "<global-img>"
_LONGEST_EDGE = 4096


class Idefics3(Family, frozen=True):
    processors = ("Idefics3Processor", "SmolVLMProcessor")

    tokens_in_a_tile: int
    # The longer side is scaled to this. None leaves it.
    edge: int | None
    # None where the image is not split.
    tile: int | None

    @classmethod
    def of(cls, processor: Any) -> Self:
        images = processor.image_processor
        edge = images.size["longest_edge"] if images.do_resize else None
        tile = images.max_image_size["longest_edge"] if images.do_image_splitting else None
        return cls(processor.image_token, processor.image_seq_len, edge, tile)

    def text(self, width: int, height: int) -> str:
        run = self.token * self.tokens_in_a_tile
        whole = f"{_FRAME}{_WHOLE}{run}{_FRAME}"
        columns, rows = self._grid(width, height)
        if columns * rows == 1:
            return whole
        lines = (
            "".join(f"{_FRAME}<row_{row + 1}_col_{column + 1}>{run}" for column in range(columns))
            for row in range(rows)
        )
        return "\n".join([*lines, "", whole])

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        if not self.tile:
            return 1, 1
        if self.edge:
            width, height = _scaled(width, height, self.edge, even=True)
            if self.edge > _LONGEST_EDGE:
                width, height = _scaled(width, height, _LONGEST_EDGE)
        width, height = _scaled(
            width, height, math.ceil(max(width, height) / self.tile) * self.tile
        )
        return math.ceil(width / self.tile), math.ceil(height / self.tile)


def _scaled(width: int, height: int, longer: int, even: bool = False) -> tuple[int, int]:
    ratio = width / height
    shorter = int(longer / ratio if width >= height else longer * ratio)
    shorter = max(shorter + (even and shorter % 2), 1)
    return (longer, shorter) if width >= height else (shorter, longer)
