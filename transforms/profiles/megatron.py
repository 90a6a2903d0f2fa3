"""Megatron-Bridge's packed Parquet.

Our labels say whether a token is predicted, and its mask whether the next one is:

    input_ids         5     6     7     2     8     9     2
    labels         -100  -100     7     2  -100     9     2
    loss_mask         0     1     1     0     1     1     0
    seq_start_id      0                       4
"""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.ragged import full_mask, offsets_of, positions_in, ragged
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.profiles.profile import ProfileRequest, ProfileSpec, exchange
from tokenloom.transforms.writers import Format


def _objection(request: ProfileRequest) -> str | None:
    if not request.packed:
        return "Megatron-Bridge reads tokenized rows only when they are packed. Add --pack."
    if request.format is not Format.PARQUET:
        return "Megatron-Bridge reads Parquet. Leave --format out."
    if request.padded:
        return (
            "Megatron-Bridge pads for itself, and would take padding for text. "
            "Leave --pad-to-max-length out."
        )
    return None


def _apply(rows: pa.Table, task: Task) -> pa.Table:
    labels, packs = ragged(rows["labels"]), ragged(rows["seq_lengths"])
    trained = (labels.values != IGNORED) & (positions_in(packs.values) > 0)
    starts = offsets_of(packs.values)[:-1] - np.repeat(labels.starts, packs.lengths)
    new = {
        "input_ids": rows["input_ids"],
        "loss_mask": labels.like(np.roll(trained, -1).astype(np.int8)).to_arrow(),
        "seq_start_id": packs.like(starts.astype(np.int32)).to_arrow(),
    }
    return exchange(rows, ["input_ids", "attention_mask", "labels", "seq_lengths"], new)


def _undo(rows: pa.Table, task: Task) -> pa.Table:
    ids, packs = ragged(rows["input_ids"]), ragged(rows["seq_start_id"])
    trained = np.roll(ragged(rows["loss_mask"]).values, 1)
    starts = packs.values + np.repeat(ids.starts, packs.lengths)
    lengths = np.diff(starts, append=len(ids.values)).astype(np.int32)
    new = {
        "input_ids": rows["input_ids"],
        "attention_mask": full_mask(ids),
        "labels": ids.like(np.where(trained, ids.values, IGNORED)).to_arrow(),
        "seq_lengths": packs.like(lengths).to_arrow(),
    }
    return exchange(rows, ["input_ids", "loss_mask", "seq_start_id"], new)


SHAPE = ProfileSpec(
    tasks=(Task.SFT, Task.TEXT),
    objection=_objection,
    apply=_apply,
    undo=_undo,
    marks=({"loss_mask", "seq_start_id"},),
)
