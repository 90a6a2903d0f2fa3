"""Loads a staged tokenizer's encoders, once for each process, and sends each text to one."""

import contextlib
import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers.models import Unigram

from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.core.ragged import Ints, Ragged, ints
from tokenloom.transforms.encoders import long_texts
from tokenloom.transforms.encoders.encoder import Encoded, EncodeError, Encoder, Span, Unsupported
from tokenloom.transforms.encoders.fast import load_fast_encoder
from tokenloom.transforms.encoders.literal import LiteralEncoder
from tokenloom.transforms.encoders.reference import ReferenceEncoder
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.encoders.text_column import Boundaries, TextColumn
from tokenloom.transforms.storage import Storage, join


class Encoders:
    """The encoders of one tokenizer."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self.reference = ReferenceEncoder(backend)
        self.is_unigram = isinstance(self.reference.backend.model, Unigram)

    @functools.cached_property
    def fast(self) -> Encoder:
        """Raises Unsupported."""
        return load_fast_encoder(self._backend, self.reference)

    @functools.cached_property
    def literal(self) -> LiteralEncoder:
        return LiteralEncoder(self._backend)


_LOADING = threading.Lock()
_LOADED: dict[str, Encoders] = {}
# A run has one tokenizer. A notebook that tries many should not keep them all.
_MOST_LOADED = 4
# In one call of an encoder. One long chat can give thousands of texts.
_MOST_CHARACTERS = 1 << 21


def load_encoders(staged: StagedTokenizer, storage: Storage) -> Encoders:
    return _load(staged.folder, staged.vocabulary_fingerprint, storage)


def preload_encoders(folder: str, vocabulary_fingerprint: str, fast: bool) -> None:
    """Loads a local staged tokenizer ahead of its use. Its arguments are small enough to wait in
    a pipe."""
    encoders = _load(folder, vocabulary_fingerprint, Storage())
    if fast:
        with contextlib.suppress(Unsupported):
            encoders.fast  # noqa: B018


def _load(folder: str, key: str, storage: Storage) -> Encoders:
    with _LOADING:
        encoders = _LOADED.pop(key, None) or Encoders(_read_backend(folder, storage))
        _LOADED[key] = encoders
        if len(_LOADED) > _MOST_LOADED:
            del _LOADED[next(iter(_LOADED))]
        return encoders


def _read_backend(folder: str, storage: Storage) -> str:
    url = join(folder, "tokenizer.json")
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
        self, texts: Sequence[str], boundaries: Boundaries, literal: Sequence[Sequence[Span]]
    ) -> Encoded:
        """Control strings in a text's `literal` spans stay text."""
        sizes = ints(map(len, texts))
        if len(texts) > 1 and sizes.sum() > _MOST_CHARACTERS:
            halves = slice(len(texts) // 2), slice(len(texts) // 2, None)
            parts = [self.encode(texts[half], boundaries[half], literal[half]) for half in halves]
            return Encoded.concatenate(parts)
        if not (rows := np.flatnonzero(sizes > long_texts.WINDOW).tolist()):
            return self._encode_whole(texts, boundaries, literal)
        short = self._encode_whole(*_blanked(rows, texts, boundaries, literal))
        long = [
            long_texts.encode_in_windows(
                self._encode_whole,
                texts[row],
                boundaries[row],
                literal[row],
                self.encoders.is_unigram,
            )
            for row in rows
        ]
        return short.replace(ints(rows), Encoded.concatenate(long))

    def _encode_whole(
        self, texts: Sequence[str], boundaries: Boundaries, literal: Sequence[Sequence[Span]]
    ) -> Encoded:
        if rows := [row for row, spans in enumerate(literal) if spans]:
            others = self._encode_whole(*_blanked(rows, texts, boundaries, literal))
            chosen = [(texts[row], boundaries[row], literal[row]) for row in rows]
            return others.replace(ints(rows), self.encoders.literal.encode(chosen))
        try:
            column = TextColumn.of(texts, boundaries)
        except UnicodeEncodeError as error:
            raise EncodeError("it holds a lone surrogate") from error
        return self.encoder.encode_column(column)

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
def _ids_of(encoder: ReferenceEncoder, text: str) -> tuple[int, ...]:
    return tuple(encoder.encode([text], [()]).ids.values.tolist())


def _blanked(
    rows: list[int], texts: Sequence[str], boundaries: Boundaries, literal: Sequence[Sequence[Span]]
) -> tuple[Sequence[str], Boundaries, Sequence[Sequence[Span]]]:
    """The batch with these rows left empty."""
    texts, boundaries, literal = list(texts), list(boundaries), list(literal)
    for row in rows:
        texts[row], boundaries[row], literal[row] = "", (), ()
    return texts, boundaries, literal
