import pytest
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from tests.models import BERT, GPT2
from tests.reference import load_tokenizer
from tokenloom.transforms.encoders.literal import LiteralEncoder


@pytest.mark.parametrize(("name", "control"), [(GPT2, "<|endoftext|>"), (BERT, "[SEP]")])
def test_a_literal_control_string_merges_with_its_neighbours(name, control):
    tokenizer = load_tokenizer(name)
    middle = f"Is ({control}) an end?"
    text = control + middle + control + " b"
    start = text.index(control, 1)
    boundaries = (len(control), len(control + middle), len(text) - 2)
    encoder = LiteralEncoder(tokenizer.backend_tokenizer.to_str())
    encoded = encoder.encode([(text, boundaries, [(start, start + len(control))])])

    inner = tokenizer.encode(middle, add_special_tokens=False, split_special_tokens=True)
    token, last = tokenizer.encode(control + " b", add_special_tokens=False)
    assert encoded.ids[0].tolist() == [token, *inner, token, last]
    assert encoded.ended[0].tolist() == [1, 1 + len(inner), 2 + len(inner)]


def test_sentencepiece_neither_finds_the_piece_nor_begins_a_new_word():
    pieces = ["<unk>", "</s>", "▁a", "a", "<", "/s", ">", "▁"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.add_special_tokens(["<unk>", "</s>"])
    backend.add_tokens([AddedToken("<think>", normalized=False)])
    encoded = LiteralEncoder(backend.to_str()).encode([("a</s>a</s>a<think>", (), [(1, 5)])])
    found = [backend.id_to_token(token) for token in encoded.ids[0]]
    assert found == ["▁a", "<", "/s", ">", "a", "</s>", "a", "<think>"]


def test_bpe_does_not_merge_its_way_to_a_control_token():
    vocabulary = {"<": 0, ">": 1, "<>": 2}
    backend = Tokenizer(models.BPE(vocabulary, [("<", ">")]))
    backend.add_special_tokens(["<>"])
    encoded = LiteralEncoder(backend.to_str()).encode([("<><>", (), [(0, 2)])])
    assert encoded.ids[0].tolist() == [0, 1, 2]
