"""A staged tokenizer at work. Its encoders are loaded on first use, once for each process."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.core.ragged import Ints, Ragged, ints
from tokenloom.transforms.encoders.encoder import Encoded, Encoder, Marks, Span
from tokenloom.transforms.encoders.fastokens import FastEncoder
from tokenloom.transforms.encoders.literal import LiteralEncoder
from tokenloom.transforms.encoders.reference import ReferenceEncoder
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage, join


class Encoders:
    def __init__(self, backend: str) -> None:
        self._backend = backend
        self.reference = ReferenceEncoder(backend)

    @functools.cached_property
    def fast(self) -> Encoder:
        """Raises Unsupported."""
        return FastEncoder(self._backend, self.reference)

    @functools.cached_property
    def literal(self) -> LiteralEncoder:
        return LiteralEncoder(self._backend)


_LOADING = threading.Lock()
_LOADED: dict[str, Encoders] = {}
# A run has one tokenizer. A notebook that tries many should not keep them all.
_MOST_LOADED = 4


def load_encoders(staged: StagedTokenizer, storage: Storage) -> Encoders:
    with _LOADING:
        key = staged.vocabulary_fingerprint
        encoders = _LOADED.pop(key, None) or Encoders(_read_backend(staged, storage))
        _LOADED[key] = encoders
        if len(_LOADED) > _MOST_LOADED:
            del _LOADED[next(iter(_LOADED))]
        return encoders


def _read_backend(staged: StagedTokenizer, storage: Storage) -> str:
    url = join(staged.folder, "tokenizer.json")
    try:
        return storage.read(url).decode()
    except OSError as error:
        raise TokenloomError(printable(f"Cannot read the tokenizer at {url}: {error}")) from error


@dataclass(frozen=True)
class TextEncoder:
    """One choice of encoder, and what the tasks need to know about special tokens."""

    staged: StagedTokenizer
    encoders: Encoders
    encoder: Encoder

    def encode(
        self, texts: Sequence[str], marks: Marks, literal: Sequence[Sequence[Span]]
    ) -> Encoded:
        """Control strings in a text's `literal` spans stay text."""
        rows = [row for row, spans in enumerate(literal) if spans]
        if not rows:
            return self.encoder.encode(texts, marks)
        others = self.encoder.encode(
            ["" if spans else text for text, spans in zip(texts, literal, strict=True)],
            [() if spans else row for row, spans in zip(marks, literal, strict=True)],
        )
        chosen = [(texts[row], marks[row], literal[row]) for row in rows]
        return others.replace(ints(rows), self.encoders.literal.encode(chosen))

    def stop_ids(self, stop: str) -> Sequence[int]:
        """The tokens that end a turn: EOS where the template has no terminator."""
        return _ids_of(self.encoders.reference, stop) or self.eos

    @property
    def eos(self) -> tuple[int, ...]:
        return () if self.staged.eos_id is None else (self.staged.eos_id,)

    def count_unknown(self, ids: Ragged) -> Ints:
        if self.staged.unk_id is None or not self.encoders.reference.has_unknown:
            return np.zeros(len(ids), np.int64)
        return ids.count(ids.values == self.staged.unk_id)


@functools.lru_cache(maxsize=8)
def _ids_of(encoder: Encoder, text: str) -> tuple[int, ...]:
    return tuple(encoder.encode([text], [()]).ids.values.tolist())
