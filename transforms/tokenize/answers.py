"""Encodes and truncates a prompt with one or two answers, for sft, kto and preference."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.transforms.core.choices import Overflow, Task, TrainOn
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import (
    Examples,
    MarkedText,
    Refusals,
    SimpleExamples,
    are_untemplated,
    input_columns,
    sides_of,
)
from tokenloom.transforms.tokenize.history import HistoryCutter
from tokenloom.transforms.tokenize.sequences import Sequences, encode_sides, longest
from tokenloom.transforms.tokenize.texts import TextMarker
from tokenloom.transforms.tokenize.truncation import Budget, Cut, cut, share_budget


class Answers:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self.marker = TextMarker(codec.staged, rules)
        self._codec = codec
        self._rules = rules
        self._budget = Budget.of(rules)
        self.history = HistoryCutter(codec, self.marker, self._budget)

    def encode(self, examples: Examples, refusals: Refusals) -> list[Sequences]:
        sides = sides_of(examples)
        encoded = encode_sides(self._codec, sides)
        for side in encoded:
            # All that is left of such an answer is its EOS.
            empty = (side.lengths - side.prompt < 2) & are_untemplated(sides[0])
            refusals.add(empty, Reason.EMPTY_ANSWER, "The answer has no tokens of its own.")
        return encoded

    def fit(self, examples: Examples, whole: list[Sequences], refusals: Refusals) -> list[Cut]:
        """No row of the result is too long, but for those that are refused."""
        refusals.add_overflow(longest(whole), self._rules)
        sides = self._without_old_turns(examples, whole, refusals)
        first = sides[0]
        prompt = share_budget(
            first.prompt,
            longest(sides) - first.prompt,
            first.cuttable_stop - first.cuttable_start,
            self._budget,
        )
        room = np.maximum(self._budget.max_length - prompt, 0)
        cuts = []
        for number, side in enumerate(sides):
            # The prompt is the same on both sides, and so is what goes from it.
            side = replace(
                side, cuttable_start=first.cuttable_start, cuttable_stop=first.cuttable_stop
            )
            stop_of = self._stop_of(examples, number)
            cuts.append(cut(side, prompt, room, self._rules.truncation_mode, stop_of))
            refusals.add(
                cuts[-1].sequences.lengths <= prompt,
                Reason.TOO_LONG,
                f"What cannot be cut before the answer leaves it no room in the max length of "
                f"{self._budget.max_length}.",
            )
        return cuts

    def _stop_of(self, examples: Examples, side: int) -> Callable[[int], Sequence[int]] | None:
        def stop_of(row: int) -> Sequence[int]:
            if isinstance(examples, SimpleExamples):
                return self._codec.eos
            rendered = examples[row].texts[side].rendered
            return self._codec.stop_ids(rendered.stop) if rendered else self._codec.eos

        return stop_of if self._rules.overflow is Overflow.TERMINATE else None

    def _without_old_turns(
        self, examples: Examples, whole: list[Sequences], refusals: Refusals
    ) -> list[Sequences]:
        if isinstance(examples, SimpleExamples):
            return whole
        chats: dict[int, Sequence[MarkedText]] = {
            row: examples[row].texts
            for row in np.flatnonzero(longest(whole) > self._budget.max_length).tolist()
            if row not in refusals and self._has_one_answer(examples[row].texts[0])
        }
        return self.history.shorten(whole, chats, refusals)

    def _has_one_answer(self, marked: MarkedText) -> bool:
        """Other chats are cut from the right."""
        if marked.rendered is None or self._rules.train_on is TrainOn.ALL:
            return False
        return self._rules.task is not Task.SFT or len(marked.rendered.turns) == 1


def labelled_columns(side: Sequences, prefix: str = "") -> dict[str, pa.Array]:
    return {**input_columns(side.ids, prefix), f"{prefix}labels": side.labels().to_arrow()}


def answer_metadata(
    codec: TextEncoder, whole: Sequence[Sequences], cuts: Sequence[Cut]
) -> dict[str, NDArray[Any]]:
    kept = [each.sequences for each in cuts]
    before, after = longest(whole), longest(kept)
    return {
        "length_before": before,
        "length_after": after,
        "prompt_before": whole[0].prompt,
        "prompt_after": kept[0].prompt,
        "answer_before": before - whole[0].prompt,
        "answer_after": after - kept[0].prompt,
        "tokens": np.sum([side.lengths for side in kept], axis=0),
        "trained_tokens": np.sum([side.ids.count(side.trained) for side in kept], axis=0),
        "unknown_tokens": np.sum([codec.count_unknown(side.ids) for side in kept], axis=0),
        "truncated": after < before,
        "unterminated": np.any([each.unterminated for each in cuts], axis=0),
        "chosen_longer": whole[0].lengths > whole[-1].lengths,
    }
