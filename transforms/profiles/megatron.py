"""Megatron-Bridge's packed Parquet.

Our labels say whether a token is predicted, and its mask whether the next one is:

    input_ids         5     6     7     2     8     9     2
    labels         -100  -100     7     2  -100     9     2
    loss_mask         0     1     1     0     1     1     0
    seq_start_id      0                       4

Its collator takes one token off each sequence to shift the labels, and it is the rest that must be
a multiple of `--pad-to-multiple`. Padded rows keep `seq_lengths`, which it does not read.
"""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.ragged import (
    Ints,
    Ragged,
    filtered,
    full_mask,
    offsets_of,
    positions_in,
    ragged,
)
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.profiles.profile import (
    Padding,
    ProfileRequest,
    ProfileSpec,
    replace_columns,
    scattered,
)
from tokenloom.transforms.writers import Format


def _problem(request: ProfileRequest) -> str | None:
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


def padded_lengths(lengths: Ints, multiple: int) -> Ints:
    """The stored length of each sequence: a multiple, and the token that the shift takes off.

    >>> padded_lengths(np.array([2, 5, 6]), multiple=4).tolist()
    [5, 5, 9]
    """
    return lengths + (1 - lengths) % multiple


def _apply(rows: pa.Table, task: Task, padding: Padding) -> pa.Table:
    ids, packs = ragged(rows["input_ids"]).values, ragged(rows["seq_lengths"])
    trained = (ragged(rows["labels"]).values != IGNORED) & (positions_in(packs.values) > 0)
    mask = np.roll(trained, -1).astype(np.int8)
    lengths = padded_lengths(packs.values, padding.multiple)
    old = ["input_ids", "attention_mask", "labels"]
    if padding.multiple > 1:
        real = positions_in(lengths) < np.repeat(packs.values, lengths)
        ids, mask = scattered(ids, real, padding.id), scattered(mask, real, 0)
    else:
        old.append("seq_lengths")
    bounds = offsets_of(lengths)
    offsets = bounds[packs.offsets]
    starts = bounds[:-1] - np.repeat(offsets[:-1], packs.lengths)
    new = {
        "input_ids": Ragged(ids, offsets).to_arrow(),
        "loss_mask": Ragged(mask, offsets).to_arrow(),
        "seq_start_id": packs.like(starts.astype(np.int32)).to_arrow(),
    }
    return replace_columns(rows, old, new)


def _undo(rows: pa.Table, task: Task) -> pa.Table:
    ids, packs = ragged(rows["input_ids"]), ragged(rows["seq_start_id"])
    trained = np.roll(ragged(rows["loss_mask"]).values, 1)
    labels = ids.like(np.where(trained, ids.values, IGNORED))
    starts = packs.values + np.repeat(ids.starts, packs.lengths)
    lengths = np.diff(starts, append=len(ids.values)).astype(np.int32)
    old = ["input_ids", "loss_mask", "seq_start_id"]
    if "seq_lengths" in rows.column_names:
        stored, lengths = lengths, ragged(rows["seq_lengths"]).values
        real = positions_in(stored) < np.repeat(lengths, stored)
        ids, labels = filtered(ids, real), filtered(labels, real)
        old.append("seq_lengths")
    new = {
        "input_ids": ids.to_arrow(),
        "attention_mask": full_mask(ids),
        "labels": labels.to_arrow(),
        "seq_lengths": packs.like(lengths).to_arrow(),
    }
    return replace_columns(rows, old, new)


SPEC = ProfileSpec(
    tasks=(Task.SFT, Task.TEXT),
    problem=_problem,
    apply=_apply,
    undo=_undo,
    recognises={"loss_mask", "seq_start_id"}.issubset,
)
