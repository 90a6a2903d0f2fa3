"""WordPiece (BERT) and Unigram (T5, XLM-R): each distinct word is encoded only once.

These tokenizers split a text at white space before anything else looks at it, so a text's ids are
those of its words, one after another. Most words of any text have been seen before.
"""

import string
import threading
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.transforms.core.ragged import (
    Flags,
    Ints,
    Ragged,
    ints,
    offsets_of,
    one_after_another,
)
from tokenloom.transforms.encoders.encoder import Encoded, Unsupported
from tokenloom.transforms.encoders.fast.config import Config, normalizers, pre_tokenizers
from tokenloom.transforms.encoders.fast.wordpiece import AsciiWords, is_bert
from tokenloom.transforms.encoders.reference import ReferenceEncoder
from tokenloom.transforms.encoders.text_column import TextColumn

# About 100 MB. A full cache starts again, and soon has the common words back.
_MOST_WORDS = 500_000
# In bytes. A longer one, such as a sentence of a script without spaces, will hardly come again.
_LONGEST_WORD = 48

# SentencePiece's normalizer deletes these. Where one begins a text, the reference's offsets are
# shifted in all of the words after it.
_DELETED = r"[\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f]"

# A byte goes on with a word, begins one, or is one.
_INSIDE, _FIRST, _ALONE = range(3)

_SPLITS_AT_SPACES = {"BertPreTokenizer", "WhitespaceSplit", "Whitespace"}
_STAYS_IN_A_WORD = {
    *_SPLITS_AT_SPACES,
    *("BertNormalizer", "Precompiled", "Lowercase", "StripAccents", "Strip"),
    *("NFC", "NFD", "NFKC", "NFKD", "Punctuation", "Digits"),
}


def is_wordpiece_or_unigram(config: Config) -> bool:
    return config["model"]["type"] in ("WordPiece", "Unigram")


