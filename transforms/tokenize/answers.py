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
    Built,
    Example,
    RowRejects,
    RowText,
    are_untemplated,
    input_columns,
    sides_of,
)
from tokenloom.transforms.tokenize.history import HistoryCutter
from tokenloom.transforms.tokenize.images import NO_ROOM, image_columns, kept_images
from tokenloom.transforms.tokenize.sequences import Sequences, encode_sides, longest
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.truncation import Budget, Cut, cut, share_budget
from tokenloom.transforms.tokenize.weights import count_kinds


class Answers:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self.builder = TextBuilder(codec.staged, rules)
        self._codec = codec
        self._rules = rules
        self._budget = Budget.of(rules)
        self.history = HistoryCutter(codec, self.builder, self._budget)

    def encode(self, examples: Sequence[Example], rejects: RowRejects) -> list[Sequences]:
        sides = sides_of(examples)
        encoded = encode_sides(self._codec, sides)
        for side in encoded:
            # All that is left of such an answer is its EOS.
            empty = (side.lengths - side.prompt < 2) & are_untemplated(sides[0])
            rejects.add(empty, Reason.EMPTY_ANSWER, "The answer has no tokens of its own.")
        return encoded

    def fit(
        self, examples: Sequence[Example], whole: list[Sequences], rejects: RowRejects
    ) -> list[Cut]:
        """Cuts each side to the max length. Only the rows of rejected examples stay too long."""
        rejects.add_overflow(longest(whole), self._rules)
        sides = self._without_old_turns(examples, whole, rejects)
        first = sides[0]
        prompt = share_budget(
            first.prompt,
            longest(sides) - first.prompt,
            first.cuttable_stop - first.cuttable_start,
            self._budget,
        )
        if not self.history.keeps_first:
            # A question is cut only once all turns before it are gone.
            for row in np.flatnonzero(prompt < first.prompt).tolist():
                examples[row].texts[0].lost_task = True
        room = np.maximum(self._budget.max_length - prompt, 0)
        cuts = []
        for number, side in enumerate(sides):
            # The prompt is the same on both sides, and so is what goes from it.
            side = replace(
                side, cuttable_start=first.cuttable_start, cuttable_stop=first.cuttable_stop
            )
            stop_of = self._stop_of(examples, number)
            cuts.append(cut(side, prompt, room, self._rules.truncation_mode, stop_of))
            has_no_room = cuts[-1].sequences.lengths <= prompt
            if side.images is not None:
                rejects.add(has_no_room & side.images.astype(bool), Reason.TOO_LONG, NO_ROOM)
            rejects.add(
                has_no_room,
                Reason.TOO_LONG,
                f"What cannot be cut before the answer leaves it no room in the max length of "
                f"{self._budget.max_length}.",
            )
        return cuts

    def _stop_of(
        self, examples: Sequence[Example], side: int
    ) -> Callable[[int], Sequence[int]] | None:
        def stop_of(row: int) -> Sequence[int]:
            rendered = examples[row].texts[side].rendered
            return self._codec.stop_ids(rendered.stop) if rendered else self._codec.eos

        return stop_of if self._rules.overflow is Overflow.TERMINATE else None

    def _without_old_turns(
        self, examples: Sequence[Example], whole: list[Sequences], rejects: RowRejects
    ) -> list[Sequences]:
        chats: dict[int, Sequence[RowText]] = {
            row: examples[row].texts
            for row in np.flatnonzero(longest(whole) > self._budget.max_length).tolist()
            if row not in rejects and self._loses_old_turns(examples[row].texts[0])
        }
        return self.history.shorten(whole, chats, rejects)

    def _loses_old_turns(self, row_text: RowText) -> bool:
        """Whether a long chat loses whole turns. Other chats are cut from the right."""
        if row_text.rendered is None or self.history.keeps_first:
            return row_text.rendered is not None
        if self._rules.train_on is TrainOn.ALL:
            return False
        return self._rules.task is not Task.SFT or len(row_text.rendered.turns) == 1


def labelled_columns(side: Sequences, prefix: str = "") -> dict[str, pa.Array]:
    return {**input_columns(side.ids, prefix), f"{prefix}labels": side.labels().to_arrow()}


def with_images(built: Built, codec: TextEncoder, sides: Sequence[Sequences]) -> Built:
    """Adds the images that the rows still hold. The two sides of a pair must hold the same."""
    processor = codec.staged.processor
    if processor is None or all(side.images is None for side in sides):
        return built
    first, *others = (kept_images(side.ids, side.all_images(), processor) for side in sides)
    for other in others:
        built.rejects.add(
            np.array([ours != theirs for ours, theirs in zip(first, other, strict=True)]),
            Reason.IMAGE_COUNT,
            "The two answers hold different images, and a row has one list for both. Keep images "
            "to the prompt.",
        )
    columns, metadata = image_columns([side.ids for side in sides], first, processor)
    return replace(built, columns=built.columns | columns, metadata=built.metadata | metadata)


def answer_metadata(
    codec: TextEncoder, whole: Sequence[Sequences], cuts: Sequence[Cut]
) -> dict[str, NDArray[Any]]:
    kept = [each.sequences for each in cuts]
    before, after = longest(whole), longest(kept)
    kinds: dict[str, Any] = {}
    for side in kept:
        for name, counts in count_kinds(side.ids, side.trained, side.traits).items():
            kinds[name] = kinds.get(name, 0) + counts
    return kinds | {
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
