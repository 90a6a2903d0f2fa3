"""What LLaMA-Factory saves under `tokenized_path`, and its collators read."""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.ragged import (
    Ragged,
    full_mask,
    offsets_of,
    positions_in,
    prefixes,
    prompt_lengths,
    ragged,
    side_by_side,
    suffixes,
)
from tokenloom.transforms.profiles.profile import ProfileRequest, ProfileSpec, exchange
from tokenloom.transforms.writers import Format

_MEDIA = ("images", "videos", "audios")
_MISMATCHED = ("kl_input_ids", "kl_attention_mask", "kl_labels")


def _objection(request: ProfileRequest) -> str | None:
    if request.format is not Format.ARROW:
        return "LLaMA-Factory opens tokenized rows only with load_from_disk. Add --format arrow."
    if request.packed and not request.padded:
        return "LLaMA-Factory cannot pad the positions of packed rows. Add --pad-to-max-length."
    if request.padded and request.task is Task.KTO:
        return "KTO's mismatched rows are made from unpadded ones. Leave --pad-to-max-length out."
    if request.extra_columns and request.task in (Task.SFT, Task.TEXT):
        return (
            "LLaMA-Factory hands every column to the model. "
            "Leave --provenance, --carry and --compat out."
        )
    return None


def _apply(rows: pa.Table, task: Task) -> pa.Table:
    if task is Task.KTO:
        rows = exchange(rows, [], _mismatched(rows)).rename_columns({"label": "kto_tags"})
    if "seq_lengths" in rows.column_names:
        rows = exchange(rows, ["attention_mask", "seq_lengths"], _numbered_examples(rows))
    return exchange(rows, [], dict.fromkeys(_MEDIA, pa.nulls(len(rows))))


def _undo(rows: pa.Table, task: Task) -> pa.Table:
    rows = rows.drop_columns(list(_MEDIA))
    if task is Task.KTO:
        return rows.drop_columns(list(_MISMATCHED)).rename_columns({"kto_tags": "label"})
    if "position_ids" in rows.column_names:
        return _with_seq_lengths(rows)
    return rows


def _mismatched(rows: pa.Table) -> dict[str, pa.Array]:
    """For KTO's KL term: each prompt with the answer of the row before, cut to the longest row."""
    ids, labels = ragged(rows["input_ids"]), ragged(rows["labels"])
    prompts, before = prompt_lengths(labels), np.roll(np.arange(len(rows)), 1)
    longest = ids.lengths.max(initial=0)
    ids, labels = (
        prefixes(
            side_by_side(prefixes(part, prompts), suffixes(part, prompts).take(before)), longest
        )
        for part in (ids, labels)
    )
    return dict(zip(_MISMATCHED, (ids.to_arrow(), full_mask(ids), labels.to_arrow()), strict=True))


def _numbered_examples(rows: pa.Table) -> dict[str, pa.Array]:
    """Its `neat_packing`: the mask counts a row's examples, as in 1 1 1 2 2 0."""
    mask, packs = ragged(rows["attention_mask"]), ragged(rows["seq_lengths"])
    real = mask.values != 0
    numbers, positions = np.zeros((2, len(real)), np.int32)
    numbers[real] = np.repeat(positions_in(packs.lengths) + 1, packs.values)
    positions[real] = positions_in(packs.values)
    return {
        "attention_mask": mask.like(numbers).to_arrow(),
        "position_ids": mask.like(positions).to_arrow(),
    }


def _with_seq_lengths(rows: pa.Table) -> pa.Table:
    numbers, positions = ragged(rows["attention_mask"]), ragged(rows["position_ids"])
    real = numbers.values != 0
    starts = np.flatnonzero(positions.values[real] == 0)
    lengths = np.diff(starts, append=real.sum()).astype(np.int32)
    examples = np.maximum.reduceat(numbers.values, numbers.starts)
    new = {
        "input_ids": rows["input_ids"],
        "attention_mask": numbers.like(real.astype(np.int8)).to_arrow(),
        "labels": rows["labels"],
        "seq_lengths": Ragged(lengths, offsets_of(examples)).to_arrow(),
    }
    return exchange(rows, ["input_ids", "attention_mask", "labels", "position_ids"], new)


SHAPE = ProfileSpec(
    tasks=(Task.SFT, Task.TEXT, Task.PREFERENCE, Task.KTO),
    objection=_objection,
    apply=_apply,
    undo=_undo,
    marks=(set(_MEDIA),),
)
