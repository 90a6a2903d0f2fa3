"""Ids and a mask, for a training loop that makes its own labels. The mask is not shifted:

input_ids         5     6     7     2
labels         -100  -100     7     2
loss_mask         0     0     1     1
"""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import LOSS_WEIGHTS
from tokenloom.transforms.core.ragged import full_mask, ragged
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.profiles.profile import Padding, ProfileSpec, replace_columns


def _apply(rows: pa.Table, task: Task, padding: Padding) -> pa.Table:
    labels = ragged(rows["labels"])
    new = {
        "input_ids": rows["input_ids"],
        "loss_mask": labels.like((labels.values != IGNORED).astype(np.int8)).to_arrow(),
    }
    # Only the attention mask tells padding from text.
    old = ["input_ids", "labels", *([] if padding.length else ["attention_mask"])]
    return replace_columns(rows, old, new)


def _undo(rows: pa.Table, task: Task) -> pa.Table:
    ids, trained = ragged(rows["input_ids"]), ragged(rows["loss_mask"]).values
    is_padded = "attention_mask" in rows.column_names
    new = {
        "input_ids": rows["input_ids"],
        "attention_mask": rows["attention_mask"] if is_padded else full_mask(ids),
        "labels": ids.like(np.where(trained, ids.values, IGNORED)).to_arrow(),
    }
    old = ["input_ids", "loss_mask", *(["attention_mask"] if is_padded else [])]
    return replace_columns(rows, old, new)


SPEC = ProfileSpec(
    tasks=(Task.SFT, Task.TEXT, Task.KTO),
    problem=lambda request: None,
    apply=_apply,
    undo=_undo,
    recognises=lambda names: {"input_ids", "loss_mask"} <= names and "labels" not in names,
    holds=(LOSS_WEIGHTS,),
)
