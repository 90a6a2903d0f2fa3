"""Checks that each row's images are whole, and are those that its image tokens stand for."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.columns import IMAGES
from tokenloom.transforms.core.ragged import Flags, ints, ragged
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.images.checks import checked_size
from tokenloom.transforms.images.staged import StagedProcessor

DETAILS = {
    "damaged_image": "images holds a file that is damaged, or that the processor refuses.",
    "wrong_image_tokens": "The image tokens in {0} are not those of the row's images.",
    "trained_image": "{0} trains on an image's token.",
}


def image_faults(rows: pa.Table, processor: StagedProcessor) -> Iterator[tuple[Flags, str, str]]:
    """Flags for the rows, with the code of a problem and the column that has it."""
    counts = ints(_token_count(files, processor) for files in rows[IMAGES.name].to_pylist())
    yield counts < 0, "damaged_image", IMAGES.name
    for prefix in ("", "chosen_", "rejected_"):
        if (name := f"{prefix}input_ids") in rows.column_names:
            ids = ragged(rows[name])
            found = ids.count(ids.values == processor.token_id)
            differs = found != counts if processor.family else (found > 0) != (counts > 0)
            yield differs & (counts >= 0), "wrong_image_tokens", name
        if (name := f"{prefix}labels") in rows.column_names:
            labels = ragged(rows[name])
            is_image = np.isin(labels.values, [processor.token_id, *processor.frame_ids])
            yield labels.count(is_image) > 0, "trained_image", name


def _token_count(files: list[dict[str, bytes]], processor: StagedProcessor) -> int:
    """-1 for a damaged file. Without a rule, the number of files."""
    try:
        sizes = [checked_size("", file["bytes"] or b"") for file in files]
        return sum(processor.token_count(*it) for it in sizes) if processor.family else len(sizes)
    except (Rejected, ValueError):
        return -1
