"""The library gigatoken, and with it SentencePiece BPE (Llama 2, Mistral, Gemma)."""

import re
import threading

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.transforms.core.ragged import Array, Ragged, ints, offsets_of
from tokenloom.transforms.encoders.encoder import Encoded, Unsupported
from tokenloom.transforms.encoders.fast.bpe import BpeEncoder, loading_library
from tokenloom.transforms.encoders.fast.config import Config, normalizers, pre_tokenizers
from tokenloom.transforms.encoders.literal import any_of
from tokenloom.transforms.encoders.reference import ReferenceEncoder
from tokenloom.transforms.encoders.text_column import TextColumn, utf8_of

# In bytes of text. The library's cache of words has no bound, and this is the way to empty it.
_RELOAD_AFTER = 1 << 27

_SPACE = "▁"
_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")
_PREPEND = {"type": "Prepend", "prepend": _SPACE}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}


class GigatokenLibrary:
    """A loaded tokenizer, which one thread uses at a time. Raises Unsupported."""

    def __init__(self, backend: bytes) -> None:
        self._backend, self._lock = backend, threading.Lock()
        with loading_library("gigatoken"):
            self._load()

    def _load(self) -> None:
        import gigatoken

        self._tokenizer, self._bytes_seen = gigatoken.Tokenizer.from_json(self._backend), 0

    def encode(self, texts: TextColumn) -> Ragged:
        """The ids, text by text: three times as fast as a batch, which forgets its words each
        time."""
        with self._lock:
            if self._bytes_seen > _RELOAD_AFTER:
                del self._tokenizer  # Or both would be in memory at once.
                self._load()
            self._bytes_seen += len(texts.utf8.values)
            utf8 = texts.array.view(pa.large_binary()).to_numpy(False)
            rows = list(map(self._tokenizer.backend.encode, utf8))
        ids = np.concatenate([np.zeros(0, np.uint32), *rows]).view(np.int32)
        return Ragged(ids, offsets_of(ints(map(len, rows))))


def is_sentencepiece_bpe(config: Config) -> bool:
    return config["model"]["type"] == "BPE" and bool(config["model"].get("byte_fallback"))


class Gigatoken(BpeEncoder):
    name = "gigatoken"

    def __init__(self, config: Config, reference: ReferenceEncoder) -> None:
        if normalizers(config) not in ([], [_REPLACE], [_PREPEND, _REPLACE]):
            raise Unsupported("this tokenizer changes a text before it encodes it")
        sizes = {
            token: 1 if _BYTE_TOKEN.fullmatch(piece) else len(piece.replace(_SPACE, " ").encode())
            for piece, token in config["model"]["vocab"].items()
        }
        super().__init__(config, reference, sizes)
        added = config["added_tokens"]
        self._added = any_of([token["content"] for token in added]).pattern
        self._is_added = np.isin(np.arange(len(self._sizes)), [token["id"] for token in added])
        # Metaspace adds no space to a text that begins with one. Prepend does.
        self._prepends = _PREPEND in normalizers(config)
        schemes = {step.get("prepend_scheme") for step in pre_tokenizers(config)}
        self._at_start = self._prepends or bool(schemes & {"first", "always"})
        self._after_added = bool(added) and (self._prepends or "always" in schemes)
        self._library = GigatokenLibrary(msgspec.json.encode(config))

    def call_library(self, texts: TextColumn) -> Ragged:
        return self._library.encode(texts)

    def encode_column(self, texts: TextColumn) -> Encoded:
        # In a text, the sign that stands for a space has three bytes and not one.
        has_sign = pc.match_substring_regex(texts.array, _SPACE).to_numpy(zero_copy_only=False)
        return self.encode_avoiding(texts, has_sign)

    def token_sizes(self, texts: TextColumn, ids: Ragged) -> Array:
        """A space that the tokenizer puts before a run of text is no byte of that text."""
        sizes = super().token_sizes(texts, ids)
        if not self._at_start or not len(sizes):
            return sizes
        runs, firsts = texts.utf8, ids.starts
        if self._after_added:
            runs = utf8_of(pc.split_pattern_regex(texts.array, self._added).flatten())
            added = np.flatnonzero(self._is_added.take(ids.values, mode="clip"))
            firsts = np.sort(np.concatenate([firsts, added + 1]))
            if len(firsts) != len(runs):
                return sizes  # They will not add up.
        spaced = (runs.lengths > 0) & (self._prepends | ~runs.matches(0, b" "))
        firsts = firsts[spaced & (firsts < len(sizes))]
        sizes[firsts[~self._is_added.take(ids.values[firsts], mode="clip")]] -= 1
        return sizes
