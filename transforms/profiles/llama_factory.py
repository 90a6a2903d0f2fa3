"""What LLaMA-Factory saves under `tokenized_path`, and its collators read."""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.ragged import (
    Array,
    Ints,
    Ragged,
    full_mask,
    offsets_of,
    one_chunk,
    positions_in,
    prefixes,
    prompt_lengths,
    ragged,
    repeated,
    side_by_side,
    suffixes,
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

_MEDIA = ("images", "videos", "audios")
_MISMATCHED = ("kl_input_ids", "kl_attention_mask", "kl_labels")
# Its collator pads a batch to a multiple of this, but not the batch's `position_ids`.
_ROW_MULTIPLE = 8
# Its mark for a row without media: a number that no example has.
_NO_EXAMPLE = 2**32
# Our own entry in `packing_params`, where rows were padded on past the max length.
_MAX_LENGTH = "max_length"


def _problem(request: ProfileRequest) -> str | None:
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


def _apply(rows: pa.Table, task: Task, padding: Padding) -> pa.Table:
    if task is Task.KTO:
        rows = replace_columns(rows, [], _mismatched(rows)).rename_columns({"label": "kto_tags"})
    if "seq_lengths" in rows.column_names:
        rows = _with_neat_packing(rows, padding)
    return replace_columns(rows, [], dict.fromkeys(_MEDIA, pa.nulls(len(rows))))


def _undo(rows: pa.Table, task: Task) -> pa.Table:
    rows = rows.drop_columns(list(_MEDIA))
    if task is Task.KTO:
        return rows.drop_columns(list(_MISMATCHED)).rename_columns({"kto_tags": "label"})
    if "position_ids" in rows.column_names:
        return _with_seq_lengths(rows)
    return rows


def _mismatched(rows: pa.Table) -> dict[str, pa.Array]:
    """The columns of KTO's KL term: each prompt with the answer before, cut to the longest row."""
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


def _with_neat_packing(rows: pa.Table, padding: Padding) -> pa.Table:
    """The mask numbers a row's examples, as in 1 1 1 2 2 0, and positions restart at each."""
    packs, length = ragged(rows["seq_lengths"]), padding.length or 0
    width = length + -length % _ROW_MULTIPLE
    tokens = np.diff(offsets_of(packs.values)[packs.offsets])
    real = (np.arange(width) < tokens[:, None]).ravel()
    was_real = ragged(rows["attention_mask"]).values != 0

    def column(values: Array, filler: int) -> pa.Array:
        spread = scattered(values.astype(np.int32), real, filler)
        return Ragged(spread, np.arange(len(rows) + 1) * width).to_arrow()

    new = {
        "input_ids": column(ragged(rows["input_ids"]).values[was_real], padding.id),
        "attention_mask": column(np.repeat(positions_in(packs.lengths) + 1, packs.values), 0),
        "position_ids": column(positions_in(packs.values), 0),
        "labels": column(ragged(rows["labels"]).values[was_real], IGNORED),
        "packing_params": _packing_params(packs, width - tokens, length, width),
    }
    return replace_columns(rows, ["input_ids", "attention_mask", "labels", "seq_lengths"], new)


def _packing_params(packs: Ragged, pad_lengths: Ints, length: int, width: int) -> pa.Array:
    """Models with multimodal positions, such as Qwen2-VL, get their positions anew from these.

    The padding is the last stretch of `sequence_boundaries`, even where it is empty: the collator
    fails on a row of one stretch in a batch of packed rows.
    """
    every_row = np.ones(len(packs), bool)
    totals = offsets_of(packs.values)
    ends = packs.like(totals[1:] - np.repeat(totals[packs.starts], packs.lengths))
    first, last = (repeated([at], every_row, np.int64) for at in (0, width))
    no_media = repeated([_NO_EXAMPLE], every_row, np.int64).to_arrow()
    fields = {
        "sequence_boundaries": side_by_side(first, ends, last).to_arrow(),
        **dict.fromkeys(("image_subseq_ids", "video_subseq_ids", "audio_subseq_ids"), no_media),
        "right_padding_length": pa.array(pad_lengths),
    }
    if width != length:
        fields[_MAX_LENGTH] = pa.repeat(length, len(packs))
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _with_seq_lengths(rows: pa.Table) -> pa.Table:
    """Packed rows with their `seq_lengths` again.

    Older outputs have no `packing_params`, so the lengths come from the positions.
    """
    names = ["input_ids", "attention_mask", "labels", "position_ids"]
    columns = [ragged(rows[name]) for name in names]
    if "packing_params" in rows.column_names:
        params = one_chunk(rows["packing_params"])
        if params.type.get_field_index(_MAX_LENGTH) >= 0:
            columns = [prefixes(it, params.field(_MAX_LENGTH).to_numpy()) for it in columns]
        names.append("packing_params")
    ids, numbers, labels, positions = columns
    real = numbers.values != 0
    starts = np.flatnonzero(positions.values[real] == 0)
    lengths = np.diff(starts, append=real.sum()).astype(np.int32)
    examples = np.maximum.reduceat(numbers.values, numbers.starts)
    new = {
        "input_ids": ids.to_arrow(),
        "attention_mask": numbers.like(real.astype(np.int8)).to_arrow(),
        "labels": labels.to_arrow(),
        "seq_lengths": Ragged(lengths, offsets_of(examples)).to_arrow(),
    }
    return replace_columns(rows, names, new)


SPEC = ProfileSpec(
    tasks=(Task.SFT, Task.TEXT, Task.PREFERENCE, Task.KTO),
    problem=_problem,
    apply=_apply,
    undo=_undo,
    recognises=set(_MEDIA).issubset,
)
