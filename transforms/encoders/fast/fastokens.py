"""Byte-level BPE (GPT-2, Llama 3, Qwen), through fastokens."""

import os
import unicodedata

import msgspec
import numpy as np
import pyarrow.compute as pc

from tokenloom.transforms.core.ragged import Flags, Ragged
from tokenloom.transforms.encoders.encoder import EncodeError, Unsupported, native_call
from tokenloom.transforms.encoders.fast.bpe import BpeEncoder
from tokenloom.transforms.encoders.fast.config import Config, normalizers, pre_tokenizers
from tokenloom.transforms.encoders.reference import ReferenceEncoder
from tokenloom.transforms.encoders.text_column import TextColumn

_NFC = {"type": "NFC"}


def is_byte_level_bpe(config: Config) -> bool:
    byte_steps = sum(step["type"] == "ByteLevel" for step in pre_tokenizers(config))
    return config["model"]["type"] == "BPE" and byte_steps == 1


class Fastokens(BpeEncoder):
    name = "fastokens"

    def __init__(self, config: Config, reference: ReferenceEncoder) -> None:
        model, splitters = config["model"], pre_tokenizers(config)
        if (
            normalizers(config) not in ([], [_NFC])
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
        self._composes = bool(normalizers(config))
        # There is a worker on every core already, and idle threads of the library spin.
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        try:
            import fastokens

            with native_call():
                backend = msgspec.json.encode(config).decode()
                self._tokenizer = fastokens.Tokenizer.from_json_str(backend)
        except ImportError as error:
            raise Unsupported("fastokens is not installed") from error
        except EncodeError as error:
            raise Unsupported(f"fastokens cannot load this tokenizer ({error})") from error

    def call_library(self, texts: TextColumn) -> Ragged:
        ids, offsets = self._tokenizer.encode_batch_flat(texts.strings)
        return Ragged(np.frombuffer(ids, "<i4"), np.frombuffer(offsets, "<i8"))

    def known_to_differ(self, texts: TextColumn) -> Flags:
        """NFC can also lengthen a text, so the sizes hold only for text that it leaves alone."""
        differs = np.zeros(len(texts), bool)
        if self._composes:
            for row in np.flatnonzero(~pc.string_is_ascii(texts.array).to_numpy(False)).tolist():
                differs[row] |= not unicodedata.is_normalized("NFC", texts.strings[row])
        return differs
