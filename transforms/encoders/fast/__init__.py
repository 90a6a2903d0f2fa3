"""The fast encoders, one for each family of tokenizers. To add one, write it and list it here."""

import contextlib
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version

import msgspec

from tokenloom.transforms.encoders.encoder import Encoder, Unsupported
from tokenloom.transforms.encoders.fast import fastokens, gigatoken, word_cache
from tokenloom.transforms.encoders.fast.config import Config
from tokenloom.transforms.encoders.reference import ReferenceEncoder

# Whether an encoder is for a tokenizer's family, and its class, which may raise Unsupported.
# The first match wins.
FAST_ENCODERS: tuple[
    tuple[Callable[[Config], bool], Callable[[Config, ReferenceEncoder], Encoder]], ...
] = (
    (fastokens.is_byte_level_bpe, fastokens.Fastokens),
    (gigatoken.is_sentencepiece_bpe, gigatoken.Gigatoken),
    (word_cache.is_wordpiece_or_unigram, word_cache.WordCache),
)
_LIBRARIES = ("tokenizers", "fastokens", "gigatoken")


def load_fast_encoder(backend: str, reference: ReferenceEncoder) -> Encoder:
    """`backend` is the text of a tokenizer.json. Raises Unsupported."""
    config = msgspec.json.decode(backend)
    # The tasks add the special tokens and truncate, so the library must not.
    config |= dict.fromkeys(("post_processor", "truncation", "padding"))
    for serves, encoder in FAST_ENCODERS:
        if serves(config):
            return encoder(config, reference)
    raise Unsupported(
        "this tokenizer is not byte-level BPE, SentencePiece BPE with byte fallback, WordPiece "
        "or Unigram"
    )


def library_versions() -> dict[str, str]:
    """Of the encoders' libraries that are installed."""
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
