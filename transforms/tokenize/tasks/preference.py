"""The task preference: two answers to the same prompt ids."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Flags
from tokenloom.transforms.core.records import Pair, Ranking
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.answers import Answers, answer_metadata, labelled_columns
from tokenloom.transforms.tokenize.batch import (
    Built,
    Example,
    Examples,
    MarkedText,
    Refusals,
    input_columns,
)
from tokenloom.transforms.tokenize.sequences import Sequences
from tokenloom.transforms.tokenize.texts import TextMarker


class Preference:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._answers = Answers(codec, rules)

    def examples(self, record: Pair | Ranking) -> Sequence[Example]:
        pairs = record.pairs if isinstance(record, Ranking) else (record,)
        return [Example(mark_pair(self._answers.marker, pair)) for pair in pairs]

    def build(self, examples: Examples) -> Built:
        refusals = Refusals()
        whole = self._answers.encode(examples, refusals)
        refusals.add(
            _identical(*whole), Reason.IDENTICAL_PAIR, "The two answers have the same tokens."
        )
        cuts = self._answers.fit(examples, whole, refusals)
        chosen, rejected = (each.sequences for each in cuts)
        refusals.add(
            _identical(chosen, rejected),
            Reason.IDENTICAL_AFTER_TRUNCATION,
            "The two answers differ only beyond the max length.",
        )
        metadata = answer_metadata(self._codec, whole, cuts)
        return Built(pair_columns(chosen, rejected), metadata, refusals)


def mark_pair(marker: TextMarker, pair: Pair) -> tuple[MarkedText, MarkedText]:
    chosen, rejected = marker.single(pair.chosen), marker.single(pair.rejected)
    # Whatever follows the shared prompt is trained, and that must not include anyone else's turn.
    if chosen.rendered and not rejected.text.startswith(
        chosen.text[: min(chosen.marks[2], rejected.marks[2])]
    ):
        raise Rejected(
            Reason.MASK_NOT_DERIVABLE,
            "The template shows the prompt in one way before the chosen answer, and in another "
            "before the rejected one.",
        )
    return chosen, rejected


def pair_columns(chosen: Sequences, rejected: Sequences) -> dict[str, pa.Array]:
    return {
        **input_columns(chosen.ids.slice(0, chosen.prompt), "prompt_"),
        **labelled_columns(chosen, "chosen_"),
        **labelled_columns(rejected, "rejected_"),
    }


def _identical(chosen: Sequences, rejected: Sequences) -> Flags:
    same: Flags = chosen.lengths == rejected.lengths
    rows = np.flatnonzero(same)
    ours, theirs = chosen.ids.take(rows), rejected.ids.take(rows)
    same[rows] = ours.count(ours.values != theirs.values) == 0
    return same
