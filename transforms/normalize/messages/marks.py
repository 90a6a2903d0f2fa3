"""Marks that say whether a turn, a part or a range of characters is trained, and how much."""

import math
from contextlib import suppress
from typing import Any

from tokenloom.transforms.core.choices import Kind, Task
from tokenloom.transforms.core.records import Weight
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Reading
from tokenloom.transforms.normalize.unused import ignore_flag
from tokenloom.transforms.normalize.values import (
    as_boolean,
    as_list,
    folded_keys,
    is_blank,
    is_missing,
    quoted,
)

# The first character, and the one after the last.
Range = tuple[int, int]

# True keeps a turn out of the loss. torchtune has "masked". A bare "mask" is used both ways.
_INVERTED = frozenset({"masked", "is_masked", "no_loss", "ignore_loss", "skip_loss"})
# OpenAI's and ms-swift's marks are about the assistant's turns alone.
_OF_ANSWERS = frozenset({"weight", "loss", "loss_scale"})
# slime's mark only ever takes loss away.
_ONLY_MASKS = "step_loss_mask"
MARKS = frozenset(
    {
        *_INVERTED,
        *_OF_ANSWERS,
        _ONLY_MASKS,
        "loss_mask",  # verl
        "loss_weight",  # LLaMA-Factory
        # Axolotl lets its users name the key.
        *("train", "training", "trainable", "is_trainable", "should_train", "do_train"),
        *("train_on", "train_on_turn", "compute_loss", "calculate_loss", "has_loss", "with_loss"),
        "output_with_loss",  # XTuner
    }
)
# These take any weight, and the others only yes or no.
_NUMBERS = frozenset({"weight", "loss_scale", "loss_weight"})
_WORDS = {"yes": True, "no": False}


def take_weight(keys: dict[str, Any], role: str, path: str, reading: Reading) -> float:
    """Removes the marks of a turn or a part, and returns their product. 0 is not trained.

    >>> take_weight({"loss_scale": "0.5", "train": True}, "assistant", "m[]", Reading(Task.SFT))
    0.5
    """
    product = 1.0
    for name in [name for name in keys if name in MARKS]:
        value = keys.pop(name)
        if reading.task is Task.PROMPT or (is_blank if name in _NUMBERS else is_missing)(value):
            continue
        weight = _weight_of(value, name, f"{path}.{name}")
        product *= weight
        if weight and role != "assistant":
            if name in _OF_ANSWERS:
                reading.counted.add("marked_prompt_turns")
            elif name != _ONLY_MASKS:
                raise _not_an_answer(role, f"{path}.{name}")
    return product


def _weight_of(value: Any, name: str, path: str) -> float:
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if (is_on := _WORDS.get(str(value).strip().lower(), as_boolean(value))) is not None:
        return float(is_on != (name in _INVERTED))
    wanted = 'true or false. Write a number under "weight"'
    if name in _NUMBERS:
        with suppress(TypeError, ValueError, OverflowError):
            if 0 <= (weight := float(value)) < math.inf:
                return weight
        wanted = "a finite number of at least 0. Correct it"
    raise Rejected(
        Reason.INVALID_FIELD,
        f"{quoted(path)} is {quoted(value)}, and must be {wanted}, or add {ignore_flag(path)}",
    )


def _not_an_answer(role: str, path: str) -> Rejected:
    return Rejected(
        Reason.INVALID_FIELD,
        f"{quoted(path)} asks to train a {role} turn, and marks choose only among the "
        f"assistant's. Correct it, or pass over every such mark with {ignore_flag(path)} "
        "(--train-on all trains every turn).",
    )


def take_ranges(
    keys: dict[str, Any], text: str, role: str, path: str, reading: Reading
) -> tuple[list[Range], list[Weight]]:
    """Removes Axolotl's `train_detail`, under any name, and returns what it does not train, and
    any other weights.

    As there, the ends are inclusive, and only what a range asks for is trained.

    >>> detail = [{"begin_offset": 2, "end_offset": 3, "train": True}]
    >>> take_ranges({"train_detail": detail}, "abcdef", "assistant", "m[]", Reading(Task.SFT))
    ([(0, 2), (4, 6)], [])
    """
    untrained: list[Range] = []
    weights: list[Weight] = []
    for name in [name for name, value in keys.items() if _is_detail(name, value)]:
        value, place = keys.pop(name), f"{path}.{name}"
        details = [] if reading.task is Task.PROMPT or is_missing(value) else as_list(value, place)
        if not details:
            continue
        ranges = [_read_range(detail, len(text), place, reading) for detail in details]
        trained = [each for each, weight in ranges if weight]
        weights += [Weight(it, Kind.ANSWER, *each) for each, it in ranges if it not in (0, 1)]
        if trained and role != "assistant":
            raise _not_an_answer(role, place)
        edges = [0, *(edge for each in merged(trained) for edge in each), len(text)]
        untrained += zip(edges[::2], edges[1::2], strict=True)
    return merged(untrained), weights


def _is_detail(name: str, value: Any) -> bool:
    if name.removesuffix("s") in ("train_detail", "training_detail"):
        return True
    first = value[0] if isinstance(value, list) and value else None
    is_range = isinstance(first, dict) and first.keys() >= {"begin_offset", "end_offset", "train"}
    # Axolotl's ranges over the reasoning are not ranges over the content.
    return is_range and "reasoning" not in name and "thinking" not in name


def _read_range(detail: Any, length: int, path: str, reading: Reading) -> tuple[Range, float]:
    keys = folded_keys(detail) if isinstance(detail, dict) else {}
    begin, end = (_offset(keys.pop(name, None)) for name in ("begin_offset", "end_offset"))
    if not 0 <= begin <= min(end, length) or MARKS.isdisjoint(keys):
        raise Rejected(
            Reason.INVALID_FIELD,
            f'Each item of {quoted(path)} needs "train", and a "begin_offset" and an '
            f'"end_offset" in order, within the {length} characters of its turn.',
        )
    weight = take_weight(keys, "assistant", f"{path}[]", reading)
    reading.unused.add_leftovers(keys, f"{path}[]")
    return (begin, min(end + 1, length)), weight


def _offset(value: Any) -> int:
    """A position in a text, or -1 if the value is none. A table with gaps stores it as a float."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else -1


def merged(ranges: list[Range]) -> list[Range]:
    """
    >>> merged([(4, 6), (0, 2), (2, 3), (9, 9)])
    [(0, 3), (4, 6)]
    """
    joined: list[Range] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined
