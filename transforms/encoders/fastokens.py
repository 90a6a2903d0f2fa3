"""How many bytes of the text each token stands for, read from a tokenizer.json.

No size may be more than the token really covers. Then sizes that add up to the text's are each
exact, since no gain can hide a loss. Tokenizers for which that cannot be promised are declined.

fastokens, with the offsets that it lacks worked out from each token's length in bytes.
"""

import os
import unicodedata
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenloom.transforms.core.ragged import Ints, Ragged, ints, one_after_another
from tokenloom.transforms.encoders.encoder import (
    Encoded,
    EncodeError,
    Encoder,
    Marks,
    Mismatch,
    Panic,
    Unsupported,
    native_call,
)

Config = dict[str, Any]

_NFC = {"type": "NFC"}


def composes(config: Config) -> bool:
    """NFC can also lengthen a text, so the sizes hold only for text that it leaves alone."""
    return _NFC in _steps(config["normalizer"], "normalizers")


def token_sizes(config: Config) -> NDArray[Any]:
    """By id. The last entry, 0, is for any id beyond the vocabulary."""
    _check_supported(config)
    # A byte-level vocabulary spells each byte as one character.
    sizes = {token: len(piece) for piece, token in config["model"]["vocab"].items()}
    sizes |= {token["id"]: len(token["content"].encode()) for token in config["added_tokens"]}
    table = np.zeros(max(sizes) + 2, np.min_scalar_type(max(sizes.values())))
    table[list(sizes)] = list(sizes.values())
    return table


def _check_supported(config: Config) -> None:
    model = config["model"]
    splitters = _steps(config["pre_tokenizer"], "pretokenizers")
    if model["type"] != "BPE" or sum(step["type"] == "ByteLevel" for step in splitters) != 1:
        raise Unsupported("this tokenizer is not byte-level BPE")
    if (
        _steps(config["normalizer"], "normalizers") not in ([], [_NFC])
        or any(step.get("add_prefix_space") or step["type"] == "Metaspace" for step in splitters)
        or model.get("continuing_subword_prefix")
        or model.get("end_of_word_suffix")
    ):
        raise Unsupported("this tokenizer changes a text before it encodes it")


def _steps(part: Config | None, key: str) -> list[Config]:
    if part and part["type"] == "Sequence":
        return [step for inner in part[key] for step in _steps(inner, key)]
    return [part] if part else []


def fast_version() -> str | None:
    try:
        return version("fastokens")
    except PackageNotFoundError:
        return None


class FastEncoder:
    name = "fastokens"

    def __init__(self, backend: str, reference: Encoder) -> None:
        config = msgspec.json.decode(backend)
        self._reference = reference
        self._composes = composes(config)
        self._token_bytes = token_sizes(config)
        bare = config | dict.fromkeys(("post_processor", "truncation", "padding"))
        self._tokenizer = _load(msgspec.json.encode(bare).decode())

    def encode(self, texts: Sequence[str], marks: Marks) -> Encoded:
        try:
            sizes, byte_marks, wide = _in_bytes(texts, marks)
        except UnicodeEncodeError as error:
            raise EncodeError("it holds a lone surrogate") from error
        ids = self._ids(list(texts))
        edges = np.zeros(len(ids.values) + 1, np.int64)
        edges[1:] = self._token_bytes.take(ids.values, mode="clip")
        np.cumsum(edges, out=edges)
        row_edges = edges[ids.offsets]
        positions = byte_marks.values + np.repeat(row_edges[:-1], byte_marks.lengths)
        first_token = np.repeat(ids.starts, byte_marks.lengths)
        encoded = Encoded(
            ids,
            byte_marks.like(np.searchsorted(edges, positions, "right") - 1 - first_token),
            byte_marks.like(np.searchsorted(edges, positions, "left") - first_token),
        )
        # Where the tokens do not add up to the text, it was normalized, a token swallowed spaces,
        # the library declined it, or the library is wrong.
        doubtful = np.diff(row_edges) != sizes
        if self._composes:
            doubtful[[row for row in wide if not unicodedata.is_normalized("NFC", texts[row])]] = 1
        return self._settle(encoded, np.flatnonzero(doubtful), texts, marks)

    def _ids(self, texts: list[str]) -> Ragged:
        """A text that the library declines, as it does a byte with no token, gets no ids."""
        try:
            with native_call():
                ids, offsets = self._tokenizer.encode_batch_flat(texts)
        except Panic as panic:
            raise Mismatch(f"it panicked: {panic}") from panic
        except EncodeError:
            if len(texts) == 1:
                return Ragged.of([[]])
            middle = len(texts) // 2
            return one_after_another(self._ids(texts[:middle]), self._ids(texts[middle:]))
        return Ragged(np.frombuffer(ids, "<i4"), np.frombuffer(offsets, "<i8"))

    def _settle(self, encoded: Encoded, rows: Ints, texts: Sequence[str], marks: Marks) -> Encoded:
        if not len(rows):
            return encoded
        exact = self._reference.encode([texts[row] for row in rows], [marks[row] for row in rows])
        for position, row in enumerate(rows):
            if len(ids := encoded.ids[row]) and not np.array_equal(ids, exact.ids[position]):
                raise Mismatch("its tokens do not add up to the text")
        return encoded.replace(rows, exact)


def _load(backend: str) -> Any:
    # There is a worker on every core already, and idle threads of the library spin.
    os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
    try:
        import fastokens
    except ImportError as error:
        raise Unsupported("it is not installed") from error
    try:
        with native_call():
            return fastokens.Tokenizer.from_json_str(backend)
    except EncodeError as error:
        raise Unsupported(f"it cannot load this tokenizer ({error})") from error


def _in_bytes(texts: Sequence[str], marks: Marks) -> tuple[Ints, Ragged, list[int]]:
    """The texts' sizes and their marks in UTF-8, and the rows that are not ASCII."""
    sizes, moved = list(map(len, texts)), list(marks)
    wide = [row for row, text in enumerate(texts) if not text.isascii()]
    for row in wide:
        text, done, size, positions = texts[row], 0, 0, []
        for mark in marks[row]:
            size += len(text[done:mark].encode())
            positions.append(size)
            done = mark
        sizes[row], moved[row] = size + len(text[done:].encode()), positions
    return ints(sizes), Ragged.of(moved, np.int64), wide
