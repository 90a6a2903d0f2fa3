"""The tasks sft and kto: one sequence, trained on its answers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tokenloom.transforms.chat.kinds import CODES
from tokenloom.transforms.core.choices import Kind, TrainOn
from tokenloom.transforms.core.ragged import Ints, ints
from tokenloom.transforms.core.records import Completion, Conversation, Judged
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.answers import (
    Answers,
    answer_metadata,
    labelled_columns,
    with_images,
)
from tokenloom.transforms.tokenize.batch import Built, Example, RowRejects, RowText
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.weights import TokenTraits, all_masked, annotations


class Sft:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._answers = Answers(codec, rules)
        self._builder = self._answers.builder
        self._trains_all = rules.train_on is TrainOn.ALL
        self._weigher = self._builder.weigher
        self._masks_a_kind = 0 in rules.loss_weight.values()

    def examples(self, record: Completion | Conversation) -> Sequence[Example]:
        if isinstance(record, Completion):
            if not self._weigher.of_answers:
                raise all_masked()
            return (Example((self._builder.completion(record),)),)
        texts = self._answers.history.rows(record)
        may_mask = self._masks_a_kind or texts[0].stretches
        if may_mask and not (texts := list(filter(self._weigher.trains, texts))):
            raise all_masked()
        return [Example((row_text,)) for row_text in texts]

    def build(self, examples: Sequence[Example]) -> Built:
        rejects = RowRejects()
        whole = self._answers.encode(examples, rejects)
        (kept,) = self._answers.fit(examples, whole, rejects)
        rows = kept.sequences
        if self._trains_all:
            unknown = TokenTraits.alike(len(rows.trained), None, self._weigher.of_answers)
            rows = replace(rows, trained=np.ones_like(rows.trained), traits=unknown)
            rows = rows.without_training_images(self._codec.staged.processor)
        weighed = self._weigher.weigh(rows.ids, rows.trained, rows.traits)
        shown = (
            annotations(rows.ids, rows.trained, rows.traits)
            if self._builder.rules.annotates
            else {}
        )
        if weighed.trained is not rows.trained:
            detail = "All that fits the max length is untrained or has the weight 0."
            rejects.add(rows.ids.count(weighed.trained) == 0, Reason.TOO_LONG, detail)
            rows = replace(rows, trained=weighed.trained)
        metadata = answer_metadata(self._codec, whole, [replace(kept, sequences=rows)])
        texts = [example.texts[0] for example in examples]
        metadata |= weighed.metadata | _count_turns(texts, rows.traits is not None)
        omitted = ints([text.omitted_tokens for text in texts])
        for name in "length_before", "prompt_before":
            metadata[name] = metadata[name] + omitted
        metadata["truncated"] |= omitted > 0
        built = Built(labelled_columns(rows) | weighed.columns | shown, metadata, rejects)
        return with_images(built, self._codec, [rows])


def _count_turns(texts: Sequence[RowText], has_kinds: bool) -> dict[str, Ints]:
    """For each row before it is cut: its trained turns, and those that have empty reasoning."""
    turns, empty = (
        ints([len(it.rendered.turns) if it.rendered else 1 for it in texts]),
        CODES[Kind.EMPTY_REASONING],
    )
    blocks = ints([it.kinds.count(empty) for it in texts]) if has_kinds else np.zeros_like(turns)
    return {"trained_turns": turns, "empty_reasoning_turns": np.minimum(blocks, turns)}


class Kto:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._sft = Sft(codec, rules)
        self._builder = TextBuilder(codec.staged, rules)

    def examples(self, record: Judged) -> Sequence[Example]:
        return (Example((self._builder.single(record.example),), int(record.desirable)),)

    def build(self, examples: Sequence[Example]) -> Built:
        built = self._sft.build(examples)
        label = pa.array([bool(example.label) for example in examples])
        return replace(built, columns={**built.columns, "label": label})
