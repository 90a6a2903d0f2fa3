"""The tasks sft and kto: one sequence, trained on its answers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import TrainOn
from tokenloom.transforms.core.ragged import ints
from tokenloom.transforms.core.records import Completion, Conversation, Judged
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.answers import Answers, answer_metadata, labelled_columns
from tokenloom.transforms.tokenize.batch import Built, Example, Examples, Refusals, SimpleExamples
from tokenloom.transforms.tokenize.texts import TextMarker


class Sft:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._answers = Answers(codec, rules)
        self._marker = self._answers.marker
        self._trains_all = rules.train_on is TrainOn.ALL

    def examples(self, record: Completion | Conversation) -> Sequence[Example]:
        if isinstance(record, Completion):
            return (Example((self._marker.completion(record),)),)
        return [Example((marked,)) for marked in self._answers.history.rows(record)]

    def build(self, examples: Examples) -> Built:
        refusals = Refusals()
        whole = self._answers.encode(examples, refusals)
        (kept,) = self._answers.fit(examples, whole, refusals)
        if self._trains_all:
            everything = np.ones_like(kept.sequences.trained)
            kept = replace(kept, sequences=replace(kept.sequences, trained=everything))
        metadata = answer_metadata(self._codec, whole, [kept])
        if not isinstance(examples, SimpleExamples):
            omitted = ints(example.texts[0].omitted_tokens for example in examples)
            for name in "length_before", "prompt_before":
                metadata[name] = metadata[name] + omitted
            metadata["truncated"] |= omitted > 0
        return Built(labelled_columns(kept.sequences), metadata, refusals)


class Kto:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._sft = Sft(codec, rules)
        self._marker = TextMarker(codec.staged, rules)

    def examples(self, record: Judged) -> Sequence[Example]:
        return (Example((self._marker.single(record.example),), int(record.desirable)),)

    def build(self, examples: Sequence[Example]) -> Built:
        built = self._sft.build(examples)
        label = pa.array([bool(example.label) for example in examples])
        return replace(built, columns={**built.columns, "label": label})
