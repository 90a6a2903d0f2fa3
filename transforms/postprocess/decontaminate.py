"""Decontamination: finds the records that share word n-grams with an evaluation set."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.transforms.core.ragged import Ints, ints
from tokenloom.transforms.core.records import RawRecords, Record
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.normalize.questions import ItemReader, requests_in
from tokenloom.transforms.postprocess.drops import drop_table, merged_drops
from tokenloom.transforms.postprocess.exchange.tables import Hashes
from tokenloom.transforms.postprocess.sidecars.ngrams import (
    HashedWords,
    hashed_batches,
    words_of,
)

_BITMAP_BITS = 24
# A question of fewer words, such as "Neural networks:", is also in records that have no part in it.
_IDENTIFYING_WORDS = 6
_LONGEST_SHORT_PROMPT = 200
# Of the punctuation, only these tell one short sum from another.
_OPERATORS = "-*/%()"
# In the column `words` of an index, and as a drop's measure: the entry stands for an equal prompt.
EQUAL_PROMPT = 0


def grams_of_items(items: RawRecords, size: int, file: int, line_offset: int) -> pa.Table:
    """Every `size` words in a row of any field, and the whole question if it is shorter.

    No other short field counts, or the answer "4" would match half of the input. Punctuation is
    read both as a space and as absent, so "don't" is found as "don t" and as "dont".
    """
    texts, lines, short, short_lines = [], [], [], []
    reader = ItemReader()
    for item, line in zip(items.values, items.lines, strict=True):
        question, others = reader.read(item)
        identifies = _identifies(words_of(question), size)
        if not identifies and (spelling := _spelling(question)):
            short.append(spelling)
            short_lines.append(line)
        for text in dict.fromkeys((question, *others)):
            for words in _readings(text):
                if len(words) >= size or (identifies and text == question):
                    texts.append(words)
                    lines.append(line)
    hashed = HashedWords.of_words(texts)
    hashes, owners = hashed.grams_or_whole(size)
    sizes = np.minimum(hashed.lengths[owners], size)
    return pa.table(
        {
            "hash": np.concatenate([hashes, _hashes_of(short)]),
            "words": np.concatenate([sizes, np.full(len(short), EQUAL_PROMPT)]),
            "file": np.full(len(hashes) + len(short), file),
            "line": np.concatenate([ints(lines)[owners], ints(short_lines)]) + line_offset,
        }
    )


def _identifies(words: list[str], size: int) -> bool:
    """Whether a question is long enough to be sought inside other text. A lone letter or digit is
    half a word, and a Chinese character three quarters.

    >>> [_identifies(words_of(it), 13) for it in ("What is the capital of Peru?", "1+2+3+4+5+6=")]
    [True, False]
    """
    length = sum(1 if len(word) > 1 else 0.5 if word.isascii() else 0.75 for word in words)
    return length >= _IDENTIFYING_WORDS or len(words) >= size


def _spelling(prompt: str) -> str:
    """What two equal prompts share.

    >>> _spelling("Neural  Networks:"), _spelling("-4 + (-3.5) = ?")
    ('neuralnetworks', '-4+(-3.5)=')
    """
    text = unicodedata.normalize("NFKC", prompt).casefold()
    return "".join(
        it
        for at, it in enumerate(text)
        if unicodedata.category(it)[0] in "LMNS"
        or it in _OPERATORS
        or (it == "." and text[at + 1 : at + 2].isdigit())
    )


def _hashes_of(spellings: list[str]) -> Hashes:
    return np.array([xxhash.xxh3_64_intdigest(it.encode()) for it in spellings], np.uint64)


def index_of(grams: Sequence[pa.Table]) -> pa.Table:
    """Sorted by hash, with the first item that has each."""
    whole = pa.concat_tables(grams)
    return whole.take(np.unique(whole["hash"].to_numpy(), return_index=True)[1])


class EvaluationIndex:
    def __init__(self, index: pa.Table) -> None:
        self._hashes, self._words, self._files, self._lines = (
            index[name].to_numpy() for name in ("hash", "words", "file", "line")
        )
        self._sizes = np.setdiff1d(self._words, [EQUAL_PROMPT])[::-1].tolist()
        self.has_short_questions = EQUAL_PROMPT in self._words
        # Of the hashes' leading bits. It spares nearly every n-gram the binary search.
        self._bitmap = np.zeros(1 << _BITMAP_BITS, bool)
        self._bitmap[self._hashes >> (64 - _BITMAP_BITS)] = True

    def overlaps(self, records: Sequence[Record], unformatted: Sequence[Record] = ()) -> pa.Table:
        """A table of drops. Each names the item of the record's first longest match.

        `unformatted` holds the same records without the text that a prompt format puts around a
        request, since only the request itself can equal a short question.
        """
        drops = []
        for start, hashed in hashed_batches(records, with_system=True):
            for size in self._sizes:
                hashes, owners = hashed.grams(size)
                drops.append(self._drops(hashes, start + owners, size))
        if self.has_short_questions:
            prompts = [
                (at, _spelling(prompt))
                for at, record in enumerate(unformatted or records)
                for prompt in requests_in(record)
                if len(prompt) <= _LONGEST_SHORT_PROMPT
            ]
            hashes = _hashes_of([spelling for _, spelling in prompts])
            drops.append(self._drops(hashes, ints(at for at, _ in prompts), EQUAL_PROMPT))
        return merged_drops(drops)

    def _drops(self, hashes: Hashes, owners: Ints, measure: int) -> pa.Table:
        found, entries = self._look_up(hashes)
        matched, firsts = np.unique(owners[found], return_index=True)
        item = self._files[entries[firsts]], self._lines[entries[firsts]]
        return drop_table(matched, Reason.CONTAMINATED, *item, measure)

    def _look_up(self, hashes: Hashes) -> tuple[Ints, Ints]:
        """Which of the hashes are in the index, and where."""
        likely = np.flatnonzero(self._bitmap[hashes >> (64 - _BITMAP_BITS)])
        entries = np.searchsorted(self._hashes, hashes[likely]) % len(self._hashes)
        is_there = self._hashes[entries] == hashes[likely]
        return likely[is_there], entries[is_there]


def _readings(text: str) -> Iterator[list[str]]:
    yield (split := words_of(text))
    if (joined := words_of(text, punctuation_splits=False)) != split:
        yield joined
