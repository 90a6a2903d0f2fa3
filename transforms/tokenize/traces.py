"""The row metadata behind the warnings `task_cut` and `history_multiplies_tokens`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.transforms.core.choices import Kind, Task
from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.tokenize.batch import Example

_REASONING_TOKENS = [
    f"{masked}{kind}_tokens"
    for masked in ("", "masked_")
    for kind in (Kind.REASONING, Kind.EMPTY_REASONING)
]


def trace_metadata(
    examples: Sequence[Example], owners: Ints, measured: Mapping[str, NDArray[Any]], rules: Rules
) -> dict[str, NDArray[Any]]:
    """Which rows call tools, lost their task or repeat history.

    For examples of one row each. `owners` are their records, `measured` their metadata.
    """
    calls, lost = np.zeros((2, len(examples)), bool)
    for position, example in enumerate(examples):
        row_text = example.texts[0]
        if row_text.conversation:
            lost[position] = row_text.lost_task
            for message in row_text.conversation.messages:
                if "tool_calls" in message:
                    calls[position] = True
                    break
    calls = np.isin(owners, owners[calls])
    found: dict[str, NDArray[Any]] = {"with_tool_calls": calls, "task_cut": calls & lost}
    if rules.task is Task.SFT:
        found["repeated_history_tokens"] = _repeated(owners, measured, rules.max_length)
    return found


def _repeated(owners: Ints, measured: Mapping[str, NDArray[Any]], max_length: int | None) -> Ints:
    """The tokens of a chat's rows beyond those of one row with its history kept.

    That row is not made. It is taken to be the last row and the reasoning of the others, which is
    what templates remove.
    """
    repeated = np.zeros(len(owners), np.int64)
    _, first, counts = np.unique(owners, return_index=True, return_counts=True)
    last = first + counts - 1
    reasoning = np.sum([measured.get(name, repeated) for name in _REASONING_TOKENS], axis=0)
    kept = measured["length_before"][last] + np.add.reduceat(reasoning, first) - reasoning[last]
    saved = np.add.reduceat(measured["tokens"], first) - np.minimum(kept, max_length or kept)
    repeated[last] = np.where(counts > 1, np.maximum(saved, 0), 0)
    return repeated
