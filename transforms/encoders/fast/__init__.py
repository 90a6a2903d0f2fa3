"""The fast encoders, one for each family of tokenizers. To add one, write it and list it here."""

import contextlib
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version

from tokenloom.transforms.encoders.encoder import Encoder, Unsupported
from tokenloom.transforms.encoders.fast import byte_level, gigatoken, word_cache
from tokenloom.transforms.encoders.fast.config import Config, read_config
from tokenloom.transforms.encoders.reference import ReferenceEncoder

# Whether an encoder is for a tokenizer's family, and its class, which may raise Unsupported.
# The first that matches and loads is used.
FAST_ENCODERS: tuple[
    tuple[Callable[[Config], bool], Callable[[Config, ReferenceEncoder], Encoder]], ...
] = (
    (byte_level.is_large_byte_level_bpe, byte_level.ByteLevelGigatoken),
    (byte_level.is_byte_level_bpe, byte_level.Fastokens),
    (gigatoken.is_sentencepiece_bpe, gigatoken.Gigatoken),
    (word_cache.is_wordpiece_or_unigram, word_cache.WordCache),
)
_LIBRARIES = ("tokenizers", "fastokens", "gigatoken")


def load_fast_encoder(backend: str, reference: ReferenceEncoder) -> Encoder:
    """The first fast encoder that fits.

    `backend` is the text of a tokenizer.json. Raises Unsupported.
    """
    config = read_config(backend)
    # The tasks add the special tokens and truncate, so the library must not.
    config |= dict.fromkeys(("post_processor", "truncation", "padding"))
    reason = Unsupported(
        "this tokenizer is not byte-level BPE, SentencePiece BPE with byte fallback, WordPiece "
        "or Unigram"
    )
    for serves, encoder in FAST_ENCODERS:
        if serves(config):
            try:
                return encoder(config, reference)
            except Unsupported as unsupported:
                reason = unsupported
    raise reason


def library_versions() -> dict[str, str]:
    """Of the encoders' libraries that are installed."""
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
