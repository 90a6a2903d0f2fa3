"""The task seq2seq: a source and a target, each with the whole max length to itself."""

from collections.abc import Sequence

import numpy as np

from tokenloom.transforms.core.choices import Overflow, TruncationMode
from tokenloom.transforms.core.ragged import Ints, Ragged
from tokenloom.transforms.core.records import Completion
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import Built, Example, RowRejects, encode, input_columns
from tokenloom.transforms.tokenize.sequences import framed, inner_bounds
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.truncation import Budget


class Seq2Seq:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._rules = rules
        self._builder = TextBuilder(codec.staged, rules)
        self._max_length = Budget.of(rules).max_length
        frame = codec.encoders.reference.single
        self._opening, self._closing = frame.opening, frame.closing
        # A target must end, also where the tokenizer adds nothing.
        self._stop = frame.closing if codec.staged.eos_id in frame.closing else codec.eos

    def examples(self, record: Completion) -> Sequence[Example]:
        source = self._builder.text(record.prompt)
        return (Example((source, self._builder.unterminated("", record.answer))),)

    def build(self, examples: Sequence[Example]) -> Built:
        rejects = RowRejects()
        source, source_before = self._sources(examples, rejects)
        target, target_before = self._targets(examples, rejects)
        before = np.maximum(source_before, target_before)
        rejects.add_overflow(before, self._rules)
        no_room = len(self._opening) + max(len(self._closing), len(self._stop)) >= self._max_length
        rejects.add(
            np.full(len(examples), no_room),
            Reason.TOO_LONG,
            "The special tokens alone fill the max length.",
        )
        terminates = self._rules.overflow is Overflow.TERMINATE
        metadata = {
            "length_before": before,
            "length_after": np.maximum(source.lengths, target.lengths),
            "prompt_before": source_before,
            "prompt_after": source.lengths,
            "answer_before": target_before,
            "answer_after": target.lengths,
            "tokens": source.lengths + target.lengths,
            "trained_tokens": target.lengths,
            "unknown_tokens": self._codec.count_unknown(source) + self._codec.count_unknown(target),
            "truncated": before > self._max_length,
            "unterminated": (target.lengths < target_before) & (not terminates),
        }
        return Built(input_columns(source) | {"labels": target.to_arrow()}, metadata, rejects)

    def _sources(self, examples: Sequence[Example], rejects: RowRejects) -> tuple[Ragged, Ints]:
        """A source keeps its special tokens, however it is cut."""
        ids = encode(self._codec, [example.texts[0] for example in examples]).ids
        start, stop = inner_bounds(ids, self._opening, self._closing)
        rejects.add(start == stop, Reason.EMPTY_PROMPT, "The source has no tokens.")
        special = len(self._opening) + len(self._closing)
        before = stop - start + special
        kept = np.minimum(stop - start, max(self._max_length - special, 0))
        if self._rules.truncation_mode is TruncationMode.KEEP_END:
            start = stop - kept
        return framed(ids.slice(start, start + kept), self._opening, self._closing), before

    def _targets(self, examples: Sequence[Example], rejects: RowRejects) -> tuple[Ragged, Ints]:
        ids = encode(self._codec, [example.texts[1] for example in examples]).ids
        start, stop = inner_bounds(ids, self._opening, self._stop)
        rejects.add(start == stop, Reason.EMPTY_ANSWER, "The target has no tokens.")
        before = len(self._opening) + stop - start + len(self._stop)
        closed = (before <= self._max_length) | (self._rules.overflow is Overflow.TERMINATE)
        room = np.maximum(self._max_length - len(self._opening) - closed * len(self._stop), 0)
        kept = ids.slice(start, np.minimum(stop, start + room))
        return framed(kept, self._opening, self._stop, closed), before
