"""The task classify: a text or a pair of texts, and one integer."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.ragged import Flags, Ragged, repeated, side_by_side
from tokenloom.transforms.core.records import LabelledText
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import (
    Built,
    Example,
    RowRejects,
    RowText,
    encode,
    input_columns,
)
from tokenloom.transforms.tokenize.sequences import inner_bounds
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.truncation import Budget, share_longest_first

_NO_TEXT = RowText("")


class Classify:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._rules = rules
        self._builder = TextBuilder(codec.staged, rules)
        self._classes = {name: position for position, name in enumerate(rules.labels)}
        self._single = codec.encoders.reference.single
        self._pair = codec.encoders.reference.pair

    def examples(self, record: LabelledText) -> Sequence[Example]:
        second = self._builder.text(record.text_pair) if record.text_pair else _NO_TEXT
        return (Example((self._builder.text(record.text), second), self._class_of(record.label)),)

    def build(self, examples: Sequence[Example]) -> Built:
        paired = np.array([example.texts[1] is not _NO_TEXT for example in examples])
        first, second = (self._texts(examples, side) for side in (0, 1))
        special = np.where(paired, self._pair.size, self._single.size)
        before = first.lengths + second.lengths + special
        room = np.maximum(Budget.of(self._rules).max_length - special, 0)
        kept = share_longest_first(first.lengths, second.lengths, room)
        ids, types = self._framed(first.slice(0, kept[0]), second.slice(0, kept[1]), paired)

        rejects = RowRejects()
        rejects.add(first.lengths == 0, Reason.EMPTY_TEXT, "The text has no tokens.")
        rejects.add_overflow(before, self._rules)
        rejects.add(
            room < 1 + paired, Reason.TOO_LONG, "The special tokens alone fill the max length."
        )
        columns = input_columns(ids) | {
            "token_type_ids": types.to_arrow(),
            "labels": pa.array([example.label for example in examples], pa.int64()),
        }
        metadata = {
            **dict.fromkeys(("length_before", "prompt_before"), before),
            **dict.fromkeys(("length_after", "prompt_after", "tokens"), ids.lengths),
            "unknown_tokens": self._codec.count_unknown(ids),
            "truncated": ids.lengths < before,
        }
        return Built(columns, metadata, rejects)

    def _class_of(self, label: int | str) -> int:
        if isinstance(label, str):
            if label in self._classes:
                return self._classes[label]
            detail = f'The label "{printable(label[:80])}" is none of the known classes.'
        elif self._classes and label not in range(len(self._rules.labels)):
            detail = (
                f"The label is not between 0 and {len(self._rules.labels) - 1}, the named classes."
            )
            if label == -1:
                detail = (
                    "The label is -1, which marks a record without one. Leave such records out "
                    'with --where "label | int != -1".'
                )
        elif -(2**63) <= label < 2**63:
            return int(label)
        else:
            detail = "The label does not fit in 64 bits."
        raise Rejected(Reason.INVALID_LABEL, detail)

    def _texts(self, examples: Sequence[Example], side: int) -> Ragged:
        ids = encode(self._codec, [example.texts[side] for example in examples]).ids
        return ids.slice(*inner_bounds(ids, self._single.opening, self._single.closing))

    def _framed(self, first: Ragged, second: Ragged, paired: Flags) -> tuple[Ragged, Ragged]:
        """The ids and token types with the special tokens around the texts.

        Each row has the gaps of one of the two frames, and nothing of the other's.
        """
        ids, types = [], []
        for place, text in enumerate((first, second, None)):
            text_type = np.zeros(len(paired), np.int8)
            for frame, where in (self._single, ~paired), (self._pair, paired):
                if place < len(frame.gaps):
                    ids.append(repeated(frame.gaps[place], where))
                    types.append(repeated(frame.gap_types[place], where, np.int8))
                if place < len(frame.text_types):
                    text_type[where] = frame.text_types[place]
            if text is not None:
                ids.append(text)
                types.append(text.like(np.repeat(text_type, text.lengths)))
        return side_by_side(*ids), side_by_side(*types)
