import pytest

from tests.models import BERT, GPT2, ROBERTA, T5
from tests.reference import load_tokenizer
from tests.transforms.tokenize.running import reasons, row, rows, tokenize

CATS = {"text": "A cat.", "text_pair": "A dog.", "label": 7}


def test_a_text_and_a_pair_get_their_special_tokens_and_types():
    single, pair = rows(BERT, "classify", {"text": "Tokenization isn't magic!", "label": -1}, CATS)
    assert single["input_ids"] == [101, 19204, 3989, 3475, 1005, 1056, 3894, 999, 102]
    assert (single["token_type_ids"], single["labels"]) == ([0] * 9, -1)
    assert pair["input_ids"] == [101, 1037, 4937, 1012, 102, 1037, 3899, 1012, 102]
    assert (pair["token_type_ids"], pair["labels"]) == ([0] * 5 + [1] * 4, 7)


def test_sep_survives_truncation():
    assert row(BERT, "classify", CATS, max_length=5)["input_ids"] == [101, 1037, 102, 1037, 102]
    assert reasons(tokenize(BERT, "classify", [CATS], max_length=4)) == [(1, "too_long")]


def test_special_tokens_that_a_text_brings_along_are_not_doubled():
    found = row(BERT, "classify", {"text": "[CLS] A cat. [SEP]", "label": 0})
    assert found["input_ids"] == [101, 1037, 4937, 1012, 102]


def test_a_string_label_is_its_position_or_a_reject():
    records = [{"text": "Hi", "label": label} for label in ("good", "odd", 2**63, "bad")]
    result = tokenize(GPT2, "classify", records, labels=("bad", "good"))
    assert result.rows["labels"].to_pylist() == result.metadata["label"].to_pylist() == [1, 0]
    assert reasons(result) == [(2, "invalid_label"), (3, "invalid_label")]


def test_unknown_tokens_are_counted_and_a_text_without_tokens_is_rejected():
    result = tokenize(BERT, "classify", [{"text": t, "label": 0} for t in ("a 🦩 🦩", "\x01")])
    assert result.metadata["unknown_tokens"].to_pylist() == [2]
    assert reasons(result) == [(2, "empty_text")]


@pytest.mark.parametrize("ending", ["", "</s>"])
def test_a_source_and_a_target_end_in_one_eos(ending):
    found = row(T5, "seq2seq", {"prompt": "Fruit:" + ending, "completion": " plum" + ending})
    assert (found["input_ids"], found["labels"]) == ([17764, 10, 1], [3681, 51, 1])


def test_a_target_ends_in_eos_also_where_the_tokenizer_adds_none():
    found = row(GPT2, "seq2seq", {"prompt": "Say hi:", "completion": " hi"})
    assert (found["input_ids"], found["labels"]) == ([25515, 23105, 25], [23105, 50256])


@pytest.mark.parametrize("name", [GPT2, ROBERTA, T5])
@pytest.mark.parametrize("max_length", [2, 5, 7, 64, None])
def test_windows_lose_nothing(name, max_length):
    texts = ["word " * count + "end." for count in range(12)]
    result = tokenize(name, "text", [{"text": text} for text in texts], max_length=max_length)
    joined = [[] for _ in texts]
    for record, found in zip(
        result.metadata["record"].to_pylist(), result.rows.to_pylist(), strict=True
    ):
        assert len(found["input_ids"]) <= (max_length or 64)
        assert len(found["input_ids"]) > 1 or max_length == 2
        assert found["labels"] == found["input_ids"]
        joined[record] += found["input_ids"]
    ending = [50256] if name == GPT2 else []
    assert joined == [load_tokenizer(name).encode(text) + ending for text in texts]


def test_a_long_document_is_left_out_on_request():
    result = tokenize(
        GPT2, "text", [{"text": "a b c d"}, {"text": "a"}], max_length=3, overflow="drop"
    )
    assert reasons(result) == [(1, "too_long")]
    assert result.rows["input_ids"].to_pylist() == [[64, 50256]]


def test_a_number_must_be_one_of_the_named_classes():
    records = [{"text": "A plum", "label": label} for label in (1, -1, 2)]
    result = tokenize(BERT, "classify", records, labels=("ham", "spam"))
    assert reasons(result) == [(2, "invalid_label"), (3, "invalid_label")]
    assert "--where" in result.rejects[0].detail
