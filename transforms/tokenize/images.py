"""Images in encoded rows: expanding their placeholders, and finding their tokens afterwards."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.columns import IMAGES
from tokenloom.transforms.core.media import Image
from tokenloom.transforms.core.ragged import Array, Flags, Ragged, ints, offsets_of
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.encoders.encoder import Encoded, EncodeError, Span
from tokenloom.transforms.encoders.literal import any_of
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.images.staged import StagedProcessor
from tokenloom.transforms.storage import redact

NO_ROOM = (
    "No image is cut, and its images leave the answer no room. Raise --max-length, or give them "
    "fewer tokens with --processor-argument, such as max_pixels or do_image_splitting=false."
)


def image_strings_in(text: str, processor: StagedProcessor | None) -> list[Span]:
    """Where a text spells an image's token.

    In a row without images these must stay text, or the model would look for an image.
    """
    strings = (processor.placeholder, processor.token) if processor else ()
    return [found.span() for found in any_of(strings).finditer(text)] if strings else []


def placeholders_in(text: str, literal: Sequence[Span], processor: StagedProcessor) -> list[Span]:
    """Those that the template wrote, as against those that the record's own text holds."""
    spans = (it.span() for it in re.finditer(re.escape(processor.placeholder), text))
    escaped = set(literal)
    return [span for span in spans if span not in escaped]


def check_placeholders(found: int, images: int) -> None:
    if found < images:
        raise Rejected(
            Reason.TEMPLATE_DROPS_CONTENT,
            "The chat template leaves out an image. Move it to a user turn, or give a template "
            "that shows it with --chat-template.",
        )
    if found > images:
        raise Rejected(
            Reason.IMAGE_COUNT,
            f"The row has {found} of the model's placeholders for {images} images. Remove those "
            "in its text, or leave out --special-tokens parse.",
        )


def encode_with_images(
    codec: TextEncoder,
    texts: Sequence[str],
    boundaries: Sequence[Sequence[int]],
    literal: Sequence[Sequence[Span]],
    images: Sequence[Sequence[Image]],
) -> Encoded:
    """`TextEncoder.encode` for texts that have a placeholder for each of their `images`."""
    texts, boundaries, literal = list(texts), list(boundaries), list(literal)
    processor = codec.staged.processor
    assert processor
    runs: list[int] = []
    for row, own in enumerate(images):
        if own:
            texts[row], boundaries[row], literal[row] = _expanded(
                texts[row], boundaries[row], literal[row], own, processor
            )
            runs += (length for image in own for length in image.expansion.runs)
    encoded = codec.encode(texts, boundaries, literal)
    if not runs:
        return encoded
    ids = encoded.ids
    is_run = ids.values == processor.token_id
    if ids.count(is_run).tolist() != [sum(len(it.expansion.runs) for it in row) for row in images]:
        raise EncodeError(f"it holds {processor.token} where no image is")
    copies = np.ones(len(ids.values), np.int64)
    copies[is_run] = runs
    moved = offsets_of(copies)

    def later(counts: Ragged) -> Ragged:
        starts = np.repeat(ids.starts, counts.lengths)
        return counts.like(moved[starts + counts.values] - moved[starts])

    repeated = Ragged(np.repeat(ids.values, copies), moved[ids.offsets])
    return Encoded(repeated, later(encoded.ended), later(encoded.begun))


def _expanded(
    text: str,
    boundaries: Sequence[int],
    literal: Sequence[Span],
    images: Sequence[Image],
    processor: StagedProcessor,
) -> tuple[str, list[int], list[Span]]:
    spans = placeholders_in(text, literal, processor)
    ends = [end for _, end in spans]
    pieces = [
        text[before:start] + image.expansion.text
        for before, (start, _), image in zip([0, *ends], spans, images, strict=False)
    ]
    growth = [0, *accumulate(len(it.expansion.text) - len(processor.placeholder) for it in images)]

    def moved(offset: int) -> int:
        return offset + growth[bisect_right(ends, offset)]

    whole = "".join(pieces) + text[ends[-1] :]
    return (
        whole,
        list(map(moved, boundaries)),
        [(moved(start), moved(end)) for start, end in literal],
    )


def of_each_row(images: Sequence[Sequence[Image]]) -> Array:
    """The images of each row, as an array that can be indexed with rows."""
    return np.fromiter(images, object, len(images))


def image_tokens(ids: Ragged, images: Array, processor: StagedProcessor) -> Flags:
    """A flag for each id: whether it is an image's, the frame around the image included."""
    flags = np.isin(ids.values, [processor.token_id, *processor.frame_ids])
    for row, own in enumerate(images):
        for _, first, last in _places(ids[row], own, processor):
            flags[ids.starts[row] + first : ids.starts[row] + last] = True
    return flags


def kept_images(ids: Ragged, images: Array, processor: StagedProcessor) -> list[list[Image]]:
    """Those that each row still has after it was cut from the right."""
    return [[it[0] for it in _places(ids[row], own, processor)] for row, own in enumerate(images)]


def _places(
    ids: Array, images: Sequence[Image], processor: StagedProcessor
) -> Iterator[tuple[Image, int, int]]:
    """Each image that the ids hold, with the positions of its first and its last image token."""
    positions, seen = np.flatnonzero(ids == processor.token_id) if images else (), 0
    for image in images:
        if (count := sum(image.expansion.runs)) + seen <= len(positions):
            yield image, positions[seen], positions[seen + count - 1]
        seen += count


def image_columns(
    sides: Sequence[Ragged], images: Sequence[Sequence[Image]], processor: StagedProcessor
) -> tuple[dict[str, pa.Array], dict[str, Any]]:
    """The column `images`, and the row metadata about it. `sides` are the rows' ids."""
    flags = [image_tokens(ids, of_each_row(images), processor) for ids in sides]
    tokens = np.sum([ids.count(it) for ids, it in zip(sides, flags, strict=True)], 0)
    column, metadata = file_column(images)
    return {IMAGES.name: column}, metadata | {"image_tokens": tokens}


def file_column(images: Sequence[Sequence[Image]]) -> tuple[pa.Array, dict[str, Any]]:
    """The column `images`, and the row metadata about its files."""
    files = [[{"bytes": it.data, "path": redact(it.name) or None} for it in row] for row in images]
    sizes = ints(sum(len(it.data or b"") for it in row) for row in images)
    return pa.array(files, IMAGES.type), {"images": ints(map(len, images)), "image_bytes": sizes}
