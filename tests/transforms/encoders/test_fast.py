import json
import random

import pytest
from tokenizers import Tokenizer

from tests.models import GPT2, ROBERTA, SMOL
from tests.reference import load_tokenizer
from tokenloom.transforms.encoders.audit import probe_texts
from tokenloom.transforms.encoders.encoder import Unsupported
from tokenloom.transforms.encoders.fastokens import FastEncoder
from tokenloom.transforms.encoders.literal import LiteralEncoder
from tokenloom.transforms.encoders.reference import ReferenceEncoder

pytest.importorskip("fastokens")


def backend(name, **changes):
    return json.dumps(json.loads(load_tokenizer(name).backend_tokenizer.to_str()) | changes)


def assert_encoders_agree(backend_json, texts):
    chance = random.Random(1)
    marks = [sorted(chance.choices(range(len(text) + 1), k=6)) for text in texts]
    reference = ReferenceEncoder(backend_json)
    found = FastEncoder(backend_json, reference).encode(texts, marks)
    assert found.equals(reference.encode(texts, marks))


# SmolLM2 has no token for some bytes, and RoBERTa's <mask> swallows the space before it.
@pytest.mark.parametrize("name", [SMOL, ROBERTA])
def test_ids_and_positions_equal_the_references(name):
    assert_encoders_agree(backend(name), probe_texts(load_tokenizer(name).all_special_tokens))


def test_positions_hold_where_normalizing_shrinks_one_part_and_grows_another():
    same_size = "e\u0301 e\u0301 e\u0301 one two three four \u0958"
    texts = [same_size] * 9 + probe_texts([])
    assert_encoders_agree(backend(GPT2, normalizer={"type": "NFC"}), texts)


@pytest.mark.parametrize(
    "change",
    [
        {"normalizer": {"type": "Lowercase"}},
        {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}},
        {"pre_tokenizer": {"type": "Whitespace"}},
    ],
)
def test_a_tokenizer_whose_tokens_need_not_add_up_is_declined(change):
    with pytest.raises(Unsupported):
        FastEncoder(backend(GPT2, **change), reference=None)


def test_a_saved_limit_or_padding_changes_no_encoder():
    text = "one two three four five six"
    saved = Tokenizer.from_str(backend(GPT2))
    saved.enable_truncation(3)
    saved.enable_padding(length=12)
    reference = ReferenceEncoder(saved.to_str())
    for encoded in (
        reference.encode([text], [()]),
        FastEncoder(saved.to_str(), reference).encode([text], [()]),
        LiteralEncoder(saved.to_str()).encode([(text, (), ())]),
    ):
        assert encoded.ids[0].tolist() == load_tokenizer(GPT2).encode(text)