class WordCache:
    name = "word-cache"

    def __init__(self, config: Config, reference: ReferenceEncoder) -> None:
        splitters, added = pre_tokenizers(config), config["added_tokens"]
        if not splitters or splitters[0]["type"] not in _SPLITS_AT_SPACES:
            raise Unsupported("this tokenizer does not split a text at white space")
        spelled = "".join(token["content"] for token in added)
        if any(map(str.isspace, spelled)) or not all(
            map(_stays_in_a_word, normalizers(config) + splitters)
        ):
            raise Unsupported("this tokenizer's tokens for a word can depend on its neighbours")
        self._reference = reference
        self._splits_chinese = spelled.isascii() and any(
            step.get("handle_chinese_chars") for step in normalizers(config)
        )
        self._deletes = any(step["type"] == "Precompiled" for step in normalizers(config))
        # These take in the white space around them, which is another word's.
        self._swallowing = [token["id"] for token in added if token["lstrip"] or token["rstrip"]]
        self._byte_kinds = _byte_kinds(config)
        self._ascii_words = AsciiWords.of(config)
        # Threads share an encoder, and `_known` and `_ids` change together.
        self._lock = threading.Lock()
        # Each known word's row in `_ids`.
        self._known: dict[bytes, int] = {}
        self._ids = Ragged.of([])

    def encode_column(self, texts: TextColumn) -> Encoded:
        data = texts.utf8
        bounds = self._word_bounds(data)
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data.values)]
        words = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
        coded = pc.dictionary_encode(words)
        with self._lock:
            by_distinct = self._ids_of(coded.dictionary)
        by_word = by_distinct.take(coded.indices.to_numpy())
        ids = Ragged(by_word.values, by_word.offsets[np.searchsorted(bounds, data.offsets)])

        boundaries = texts.boundaries
        positions = boundaries.values + np.repeat(data.starts, boundaries.lengths)
        word = np.searchsorted(bounds, positions, "right") - 1
        ended = by_word.offsets[word] - np.repeat(ids.starts, boundaries.lengths)
        begun = ended.copy()
        if len(inside := np.flatnonzero(positions > bounds[word])):
            chosen, counts = np.unique(word[inside], return_counts=True)
            within = Ragged((positions - bounds[word])[inside], offsets_of(counts))
            bounded = TextColumn(words.take(chosen).cast(pa.large_string()), within)
            located = self._reference.encode_column(bounded)
            ended[inside] += located.ended.values
            begun[inside] += located.begun.values
        encoded = Encoded(ids, boundaries.like(ended), boundaries.like(begun))
        if len(rows := np.flatnonzero(self._known_to_differ(texts, ids))):
            return encoded.replace(rows, self._reference.encode_column(texts.take(rows)))
        return encoded

    def _known_to_differ(self, texts: TextColumn, ids: Ragged) -> Flags:
        differs: Flags = ids.count(np.isin(ids.values, self._swallowing)) > 0
        if self._deletes and len(texts.boundaries.values):
            differs |= pc.match_substring_regex(texts.array, _DELETED).to_numpy(False)
        return differs

    def _word_bounds(self, texts: Ragged) -> Ints:
        """A word starts with its text or at a space. Under BERT, one also starts at a line break
        and a Chinese character, and a punctuation mark is a word of its own."""
        data = texts.values
        kinds = np.frombuffer(data.tobytes().translate(self._byte_kinds), np.uint8)
        starts = np.ones(len(data) + 1, bool)
        np.not_equal(kinds, _INSIDE, out=starts[:-1])
        starts[1:] |= kinds == _ALONE
        if self._splits_chinese:
            # U+4E00 to U+9FFF, by their first two bytes.
            leads = np.flatnonzero(data - np.uint8(0xE4) < 6)
            starts[leads[(data[leads] > 0xE4) | (data[leads + 1] >= 0xB8)]] = True
        starts[texts.starts] = True
        return np.flatnonzero(starts)

    def _ids_of(self, words: pa.LargeBinaryArray) -> Ragged:
        """The ids of words that are all different, from the cache where it has them."""
        if len(self._known) > _MOST_WORDS:
            self._known, self._ids = {}, Ragged.of([])
        distinct = words.to_numpy(False)
        rows = np.fromiter(map(self._known.get, distinct, repeat(-1)), np.int64, len(distinct))
        long = pc.binary_length(words).to_numpy() > _LONGEST_WORD
        # Short words come first, so that the long ones can be cut off again.
        short, passing = np.flatnonzero((rows < 0) & ~long), np.flatnonzero(long)
        ids = self._ids
        if len(new := np.concatenate([short, passing])):
            rows[new] = np.arange(len(new)) + len(ids)
            ids = one_after_another(ids, self._encode(distinct[new].tolist()))
            self._known.update(zip(distinct[short], rows[short].tolist(), strict=True))
            offsets = ids.offsets[: len(self._known) + 1]
            self._ids = Ragged(ids.values[: offsets[-1]], offsets)
        return ids.take(rows)

    def _encode(self, words: list[bytes]) -> Ragged:
        known = (
            list(map(self._ascii_words.ids, words)) if self._ascii_words else [None] * len(words)
        )
        others = [row for row, ids in enumerate(known) if ids is None]
        encoded = self._reference.encode(
            [words[row].decode() for row in others], [()] * len(others)
        )
        return Ragged.of([ids or () for ids in known]).replace(ints(others), encoded.ids)


def _byte_kinds(config: Config) -> bytes:
    """For each byte, its place in a word. Smaller words are far more often known already."""
    kinds = bytearray([_INSIDE] * 256)
    kinds[ord(" ")] = _FIRST
    if is_bert(config):
        added = config["added_tokens"]
        kinds[ord("\n")] = _FIRST
        for sign in set(string.punctuation).difference(*(token["content"] for token in added)):
            kinds[ord(sign)] = _ALONE
    return bytes(kinds)


def _stays_in_a_word(step: Config) -> bool:
    if step["type"] == "Metaspace":
        return bool(step["prepend_scheme"] != "first")
    if step["type"] == "Replace":
        squeezes_spaces = (step["pattern"], step["content"]) == ({"Regex": " {2,}"}, " ")
        return squeezes_spaces or " " not in step["pattern"].get("String", " ")
    return step["type"] in _STAYS_IN_A_WORD
