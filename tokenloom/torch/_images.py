"""Adds to a batch what the model's processor makes of its images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tokenloom.pipeline.output.folder import TOKENIZER, Output
from tokenloom.torch._padding import RowList, gather
from tokenloom.torch._ranks import ALONE, process_ranks
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import IMAGES, LOSS_WEIGHTS, SEQ_LENGTHS, Per, task_columns
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.ragged import Array
from tokenloom.transforms.images.checks import upright
from tokenloom.transforms.images.families.qwen_vl import QwenVL
from tokenloom.transforms.images.real_processor import TYPE_IDS, RealProcessor


class ImageInputs:
    """The processor in an output's tokenizer/. Pixels are computed here, in a loader's workers."""

    def __init__(self, output: Output) -> None:
        from PIL import Image

        assert output.manifest.tokenizer.processor
        self._staged = staged = output.manifest.tokenizer.processor
        paths = (path.partition("/") for path in output.manifest.files)
        files = [name for folder, _, name in paths if folder == TOKENIZER]
        self._real = RealProcessor.load(
            output.url(TOKENIZER), files, output.storage, staged.arguments
        )
        # Flat, since most processors then give it few tokens.
        self.blank = Image.new("RGB", (256, 32), "white")
        given = self._real([staged.placeholder], [[self.blank]])
        self.blank_ids = given["input_ids"][0].numpy()
        # For each column of token types that the processor gives, the ids that are an image's.
        self._typed = {
            name: self.blank_ids[given[name][0].numpy() == 1] for name in TYPE_IDS if name in given
        }

    @classmethod
    def of_output(cls, output: Output) -> "ImageInputs | None":
        """The image inputs of an output, or None if it has no images and so needs no processor."""
        return (
            cls(output) if output.manifest.tokenizer.processor and output.stats().images else None
        )

    def with_an_image(self, rows: RowList, task: Task) -> RowList:
        """Where ranks train together, a batch without an image gets a blank one, at the end of its
        first row and with no loss. Otherwise they would wait for ever for its vision encoder."""
        if process_ranks() == ALONE or task is Task.PROMPT or any(map(_images_of, rows)):
            return rows
        row, ids = dict(rows[0]), self.blank_ids
        for column in (*task_columns(task), LOSS_WEIGHTS):
            if column.per is Per.TOKEN and not column.pads_left and column.name in row:
                (values,) = gather([row], column.name)
                filler = 1 if column.name.endswith("attention_mask") else column.padding
                added = ids if filler is None else np.full(len(ids), filler)
                row[column.name] = np.append(values, added.astype(values.dtype))
        if SEQ_LENGTHS.name in row:
            row[SEQ_LENGTHS.name] = np.append(gather([row], SEQ_LENGTHS.name)[0], len(ids))
        return [row | {IMAGES.name: [self.blank]}, *rows[1:]]

    def of(self, rows: RowList, batch: Mapping[str, Any]) -> dict[str, Any]:
        """What to add to `batch`, which holds the rows' padded ids, or to change in it."""
        pictures = [list(map(_picture, _images_of(row))) for row in rows]
        added: dict[str, Any] = {}
        if any(pictures):
            if "cu_seq_lens_q" in batch and not self._staged.packs:
                raise UsageError(self._staged.packing_refusal)
            given = self._real([self._staged.placeholder * len(it) for it in pictures], pictures)
            self._check(given["input_ids"], batch.get("input_ids", batch.get("chosen_input_ids")))
            per_token = ("input_ids", "attention_mask", *TYPE_IDS)
            added = {name: value for name, value in given.items() if name not in per_token}
        for part in (
            name.removesuffix("input_ids") for name in batch if name.endswith("input_ids")
        ):
            ids = batch[f"{part}input_ids"]
            for name, of_images in self._typed.items():
                added[part + name] = np.isin(ids, of_images).astype(np.int64)
            if f"{part}position_ids" in batch and self._staged.name in QwenVL.processors:
                cell = self._real.processor.image_processor.merge_size
                grids = (added.get("image_grid_thw", torch.zeros(0, 3))[:, 1:] // cell).tolist()
                added[f"{part}position_ids"] = grid_positions(
                    batch[f"{part}position_ids"], ids == self._staged.token_id, grids
                )
        return added

    def _check(self, given: torch.Tensor, ids: Array) -> None:
        theirs, ours = (int((it == self._staged.token_id).sum()) for it in (given, ids))
        if theirs != ours:
            raise UsageError(
                f"The rows have {ours} image tokens, and the processor makes {theirs} of their "
                "images. Change neither ids nor images, and if transformers has changed since the "
                "output was made, make it again."
            )


def grid_positions(positions: Array, is_image: Array, grids: list[list[int]]) -> Array:
    """Qwen-VL's four rows of positions: those of the text, and then of time, height and width.

    An image of 2 by 2 cells takes up two positions, and the text goes on after them:

    >>> grid_positions(np.arange(6)[None], np.array([[0, 1, 1, 1, 1, 0]]), [[2, 2]])[1:, 0].tolist()
    [[0, 1, 1, 1, 1, 3], [0, 1, 1, 2, 2, 3], [0, 1, 2, 1, 2, 3]]
    """
    result = np.tile(positions.ravel(), (4, 1))
    example_starts = np.append(np.flatnonzero(result[0] == 0), positions.size)
    tokens, seen = np.flatnonzero(is_image), 0
    for height, width in grids:
        start, count = tokens[seen], height * width
        result[1:, start : start + count] = result[1, start] + np.indices(
            (1, height, width)
        ).reshape(3, -1)
        end = example_starts[np.searchsorted(example_starts, start, "right")]
        result[1:, start + count : end] -= count - max(height, width)
        seen += count
    return result.reshape(4, *positions.shape)


def has_image_files(row: Mapping[str, Any]) -> bool:
    """Whether a row's `images` are pictures, and not a carried field of that name."""
    items = row[IMAGES.name] if isinstance(row[IMAGES.name], list) else ()
    return any(isinstance(item, Mapping) or hasattr(item, "getexif") for item in items)


def _images_of(row: Mapping[str, Any]) -> list[Any]:
    return list(row[IMAGES.name])


def _picture(image: Any) -> Any:
    """An upright RGB picture, from a stored file or from one that `datasets` has opened."""
    return upright(image["bytes"]) if isinstance(image, Mapping) else image.convert("RGB")
