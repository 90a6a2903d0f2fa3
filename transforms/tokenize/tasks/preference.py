"""The task preference: two answers to the same prompt ids."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Flags
from tokenloom.transforms.core.records import Pair, Ranking
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.answers import (
    Answers,
    answer_metadata,
    labelled_columns,
    with_images,
)
from tokenloom.transforms.tokenize.batch import (
    Built,
    Example,
    RowRejects,
    RowText,
    input_columns,
)
from tokenloom.transforms.tokenize.sequences import Sequences
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.weights import annotations


class Preference:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._answers = Answers(codec, rules)

    def examples(self, record: Pair | Ranking) -> Sequence[Example]:
        pairs = record.pairs if isinstance(record, Ranking) else (record,)
        return [Example(pair_texts(self._answers.builder, pair)) for pair in pairs]

    def build(self, examples: Sequence[Example]) -> Built:
        rejects = RowRejects()
        whole = self._answers.encode(examples, rejects)
        rejects.add(
            _identical(*whole), Reason.IDENTICAL_PAIR, "The two answers have the same tokens."
        )
        cuts = self._answers.fit(examples, whole, rejects)
        chosen, rejected = (each.sequences for each in cuts)
        rejects.add(
            _identical(chosen, rejected),
            Reason.IDENTICAL_AFTER_TRUNCATION,
            "The two answers differ only beyond the max length.",
        )
        metadata = answer_metadata(self._codec, whole, cuts)
        columns = pair_columns(chosen, rejected)
        if self._answers.builder.rules.annotates:
            for prefix, side in ("chosen_", chosen), ("rejected_", rejected):
                columns |= annotations(side.ids, side.trained, side.traits, prefix)
        built = Built(columns, metadata, rejects)
        return with_images(built, self._codec, [chosen, rejected])


def pair_texts(builder: TextBuilder, pair: Pair) -> tuple[RowText, RowText]:
    chosen, rejected = builder.single(pair.chosen), builder.single(pair.rejected)
    # Whatever follows the shared prompt is trained, and that must not include anyone else's turn.
    if chosen.rendered and not rejected.text.startswith(
        chosen.text[: min(chosen.boundaries[2], rejected.boundaries[2])]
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
