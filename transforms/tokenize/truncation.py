"""Shares the max length between prompt and answer, and cuts rows to fit, a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tokenloom.transforms.core.choices import TruncationMode
from tokenloom.transforms.core.ragged import Flags, Ints, Ragged, offsets_of, within
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.tokenize.sequences import Sequences

_UNLIMITED = 2**40


@dataclass(frozen=True)
class Budget:
    max_length: int
    prompt_floor: int

    @staticmethod
    def of(rules: Rules) -> "Budget":
        max_length = min(rules.max_length or _UNLIMITED, _UNLIMITED)
        floor = rules.max_prompt_length
        return Budget(max_length, max_length // 2 if floor is None else min(floor, max_length))


def share_budget(prompt: Ints, answer: Ints, cuttable: Ints, budget: Budget) -> Ints:
    """How many tokens of the prompt stay. It gives way first, down to its floor.

    >>> prompt, answer = np.array([42, 42, 5]), np.array([2, 30, 30])
    >>> share_budget(prompt, answer, prompt, Budget(max_length=16, prompt_floor=8)).tolist()
    [14, 8, 5]

    Where headers and the system turn alone reach the floor, that would erase the question. Then
    the question and the answer halve the room that is left.

    >>> share_budget(prompt, answer, prompt - [10, 10, 1], Budget(16, 8)).tolist()
    [14, 13, 5]
    """
    fixed = prompt - cuttable
    kept = np.minimum(prompt, np.maximum(budget.max_length - answer, budget.prompt_floor))
    half_the_room = np.maximum((budget.max_length - fixed) // 2, 1)
    return np.where(kept > fixed, kept, fixed + np.minimum(cuttable, half_the_room))


def share_budget_as_dpo(prompt: Ints, answer: Ints, budget: Budget) -> tuple[Ints, Ints]:
    """The DPO authors' rule: how many tokens of the prompt stay, and the most of an answer.

    >>> kept = share_budget_as_dpo(np.array([42, 5]), np.array([2, 30]), Budget(16, 8))
    >>> np.transpose(kept).tolist()
    [[8, 2], [5, 8]]
    """
    too_long = prompt + answer > budget.max_length
    prompt = np.where(too_long, np.minimum(prompt, budget.prompt_floor), prompt)
    too_long = prompt + answer > budget.max_length
    return prompt, np.where(too_long, budget.max_length - budget.prompt_floor, answer)


def share_longest_first(first: Ints, second: Ints, room: Ints) -> tuple[Ints, Ints]:
    """How many tokens of two texts stay. The longer gives way, and keeps the odd one if both must.

    >>> kept = share_longest_first(np.array([20, 20]), np.array([3, 10]), np.array([9, 9]))
    >>> np.transpose(kept).tolist()
    [[6, 3], [5, 4]]
    """
    share = (room + (first > second)) // 2
    first = np.minimum(first, np.maximum(share, room - second))
    return first, np.minimum(second, room - first)


@dataclass(frozen=True)
class Cut:
    sequences: Sequences
    # The row ends in the middle of a trained turn.
    unterminated: Flags


def cut(
    whole: Sequences,
    prompt: Ints,
    answer: Ints,
    mode: TruncationMode,
    stop_of: Callable[[int], Sequence[int]] | None = None,
) -> Cut:
    """Keeps `prompt` and at most `answer` tokens. With `stop_of`, a cut turn gets a row's stop."""
    removed = whole.prompt - prompt
    end = np.minimum(whole.lengths, whole.prompt + answer)
    shortened = end < whole.lengths
    if not (removed.any() or shortened.any()):
        return Cut(whole, shortened)
    values, starts = whole.ids.values, whole.ids.starts
    for row in () if whole.images is None else np.flatnonzero(shortened).tolist():
        if whole.all_images()[row]:
            # No token of an image is trained, so a row that ends on a trained one cuts none.
            trained = whole.trained[starts[row] + whole.prompt[row] : starts[row] + end[row]]
            end[row] = whole.prompt[row] + np.flatnonzero(trained).max(initial=-1) + 1
    mid_turn = shortened & (end > whole.prompt)
    flat_end = (starts + end)[mid_turn]
    mid_turn[mid_turn] = whole.trained[flat_end - 1] & whole.trained[flat_end]
    if stop_of:
        values = values.copy()
        for row in np.flatnonzero(mid_turn).tolist():
            answer_tokens = slice(starts[row] + whole.prompt[row], starts[row] + end[row])
            end[row] -= _terminate(
                values[answer_tokens], whole.trained[answer_tokens], stop_of(row)
            )
        mid_turn[:] = False

    gap = whole.cuttable_start if mode is TruncationMode.KEEP_END else whole.cuttable_stop - removed
    kept_bounds = np.stack([np.zeros_like(gap), gap, gap + removed, end], axis=1) + starts[:, None]
    kept = within(kept_bounds.ravel(), len(values))
    ids = Ragged(values[kept], offsets_of(end - removed))
    cuttable = whole.cuttable_start, whole.cuttable_stop - removed
    traits = whole.traits and whole.traits.select(lambda it: it[kept])
    return Cut(
        Sequences(ids, whole.trained[kept], prompt, *cuttable, traits, whole.images), mid_turn
    )


def _terminate(ids: Ints, trained: Flags, stop: Sequence[int]) -> int:
    """Writes the stop over the last tokens. If that would leave the turn empty, which teaches
    saying nothing, the turn goes instead: the result is how many tokens to drop."""
    tail = trained[-len(stop) - 1 :][::-1]
    turn = len(tail) if tail.all() else int(tail.argmin())
    if turn <= len(stop):
        return turn
    ids[len(ids) - len(stop) :] = stop
    return 0
