"""Our rows as the prompts and answers that TRL's collators join again.

Each answer gets a mask, since TRL would train all that follows the prompt, and our labels leave out
such things as a tool's result.
"""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import IMAGES
from tokenloom.transforms.core.ragged import (
    Ints,
    Ragged,
    filtered,
    prefixes,
    prompt_lengths,
    ragged,
    suffixes,
)
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.profiles import from_profile, profile_of

# Under the name "images", TRL would take the rows for chats that it has yet to process.
IMAGE_FILES = "image_files"


def split_rows(rows: pa.Table, task: Task) -> pa.Table:
    rows = from_profile(rows, profile_of(rows.column_names), task)
    split = _prompts_and_answers(rows, task)
    return (
        split.append_column(IMAGE_FILES, rows[IMAGES.name]) if IMAGES.is_in(rows.schema) else split
    )


def _prompts_and_answers(rows: pa.Table, task: Task) -> pa.Table:
    if task is Task.KTO:
        ids, labels = _unpadded(rows, "", "input_ids"), _unpadded(rows, "", "labels")
        prompts = prompt_lengths(labels)
        answer = _answer("completion", ids, labels, prompts)
        return pa.table(
            {"prompt_ids": prefixes(ids, prompts).to_arrow(), **answer, "label": rows["label"]}
        )
    prompt = _unpadded(rows, "prompt_", "input_ids")
    columns = {"prompt_ids": prompt.to_arrow()}
    for side in ("chosen", "rejected"):
        ids, labels = (_unpadded(rows, f"{side}_", name) for name in ("input_ids", "labels"))
        columns |= _answer(side, ids, labels, prompt.lengths)
    return pa.table(columns)


def with_mismatched_answers(rows: pa.Table, batch_size: int, max_length: int | None) -> pa.Table:
    """Adds the sequences of KTO's KL term: each row gets the answer before it in its batch, and the
    first the last.

    Such a pair is no row of the output, so it is cut to TRL's limit or the row's own length.
    """
    place = np.arange(len(rows))
    before = np.where(place % batch_size, place, np.minimum(place + batch_size, len(rows))) - 1
    prompts, own = ragged(rows["prompt_ids"]), ragged(rows["completion_ids"])
    for name in ("completion_ids", "completion_trained"):
        other = ragged(rows[name]).take(before)
        if max_length is not None:
            other = prefixes(other, np.maximum(max_length - prompts.lengths, own.lengths))
        rows = rows.append_column(f"KL_{name}", other.to_arrow())
    return rows


def _answer(name: str, ids: Ragged, labels: Ragged, prompts: Ints) -> dict[str, pa.Array]:
    trained = labels.like((labels.values != IGNORED).astype(np.int8))
    return {
        f"{name}_ids": suffixes(ids, prompts).to_arrow(),
        f"{name}_trained": suffixes(trained, prompts).to_arrow(),
    }


def _unpadded(rows: pa.Table, prefix: str, name: str) -> Ragged:
    return filtered(
        ragged(rows[prefix + name]), ragged(rows[f"{prefix}attention_mask"]).values != 0
    )
