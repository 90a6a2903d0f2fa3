"""The signs by which providers say that an answer was cut off before its end."""

import functools
from collections.abc import Iterator
from typing import Any

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.unused import ignore_flag
from tokenloom.transforms.normalize.values import fold, quoted, snake_case

_CUT_SHORT = frozenset(
    {
        *("length", "max_tokens", "max_output_tokens", "max_new_tokens", "model_length"),
        *("model_context_window_exceeded", "content_filter", "content_filtered"),
        *("guardrail_intervened", "safety", "recitation", "abort", "error", "pause_turn"),
        *("refusal", "prohibited_content", "blocklist", "spii", "malformed_function_call"),
    }
)
# On a turn or a response's item. Elsewhere they are more often the status of a ticket or an order.
_UNFINISHED = frozenset({"in_progress", "cancelled"})
# For each key, its values that say so.
_SIGNS = {
    "status": frozenset({"incomplete"}),
    **dict.fromkeys(("finish_reason", "stop_reason", "done_reason"), _CUT_SHORT),
    **dict.fromkeys(("incomplete_details", "finish_details"), _CUT_SHORT),
}


@functools.lru_cache(maxsize=4096)
def may_tell_ending(key: object) -> bool:
    """
    >>> may_tell_ending("choices.0.finishReason"), may_tell_ending("reason")
    (True, False)
    """
    return snake_case(key).rpartition(".")[2] in _SIGNS


def check_complete(keys: Any, parent: str, task: Task, output: Any = None) -> None:
    """Rejects an answer that `keys` say is cut off: it would teach stopping in mid-sentence.

    `keys` are those of a turn, or of a record, or of an unread object in it. The items of a
    response's `output` repeat its sign, so the remedy names theirs too. A cut-off answer may well
    be the worse one of a pair, so only sft and seq2seq look.
    """
    if task not in (Task.SFT, Task.SEQ2SEQ) or not (signs := dict(_signs(keys, parent))):
        return
    for item in output if isinstance(output, list) else ():
        signs.update(_signs(item, "output[]"))
    path, value = next(iter(signs.items()))
    raise Rejected(
        Reason.INCOMPLETE_ANSWER,
        f"{quoted(path)} is {quoted(value)}: the answer was cut off, and would teach stopping in "
        f"mid-sentence. To train on it all the same, add {' '.join(map(ignore_flag, signs))}",
    )


def _signs(keys: Any, parent: str) -> Iterator[tuple[str, Any]]:
    for key in filter(may_tell_ending, keys if isinstance(keys, dict) else ()):
        name, value = snake_case(key).rpartition(".")[2], keys[key]
        if isinstance(value, dict):
            value = value.get("reason") or value.get("type")
        signs = _SIGNS[name]
        if name == "status" and parent.endswith("[]"):
            signs |= _UNFINISHED
        is_of_answer = name != "status" or not parent or parent.endswith("[]") or "output" in keys
        if is_of_answer and fold(value) in signs:
            yield f"{parent}.{key}" if parent else key, value
