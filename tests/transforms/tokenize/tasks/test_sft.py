import pytest

from tests.models import GPT2, ROBERTA, SMOL, T5
from tests.reference import Reference, load_tokenizer
from tests.transforms.tokenize.running import ENCODERS, chat, reasons, row, rows, tokenize, trained

EOS = 50256
GOOD = {"prompt": "Say hi:", "completion": " hi"}
COUNT = {"prompt": "Count:", "completion": " one two three four five six seven eight"}

pytestmark = pytest.mark.parametrize("encoder", ENCODERS)


def test_the_answer_and_its_eos_are_trained(encoder):
    assert row(GPT2, "sft", GOOD, encoder=encoder) == {
        "input_ids": [25515, 23105, 25, 23105, EOS],
        "attention_mask": [1] * 5,
        "labels": [-100, -100, -100, 23105, EOS],
    }


def test_a_token_that_straddles_the_prompts_end_is_trained(encoder):
    found = row(GPT2, "sft", {"prompt": "Fruit: ", "completion": "plum"}, encoder=encoder)
    assert found["input_ids"] == [37, 4872, 25, 22802, EOS]
    assert found["labels"] == [-100, -100, -100, 22802, EOS]


@pytest.mark.parametrize(
    ("mode", "prompt"),
    [("keep_end", [2266] * 12 + [1195, 25]), ("keep_start", [445] + [2266] * 13)],
)
def test_a_long_prompt_gives_way_to_the_answer(encoder, mode, prompt):
    record = {"prompt": "red " * 40 + "Q:", "completion": " yes"}
    found = row(GPT2, "sft", record, max_length=16, truncation_mode=mode, encoder=encoder)
    assert found["input_ids"] == [*prompt, 3763, EOS]
    assert found["labels"] == [-100] * 14 + [3763, EOS]


@pytest.mark.parametrize(("overflow", "last"), [("truncate", 1440), ("terminate", EOS)])
def test_a_cut_answer_ends_in_eos_only_on_request(encoder, overflow, last):
    result = tokenize(GPT2, "sft", [COUNT], max_length=6, overflow=overflow, encoder=encoder)
    assert result.rows["input_ids"].to_pylist() == [[12332, 25, 530, 734, 1115, last]]
    assert result.metadata["unterminated"].to_pylist() == [overflow == "truncate"]


@pytest.mark.parametrize("overflow", ["drop", "error"])
def test_a_long_record_is_rejected_where_nothing_may_be_cut(encoder, overflow):
    result = tokenize(GPT2, "sft", [COUNT, GOOD], max_length=6, overflow=overflow, encoder=encoder)
    assert reasons(result) == [(1, "too_long")]
    assert "11 tokens" in result.rejects[0].detail
    assert result.metadata["line"].to_pylist() == [2]


def test_terminating_never_leaves_an_answer_of_eos_alone(encoder):
    options = {"max_length": 3, "max_prompt_length": 2, "overflow": "terminate"}
    assert reasons(tokenize(GPT2, "sft", [COUNT], encoder=encoder, **options)) == [(1, "too_long")]


def test_ids_are_those_of_auto_tokenizer_and_not_of_the_raw_file(encoder):
    found = row(SMOL, "sft", {"prompt": "x =", "completion": "\n    42"}, encoder=encoder)
    assert found["input_ids"] == [104, 446, 472, 216, 36, 34, 2]


@pytest.mark.parametrize("answer", ["", " \n", "<|endoftext|>"])
def test_an_empty_answer_is_rejected(encoder, answer):
    result = tokenize(GPT2, "sft", [GOOD, {**GOOD, "completion": answer}], encoder=encoder)
    assert reasons(result) == [(2, "empty_answer")]


@pytest.mark.parametrize("ending", ["<|endoftext|>", "<|endoftext|>\n", "<|endoftext|>" * 2])
def test_an_answer_that_ends_in_eos_has_it_once(encoder, ending):
    found = row(GPT2, "sft", {**GOOD, "completion": " hi" + ending}, encoder=encoder)
    assert found["input_ids"] == [25515, 23105, 25, 23105, EOS]


@pytest.mark.parametrize("opening", ["", "<s>"])
def test_there_is_one_bos_and_it_survives_truncation(encoder, opening):
    record = {"prompt": opening + "red " * 40 + "Q:", "completion": " yes"}
    whole = row(ROBERTA, "sft", record, encoder=encoder)["input_ids"]
    assert whole == load_tokenizer(ROBERTA).encode("red " * 40 + "Q: yes")
    found = row(ROBERTA, "sft", record, max_length=8, encoder=encoder)
    assert found["input_ids"] == [0, *whole[-7:]]


@pytest.mark.parametrize("name", [GPT2, SMOL, ROBERTA, T5])
def test_masks_hold_where_bytes_and_characters_differ(encoder, name):
    prompts = ["Größe 👩‍👧:", "字", "a\u00a0 ", "cafe\u0301", "tab\t\n\n"]
    records = [{"prompt": p, "completion": a} for p in prompts for a in ("字é b", " 🙂 ok")]
    assert rows(name, "sft", *records, encoder=encoder) == Reference(name, "sft").table(records)


def test_training_on_all_masks_nothing(encoder):
    for found in rows(GPT2, "sft", GOOD, chat("Hi", "Yo"), train_on="all", encoder=encoder):
        assert found["labels"] == found["input_ids"]


def test_plain_control_strings_are_parsed_unless_they_are_to_stay_text(encoder):
    record = {"prompt": "a<|endoftext|>b", "completion": " c"}
    assert row(GPT2, "sft", record, encoder=encoder)["input_ids"] == [64, EOS, 65, 269, EOS]
    result = tokenize(GPT2, "sft", [record, GOOD], special_tokens="text", encoder=encoder)
    as_text = load_tokenizer(GPT2).encode("a<|endoftext|>b c", split_special_tokens=True)
    found = result.rows.to_pylist()[0]
    assert (found["input_ids"], trained(found)) == ([*as_text, EOS], [269, EOS])
    assert result.metadata["control_strings"].to_pylist() == [True, False]


def test_kto_rows_carry_their_label(encoder):
    result = tokenize(GPT2, "kto", [{**GOOD, "label": v} for v in (True, False)], encoder=encoder)
    assert result.rows["label"].to_pylist() == [True, False]
    assert result.metadata["label"].to_pylist() == [1, 0]
    assert trained(result.rows.to_pylist()[1]) == [23105, EOS]


def test_compat_encodes_the_prompt_and_the_answer_apart(encoder):
    record = {"prompt": "Fruit: ", "completion": "plum"}
    found = row(GPT2, "sft", record, compat="dpo", encoder=encoder)
    assert found["input_ids"] == [37, 4872, 25, 220, 489, 388, EOS]
    assert trained(found) == [489, 388, EOS]
