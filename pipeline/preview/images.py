"""Finds the images among a row's tokens, so that each can be shown as one item."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from tokenloom.pipeline.preview.rows import SIDES, RowImage, RowPart
from tokenloom.transforms.images.checks import header_size
from tokenloom.transforms.images.staged import StagedProcessor


def with_images(
    parts: list[RowPart], row: dict[str, Any], processor: StagedProcessor | None
) -> list[RowPart]:
    """The parts with their `images`. `row` has the files of all whose tokens are in them."""
    if processor is None or not (files := row.get("images")):
        return parts
    placed = []
    for part in parts:
        images = tuple(_images_in(part.ids, files, processor))
        placed.append(replace(part, images=images))
        # Both sides of a pair go on from the prompt.
        files = files if part.name in SIDES else files[len(images) :]
    return placed


def _images_in(
    ids: list[int], files: Sequence[dict[str, Any]], processor: StagedProcessor
) -> Iterator[RowImage]:
    frame = set(processor.frame_ids)
    positions = [at for at, id in enumerate(ids) if id == processor.token_id]
    sizes = [header_size(file["bytes"]) for file in files] if positions else []
    counts = _runs(ids, processor)
    if processor.family:
        counts = [processor.token_count(*size) for size in sizes]
    spans, seen = [], 0
    for count in counts[: len(sizes)]:
        if seen + count <= len(positions):
            spans.append([positions[seen], positions[seen + count - 1] + 1])
        seen += count
    # Where two images touch, each opens with as many tokens of its frame as the first one does.
    opening = 0
    while spans and opening < spans[0][0] and ids[spans[0][0] - opening - 1] in frame:
        opening += 1
    starts = [start - opening for start, _ in spans]
    for start, (_, stop), limit, file, size in zip(
        starts, spans, [*starts[1:], len(ids)], files, sizes, strict=False
    ):
        while stop < limit and ids[stop] in frame:
            stop += 1
        yield RowImage(start, stop, *size, file["path"], file["bytes"])


def _runs(ids: list[int], processor: StagedProcessor) -> list[int]:
    """The number of tokens of each image.

    Without a rule, each unbroken stretch of image and frame tokens is taken for one image.
    """
    of_images = {processor.token_id, *processor.frame_ids}
    stretches = (list(run) for is_image, run in groupby(ids, of_images.__contains__) if is_image)
    return [count for it in stretches if (count := it.count(processor.token_id))]
