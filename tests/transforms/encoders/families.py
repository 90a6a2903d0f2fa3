"""A tokenizer.json of each family, and texts to try them on."""

import functools
import json
import random
import unicodedata

from tests.lookalikes import sentencepiece
from tests.models import BERT, GPT2, ROBERTA, SMOL, SMOL3, T5, XLMR
from tests.reference import load_tokenizer
from tokenloom.transforms.encoders.loading import Encoders


def backend(name, **changes):
    return json.dumps(json.loads(load_tokenizer(name).backend_tokenizer.to_str()) | changes)


def with_controls(tokenizer):
    copy = type(tokenizer).from_str(tokenizer.to_str())
    copy.add_special_tokens(["<s>", "</s>", "[INST]"])
    return copy.to_str()


# Each with the encoder that should serve it.
FAMILIES = {
    "gpt2": ("fastokens", lambda: backend(GPT2)),
    "nfc": ("fastokens", lambda: backend(GPT2, normalizer={"type": "NFC"})),
    # SmolLM2 has no token for some bytes, and RoBERTa's <mask> swallows the space before it.
    "smol": ("fastokens", lambda: backend(SMOL)),
    "roberta": ("fastokens", lambda: backend(ROBERTA)),
    "llama-3": ("gigatoken", lambda: backend(SMOL3)),
    "qwen": ("gigatoken", lambda: as_qwen(backend(SMOL3, normalizer={"type": "NFC"}))),
    "mistral": ("gigatoken", lambda: with_controls(sentencepiece("first"))),
    "zephyr": ("gigatoken", lambda: with_controls(sentencepiece("always"))),
    "llama": ("gigatoken", lambda: with_controls(sentencepiece("legacy"))),
    "gemma": ("gigatoken", lambda: as_gemma(with_controls(sentencepiece("first")))),
    "bert": ("word-cache", lambda: backend(BERT)),
    "t5": ("word-cache", lambda: backend(T5)),
    "xlm-r": ("word-cache", lambda: backend(XLMR)),
}


def as_qwen(text):
    """Qwen splits as Llama 3 does, but for taking digits one by one."""
    assert r"\\p{N}{1,3}" in text
    return text.replace(r"\\p{N}{1,3}", r"\\p{N}")


def as_gemma(text):
    space = {"String": " "}
    split = {"type": "Split", "pattern": space, "behavior": "MergedWithPrevious", "invert": False}
    replace = {"type": "Replace", "pattern": space, "content": "▁"}
    return json.dumps(json.loads(text) | {"normalizer": replace, "pre_tokenizer": split})


@functools.cache
def encoders_of(family):
    return Encoders(FAMILIES[family][1]())


def added_tokens(encoders):
    return [it.content for it in encoders.reference.backend.get_added_tokens_decoder().values()]


@functools.cache
def _characters_by_category():
    found = {}
    for character in map(chr, range(0x110000)):
        found.setdefault(unicodedata.category(character), []).append(character)
    del found["Cs"]
    return list(found.values())


def random_texts(count, added=(), seed=0):
    """Every general category of Unicode is as likely as any other, unassigned code points too."""
    chance = random.Random(seed)
    common = [" ", " ", " ", "  ", "\n", "\r\n", "\t", "'s", ".", "12", "the", "Plum", "的", "é"]
    kinds = _characters_by_category()

    def piece():
        if added and chance.random() < 0.04:
            return chance.choice(added)
        return chance.choice(common if chance.random() < 0.6 else chance.choice(kinds))

    return ["".join(piece() for _ in range(chance.randint(0, 24))) for _ in range(count)]


def random_boundaries(texts, count=6):
    chance = random.Random(1)
    return [sorted(chance.choices(range(len(text) + 1), k=count)) for text in texts]


def as_lists(encoded):
    columns = (it.to_arrow().to_pylist() for it in (encoded.ids, encoded.ended, encoded.begun))
    return list(zip(*columns, strict=True))
