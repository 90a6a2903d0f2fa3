"""Byte-level BPE (GPT-2, Llama 3, Qwen), through fastokens or gigatoken."""

import os
import unicodedata

import msgspec
import numpy as np

from tokenloom.transforms.core.ragged import Ragged
from tokenloom.transforms.encoders.encoder import Encoded, Unsupported
from tokenloom.transforms.encoders.fast.bpe import BpeEncoder, loading_library
from tokenloom.transforms.encoders.fast.config import Config, normalizers, pre_tokenizers
from tokenloom.transforms.encoders.fast.gigatoken import GigatokenLibrary
from tokenloom.transforms.encoders.fast.nfc import Composer
from tokenloom.transforms.encoders.reference import ReferenceEncoder
from tokenloom.transforms.encoders.text_column import TextColumn

# From this many tokens on, loading an encoder takes as long as encoding megabytes of text.
LARGE_VOCABULARY = 1 << 16

_NFC = {"type": "NFC"}


def is_byte_level_bpe(config: Config) -> bool:
    byte_steps = sum(step["type"] == "ByteLevel" for step in pre_tokenizers(config))
    return config["model"]["type"] == "BPE" and byte_steps == 1


def is_large_byte_level_bpe(config: Config) -> bool:
    return is_byte_level_bpe(config) and len(config["model"]["vocab"]) >= LARGE_VOCABULARY


class _ByteLevelEncoder(BpeEncoder):
    def __init__(self, config: Config, reference: ReferenceEncoder) -> None:
        model, splitters = config["model"], pre_tokenizers(config)
        added = [token["content"] for token in config["added_tokens"]]
        composes = normalizers(config) == [_NFC]
        if (
            (normalizers(config) and not composes)
            or (composes and not all(unicodedata.is_normalized("NFC", it) for it in added))
            or any(
                step.get("add_prefix_space") or step["type"] == "Metaspace" for step in splitters
            )
            or model.get("continuing_subword_prefix")
            or model.get("end_of_word_suffix")
        ):
            raise Unsupported("this tokenizer changes a text before it encodes it")
        # A byte-level vocabulary spells each byte as one character.
        sizes = {token: len(piece) for piece, token in model["vocab"].items()}
        super().__init__(config, reference, sizes)
        self._composer = Composer(added) if composes else None

    def encode_column(self, texts: TextColumn) -> Encoded:
        if self._composer is None:
            return super().encode_column(texts)
        composed, left = self._composer.compose(texts)
        avoided = np.zeros(len(texts), bool)
        avoided[left] = True
        return self.encode_avoiding(composed, avoided)


def _without_normalizer(config: Config) -> bytes:
    return msgspec.json.encode(config | {"normalizer": None})


class Fastokens(_ByteLevelEncoder):
    name = "fastokens"

    def __init__(self, config: Config, reference: ReferenceEncoder) -> None:
        super().__init__(config, reference)
        # There is a worker on every core already, and idle threads of the library spin.
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        with loading_library(self.name):
            import fastokens

            backend = _without_normalizer(config).decode()
            self._tokenizer = fastokens.Tokenizer.from_json_str(backend)

    def call_library(self, texts: TextColumn) -> Ragged:
        ids, offsets = self._tokenizer.encode_batch_flat(texts.strings)
        return Ragged(np.frombuffer(ids, "<i4"), np.frombuffer(offsets, "<i8"))


class ByteLevelGigatoken(_ByteLevelEncoder):
    """Loads in a third of fastokens' time and memory, but knows only the usual ways to split."""

    name = "gigatoken"

    def __init__(self, config: Config, reference: ReferenceEncoder) -> None:
        splitters = pre_tokenizers(config)
        if len(splitters) > 1 and any(step.get("use_regex") for step in splitters):
            raise Unsupported("gigatoken would apply only one of this tokenizer's split patterns")
        super().__init__(config, reference)
        self._library = GigatokenLibrary(_without_normalizer(config))

    def call_library(self, texts: TextColumn) -> Ragged:
        return self._library.encode(texts)
