import json

import pytest
from tokenizers import Tokenizer

from tests.models import BERT, GPT2, T5
from tests.reference import load_tokenizer
from tests.transforms.encoders.families import (
    FAMILIES,
    added_tokens,
    as_lists,
    backend,
    encoders_of,
    random_marks,
    random_texts,
)
from tokenloom.transforms.encoders.audit import probe_texts
from tokenloom.transforms.encoders.encoder import Unsupported
from tokenloom.transforms.encoders.fast import load_fast_encoder, word_cache
from tokenloom.transforms.encoders.loading import Encoders
from tokenloom.transforms.encoders.text_column import TextColumn

pytest.importorskip("fastokens")
pytest.importorskip("gigatoken")

QUICK = ("gpt2", "mistral", "bert")
EVERY_FAMILY = [pytest.param(it, marks=() if it in QUICK else pytest.mark.slow) for it in FAMILIES]


def assert_encoders_agree(encoders, texts):
    marks = random_marks(texts)
    found = as_lists(encoders.fast.encode_column(TextColumn.of(texts, marks)))
    expected = as_lists(encoders.reference.encode(texts, marks))
    for text, ours, theirs in zip(texts, found, expected, strict=True):
        assert ours == theirs, ascii(text)


@pytest.mark.parametrize("family", EVERY_FAMILY)
@pytest.mark.slow
def test_ids_and_positions_equal_the_references_over_all_of_unicode(family):
    encoders = encoders_of(family)
    assert encoders.fast.name == FAMILIES[family][0]
    added = added_tokens(encoders)
    assert_encoders_agree(encoders, probe_texts(added) + random_texts(2000, added))


@pytest.mark.parametrize("family", ["gpt2", "mistral", "zephyr", "llama", "gemma"])
def test_a_chat_needs_no_help_from_the_reference(family, monkeypatch):
    encoders = encoders_of(family)
    texts = ["<s>[INST] Why é?[INST]So.</s></s> No", "Why?</s>", " a", "", "梨"]
    assert_encoders_agree(encoders, texts)
    monkeypatch.setattr(encoders.fast, "_reference", None)
    assert_encoders_agree(encoders, texts)


@pytest.mark.slow
def test_positions_hold_where_normalizing_shrinks_one_part_and_grows_another():
    same_size = "e\u0301 e\u0301 e\u0301 one two three four \u0958"
    assert_encoders_agree(encoders_of("nfc"), [same_size] * 9)


def test_a_full_word_cache_starts_again(monkeypatch):
    monkeypatch.setattr(word_cache, "_MOST_WORDS", 50)
    encoders = Encoders(backend(BERT))
    for seed in range(5):
        assert_encoders_agree(encoders, random_texts(30, seed=seed))
    assert 0 < len(encoders.fast._known) < 200


_TWO_WORDS = {"id": 30522, "content": "new york", "special": False, "normalized": True}
_STRIPS = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        (GPT2, {"normalizer": {"type": "Lowercase"}}, "changes a text"),
        (GPT2, {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "changes a"),
        (GPT2, {"pre_tokenizer": {"type": "Whitespace"}}, "is not byte-level BPE"),
        (T5, {"pre_tokenizer": None}, "does not split"),
        (BERT, {"normalizer": {"type": "Prepend", "prepend": "a"}}, "neighbours"),
        (BERT, {"added_tokens": [_TWO_WORDS | _STRIPS]}, "neighbours"),
    ],
)
@pytest.mark.slow
def test_a_tokenizer_that_no_encoder_can_be_trusted_with_is_declined(name, change, reason):
    with pytest.raises(Unsupported, match=reason):
        load_fast_encoder(backend(name, **change), reference=None)


@pytest.mark.slow
def test_a_saved_limit_or_padding_changes_no_encoder():
    text = "one two three four five six"
    saved = Tokenizer.from_str(backend(GPT2))
    saved.enable_truncation(3)
    saved.enable_padding(length=12)
    assert json.loads(saved.to_str())["truncation"]
    encoders = Encoders(saved.to_str())
    for encoded in (
        encoders.reference.encode([text], [()]),
        encoders.fast.encode_column(TextColumn.of([text], [()])),
        encoders.literal.encode([(text, (), ())]),
    ):
        assert encoded.ids[0].tolist() == load_tokenizer(GPT2).encode(text)
