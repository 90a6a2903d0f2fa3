"""The columns that TRL's trainers and collators read.

`chosen_ids` means prompt and answer to `RewardTrainer`, but the answer alone to DPO's collator.
Only the former takes tokenized rows as it is, so its meaning is used. A pair has no `prompt_ids`,
which makes DPO's collator fail where it would otherwise double the prompt.
"""

import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import LOSS_WEIGHTS
from tokenloom.transforms.core.ragged import (
    full_mask,
    prefixes,
    prompt_lengths,
    ragged,
    side_by_side,
    suffixes,
)
from tokenloom.transforms.profiles.profile import (
    Padding,
    ProfileRequest,
    ProfileSpec,
    replace_columns,
)

_SIDES = ("chosen", "rejected")


def _problem(request: ProfileRequest) -> str | None:
    if request.padded:
        return (
            "TRL makes its own attention masks, and would take padding for text. "
            "Leave --pad-to-max-length out."
        )
    return None


def _apply(rows: pa.Table, task: Task, padding: Padding) -> pa.Table:
    if task is Task.PREFERENCE:
        new = {f"{side}_ids": rows[f"{side}_input_ids"] for side in _SIDES}
        new["prompt_length"] = pa.array(ragged(rows["prompt_input_ids"]).lengths, pa.int32())
        parts = ("prompt", *_SIDES)
        old = [f"{part}_{name}" for part in parts for name in ("input_ids", "attention_mask")]
        return replace_columns(rows, old, new)
    if task is Task.KTO:
        ids, prompts = ragged(rows["input_ids"]), prompt_lengths(ragged(rows["labels"]))
        new = {
            "prompt_ids": prefixes(ids, prompts).to_arrow(),
            "completion_ids": suffixes(ids, prompts).to_arrow(),
        }
        return replace_columns(rows, ["input_ids", "attention_mask"], new)
    return rows


def _undo(rows: pa.Table, task: Task) -> pa.Table:
    if task is Task.PREFERENCE:
        prompts = prefixes(ragged(rows["chosen_ids"]), rows["prompt_length"].to_numpy())
        new = {"prompt_input_ids": prompts.to_arrow(), "prompt_attention_mask": full_mask(prompts)}
        old = ["prompt_length"]
        for side in _SIDES:
            new[f"{side}_input_ids"] = rows[f"{side}_ids"]
            new[f"{side}_attention_mask"] = full_mask(ragged(rows[f"{side}_ids"]))
            new[f"{side}_labels"] = rows[f"{side}_labels"]
            old += [f"{side}_ids", f"{side}_labels"]
        return replace_columns(rows, old, new)
    if task is Task.KTO:
        ids = side_by_side(ragged(rows["prompt_ids"]), ragged(rows["completion_ids"]))
        new = {"input_ids": ids.to_arrow(), "attention_mask": full_mask(ids)}
        return replace_columns(rows, ["prompt_ids", "completion_ids"], new)
    return rows


SPEC = ProfileSpec(
    tasks=(Task.SFT, Task.TEXT, Task.PREFERENCE, Task.KTO, Task.PROMPT),
    problem=_problem,
    apply=_apply,
    undo=_undo,
    recognises=lambda names: (
        {"chosen_ids", "chosen_labels", "prompt_length"} <= names
        or {"prompt_ids", "completion_ids", "labels"} <= names
    ),
    holds=(LOSS_WEIGHTS,),
)
