"""Hashes of word n-grams, which ignore letter case, spacing and punctuation."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from tokenloom.transforms.core.ragged import Ints, Ragged, ints, offsets_of
from tokenloom.transforms.core.records import (
    Completion,
    Conversation,
    Judged,
    LabelledText,
    Pair,
    Prompt,
    Ranking,
    Record,
)
from tokenloom.transforms.postprocess.exchange.tables import Hashes

# Scripts that put no spaces between words, by how Unicode names their characters.
_UNSPACED = ("CJK ", "HIRAGANA ", "KATAKANA ", "THAI ", "LAO ", "KHMER ", "MYANMAR ")
_CHARACTERS_AT_A_TIME = 1 << 20
# Any odd number has an inverse among 64-bit integers.
_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 2**64)


class _CharacterMap(dict[int, str | None]):
    """A table for `str.translate` that normalizes a character when it first meets it."""

    def __init__(self, punctuation: str | None) -> None:
        self._punctuation = punctuation

    def __missing__(self, code: int) -> str | None:
        character = chr(code)
        category = unicodedata.category(character)
        if category[0] in "LN" and unicodedata.name(character, "").startswith(_UNSPACED):
            self[code] = f" {character}"
        elif category[0] in "LNM" or character.isspace():
            self[code] = character
        else:
            self[code] = None if category == "Cf" else self._punctuation
        return self[code]


_SPLITTING = _CharacterMap(" ")
_JOINING = _CharacterMap(None)
# For `bytes.translate`: a space for each ASCII character that is no part of a word.
_ASCII_GAPS = bytes(code if code > 127 or chr(code).isalnum() else ord(" ") for code in range(256))


def words_of(text: str, punctuation_splits: bool = True) -> list[str]:
    """
    >>> words_of("Janet’s  DUCKS: 鸭蛋"), words_of("Janet’s $1,000", punctuation_splits=False)
    (['janet', 's', 'ducks', '鸭', '蛋'], ['janets', '1000'])
    """
    folded = unicodedata.normalize("NFKC", text).casefold()
    return folded.translate(_SPLITTING if punctuation_splits else _JOINING).split()


def _composed_signs(text: str) -> str:
    """Only U+0338 composes with an ASCII gap, as in "≠". So this text normalizes piece by piece."""
    return unicodedata.normalize("NFKC", text) if "\u0338" in text else text


def _hashes_of(words: Iterable[str]) -> bytes:
    return b"".join(map(xxhash.xxh3_64_digest, map(str.encode, words)))


class HashedWords:
    """A 64-bit hash of each word of several texts, end to end."""

    def __init__(self, words: Hashes, lengths: Ints) -> None:
        self._words, self.lengths, self.offsets = words, lengths, offsets_of(lengths)

    @staticmethod
    def of_words(texts: Iterable[Sequence[str]]) -> "HashedWords":
        digests = list(map(_hashes_of, texts))
        return HashedWords(np.frombuffer(b"".join(digests), "<u8"), ints(map(len, digests)) // 8)

    @staticmethod
    def of_texts(texts: Iterable[str]) -> "HashedWords":
        """Equals `of_words(map(words_of, texts))`. Arrow cuts the texts into pieces at ASCII gaps,
        and Python sees each distinct piece only once."""
        spaced = [_composed_signs(text).encode().translate(_ASCII_GAPS) for text in texts]
        pieces = pc.ascii_split_whitespace(
            pa.array(spaced, pa.large_binary()).view(pa.large_string())
        )
        coded = pc.dictionary_encode(pieces.flatten())
        lowered = pc.ascii_lower(coded.dictionary).view(pa.large_binary()).to_numpy(False)
        digests = list(map(xxhash.xxh3_64_digest, lowered))
        others = np.flatnonzero(~pc.ascii_is_alnum(coded.dictionary).to_numpy(False))
        for at, piece in zip(others, coded.dictionary.take(others).to_pylist(), strict=True):
            digests[at] = _hashes_of(words_of(piece))
        counts = ints(map(len, digests)) // 8
        of_distinct = Ragged(np.frombuffer(b"".join(digests), "<u8"), offsets_of(counts))
        words = of_distinct.take(coded.indices.to_numpy())
        return HashedWords(words.values, np.diff(words.offsets[pieces.offsets.to_numpy()]))

    def grams(self, size: int) -> tuple[Hashes, Ints]:
        """A hash of every `size` words in a row, and the text that they are in."""
        starts = np.flatnonzero(self._words_left >= size)
        return self._hashes(starts, starts + size), self._owners[starts]

    def grams_or_whole(self, size: int) -> tuple[Hashes, Ints]:
        """As `grams`, but a shorter text gives one hash of all its words."""
        is_first = self._words_left == self.lengths[self._owners]
        starts = np.flatnonzero((self._words_left >= size) | is_first)
        ends = starts + np.minimum(self._words_left[starts], size)
        return self._hashes(starts, ends), self._owners[starts]

    def _hashes(self, starts: Ints, ends: Ints) -> Hashes:
        sums, inverses = self._polynomial
        return (sums[ends] - sums[starts]) * inverses[starts]

    @cached_property
    def _polynomial(self) -> tuple[Hashes, Hashes]:
        """Running sums of each word times a power, and what divides each power out again."""
        powers, inverses = (
            np.cumprod(np.full(len(self._words), base, np.uint64), dtype=np.uint64)
            for base in (_BASE, _INVERSE)
        )
        return np.concatenate([np.zeros(1, np.uint64), np.cumsum(self._words * powers)]), inverses

    @cached_property
    def _owners(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def _words_left(self) -> Ints:
        return self.offsets[1:][self._owners] - np.arange(len(self._words))


def hashed_batches(
    records: Sequence[Record], with_system: bool
) -> Iterator[tuple[int, HashedWords]]:
    """The records' words in batches of bounded size, each with its first record's position."""
    batch: list[str] = []
    size = 0
    for done, record in enumerate(records, start=1):
        batch.append("\n".join(_texts(record, with_system)))
        size += len(batch[-1])
        if size >= _CHARACTERS_AT_A_TIME or done == len(records):
            yield done - len(batch), HashedWords.of_texts(batch)
            batch, size = [], 0


def _texts(record: Record, with_system: bool) -> list[str]:
    """The texts of a record.

    The system turn is optional, since a great many different records can share it.
    """
    if isinstance(record, Conversation):
        texts = []
        for message in record.messages:
            if with_system or message["role"] not in ("system", "developer"):
                texts += [message.get("reasoning_content", ""), message["content"]]
                texts += [_call_text(call) for call in message.get("tool_calls", ())]
        return texts
    if isinstance(record, Completion):
        return [record.prompt, record.answer]
    if isinstance(record, Pair):
        chosen = _texts(record.chosen, with_system)
        return chosen + [t for t in _texts(record.rejected, with_system) if t not in chosen]
    if isinstance(record, Ranking):
        return list(dict.fromkeys(t for pair in record.pairs for t in _texts(pair, with_system)))
    if isinstance(record, Prompt):
        request = record.request
        return [request] if isinstance(request, str) else _texts(request, with_system)
    if isinstance(record, Judged):
        return _texts(record.example, with_system)
    if isinstance(record, LabelledText):
        return [record.text, record.text_pair or ""]
    return [record.text]


def _call_text(call: dict[str, Any]) -> str:
    """A call as text. In Python's spelling, an argument's line breaks would stick to its words."""
    return str(call["function"]).replace("\\n", " ").replace("\\t", " ")
