import json
import random

import pytest
from tokenizers import Tokenizer

from tests.models import BERT, GPT2, SMOL3, T5
from tests.reference import load_tokenizer
from tests.transforms.encoders.families import (
    FAMILIES,
    added_tokens,
    as_lists,
    backend,
    encoders_of,
    random_boundaries,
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


def assert_encoders_agree(encoders, texts, boundaries_each=6):
    boundaries = random_boundaries(texts, boundaries_each)
    found = as_lists(encoders.fast.encode_column(TextColumn.of(texts, boundaries)))
    expected = as_lists(encoders.reference.encode(texts, boundaries))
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


@pytest.mark.slow
def test_text_that_is_not_nfc_needs_no_help_from_the_reference(monkeypatch):
    encoders = encoders_of("nfc")
    prompt, answer = "वह \u095bमीन पर है? ", "হ্যাঁ, ভাষা\u09df ক\u09c7\u09be cafe\u0301<|endoftext|>"
    texts, boundaries = [prompt + answer, "plain"], [(0, len(prompt), len(prompt + answer)), (2,)]
    expected = encoders.reference.encode(texts, boundaries)
    monkeypatch.setattr(encoders.fast, "_reference", None)
    assert encoders.fast.encode_column(TextColumn.of(texts, boundaries)).equals(expected)


@pytest.mark.slow
def test_marks_hold_among_characters_that_compose_swap_or_split():
    pieces = [*"e a<>\u0301\u0323\u0338\u0344\u212b\u0958\u093c\u09c7\u09be\u09df\u0f73"]
    pieces += [*"\u1100\u1161\u11a8\uac00\u1df9\U00011935\U00011930", "<|endoftext|>"]
    chance = random.Random(0)
    texts = ["".join(chance.choices(pieces, k=chance.randint(1, 9))) for _ in range(3000)]
    assert_encoders_agree(encoders_of("nfc"), texts, boundaries_each=1)


_PLUM = {"id": 30522, "content": "plum", "special": False, "normalized": True}
_CASED = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"normalizer": _CASED | {"strip_accents": None, "lowercase": False}},
        {"added_tokens": [_PLUM | dict.fromkeys(("single_word", "lstrip", "rstrip"), False)]},
    ],
)
def test_berts_words_are_cut_only_where_the_reference_cuts(change):
    pieces = [
        *map(chr, range(128)),
        "the",
        "ing",
        "Plum",
        "[SEP]",
        "[sep]",
        "##",
        "a" * 60,
        "\u0338",
        "é",
    ]
    chance = random.Random(0)
    texts = ["".join(chance.choices(pieces, k=12)) for _ in range(2000)]
    assert_encoders_agree(Encoders(backend(BERT, **change)), texts)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [("{1,3}", "{1,2}"), ('"use_regex": false', '"use_regex": true')]
)
def test_a_large_vocabulary_that_gigatoken_cannot_split_goes_to_fastokens(change):
    text = backend(SMOL3).replace(*change)
    assert load_fast_encoder(text, reference=None).name == "fastokens"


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
