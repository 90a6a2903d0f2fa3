"""The task text: every token is trained, and a long document becomes several rows."""

from collections.abc import Sequence

import numpy as np

from tokenloom.transforms.core.ragged import Ints, Ragged, offsets_of, repeated, side_by_side
from tokenloom.transforms.core.records import Document
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import (
    Built,
    Example,
    RowRejects,
    encode,
    input_columns,
    sides_of,
)
from tokenloom.transforms.tokenize.sequences import add_opening
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.truncation import Budget
from tokenloom.transforms.tokenize.weights import all_masked


class Text:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._rules = rules
        self._builder = TextBuilder(codec.staged, rules)

    def examples(self, record: Document) -> Sequence[Example]:
        if not self._builder.weigher.of_answers:
            raise all_masked()
        return (Example((self._builder.unterminated("", record.text),)),)

    def build(self, examples: Sequence[Example]) -> Built:
        body = encode(self._codec, sides_of(examples)[0]).ids
        every = np.ones(len(body), bool)
        opening = add_opening(self._codec, body, every)
        documents = side_by_side(opening, body, repeated(self._codec.eos, every))
        rejects = RowRejects()
        rejects.add(body.lengths == 0, Reason.EMPTY_TEXT, "The text has no tokens.")
        rejects.add_overflow(documents.lengths, self._rules)

        owners, lengths = windows(documents.lengths, Budget.of(self._rules).max_length)
        ids = Ragged(documents.values, offsets_of(lengths))
        columns = input_columns(ids)
        whole = ("length_before", "length_after", "answer_before", "answer_after")
        metadata = dict.fromkeys((*whole, "tokens", "trained_tokens"), lengths)
        metadata["unknown_tokens"] = self._codec.count_unknown(ids)
        weighed = self._builder.weigher.weigh(ids, np.ones(len(ids.values), bool), None)
        columns |= {"labels": columns["input_ids"], **weighed.columns}
        return Built(columns, metadata | weighed.metadata, rejects, owners)


def windows(lengths: Ints, max_length: int) -> tuple[Ints, Ints]:
    """Each window's document and length. A last window of one token, with nothing to predict it
    from, takes another from the window before.

    >>> [part.tolist() for part in windows(np.array([3, 10, 9]), 4)]
    [[0, 1, 1, 1, 2, 2, 2], [3, 4, 4, 2, 4, 3, 2]]
    """
    counts = -(-lengths // max_length)
    last = np.cumsum(counts) - 1
    sizes = np.full(counts.sum(), max_length)
    sizes[last] = lengths - (counts - 1) * max_length
    if max_length > 2:
        lonely = last[(sizes[last] == 1) & (counts > 1)]
        sizes[lonely] += 1
        sizes[lonely - 1] -= 1
    return np.repeat(np.arange(len(lengths)), counts), sizes
