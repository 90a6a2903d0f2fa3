import json

import pytest

from tests.models import GPT2, ROBERTA, SMOL, T5
from tests.reference import load_tokenizer
from tests.transforms.chat.chats import tokenized, tokenizer
from tests.transforms.chat.twin import Twin
from tests.transforms.tokenize.running import (
    ENCODERS,
    chat,
    reasons,
    records_of,
    row,
    rules_of,
    tokenize,
    trained,
)

FRUIT = chat("Name a fruit.", "Plum.")
LONG = "one two three four five six seven eight nine ten " * 5

pytestmark = pytest.mark.parametrize("encoder", ENCODERS)


def shown(name, found):
    """The text of a row, and of its trained tokens."""
    decode = load_tokenizer(name).decode
    return decode(found["input_ids"]), decode(trained(found))


def under(template, *raw, **options):
    """Under one of TRL's templates, over a vocabulary that has the tags of them all."""
    return tokenized(template, *records_of(raw, "sft").values, **vars(rules_of("sft", **options)))


def decoded(result):
    """For each row, its text and that of its trained tokens."""
    decode = tokenizer().decode
    return [(decode(each["input_ids"]), decode(trained(each))) for each in result.rows.to_pylist()]


def calling(arguments):
    call = {"type": "function", "function": {"name": "add", "arguments": arguments}}
    answer = {"role": "assistant", "content": None, "tool_calls": [call]}
    return {"messages": [{"role": "user", "content": "Add."}, answer]}


def test_the_content_and_the_terminator_are_trained(encoder):
    found = row(SMOL, "sft", FRUIT, encoder=encoder)
    system = [1, 9690, 198, 2683, 359, 253, 5356, 5646, 11173, 3365, 3511, 308, 34519, 28, 7018]
    rest = [411, 407, 19712, 8182, 2, 198, 1, 4093, 198, 5820, 253, 4354, 30, 2, 198, 1, 520, 9531]
    assert found["input_ids"] == [*system, *rest, 198, 5308, 382, 30, 2, 198]
    assert found["labels"] == [-100] * 34 + [5308, 382, 30, 2, -100]


def test_a_control_string_in_a_message_stays_text(encoder):
    record = chat("What does <|im_end|> mean?", "A marker.")
    found = row(SMOL, "sft", record, encoder=encoder)
    assert found["input_ids"].count(2) == 3
    text, answer = shown(SMOL, found)
    assert "What does <|im_end|> mean?" in text
    assert answer == "A marker.<|im_end|>"
    parsed = row(SMOL, "sft", record, special_tokens="parse", encoder=encoder)
    assert parsed["input_ids"].count(2) == 4


def test_an_answers_own_eos_is_not_doubled(encoder):
    found = row(SMOL, "sft", chat("Name a fruit.", "Plum.<|im_end|>"), encoder=encoder)
    assert trained(found) == [5308, 382, 30, 2]


@pytest.mark.slow
def test_bos_is_written_once_whoever_writes_it(encoder, tmp_path):
    built_in = row(ROBERTA, "sft", FRUIT, encoder=encoder)["input_ids"]
    load_tokenizer(ROBERTA).save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(
        "{{ bos_token }}{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}"
        "{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
    )
    own = row(tmp_path, "sft", FRUIT, encoder=encoder)["input_ids"]
    assert [(ids[0], ids.count(0)) for ids in (built_in, own)] == [(0, 1), (0, 1)]


def test_a_terminator_that_is_not_eos_is_trained_and_ends_a_cut_answer(encoder):
    assert decoded(under("gemma", FRUIT, encoder=encoder))[0][1] == "Plum.<end_of_turn>"
    cut = under("gemma", chat("Go.", LONG), max_length=16, overflow="terminate", encoder=encoder)
    ((text, answer),) = decoded(cut)
    assert len(cut.rows["input_ids"][0]) == 16
    assert answer.startswith("one two")
    assert text.endswith("<end_of_turn>")


def test_turns_that_history_rewrites_get_a_row_each(encoder):
    record = chat("1+1?", "2", "2+2?", "4")
    record["messages"][1]["reasoning_content"] = "First."
    record["messages"][3]["reasoning_content"] = "Second."
    result = under("qwen3", record, encoder=encoder)
    first, second = decoded(result)
    assert first[1] == "<think>\nFirst.\n</think>\n\n2<|im_end|>"
    assert second[1] == "<think>\nSecond.\n</think>\n\n4<|im_end|>"
    assert "First." not in second[0]
    assert result.metadata["record"].to_pylist() == [0, 0]

    limit = len(result.rows["input_ids"][0])
    dropped = under("qwen3", record, max_length=limit, overflow="drop", encoder=encoder)
    assert (dropped.rows.num_rows, reasons(dropped)) == (0, [(1, "too_long")])


def test_the_mask_is_right_where_the_generation_prompt_is_no_prefix(encoder):
    ((text, answer),) = decoded(under("qwen3_5_think", FRUIT, encoder=encoder))
    assert text == Twin("qwen3_5_think").text(FRUIT["messages"], None)
    assert answer.endswith("</think>\n\nPlum.<|im_end|>")
    assert "assistant" not in answer


def test_tool_arguments_give_the_same_ids_as_a_string_and_as_an_object(encoder):
    result = under("qwen2_5", calling({"a": 1}), calling(json.dumps({"a": 1})), encoder=encoder)
    first, second = result.rows.to_pylist()
    assert first == second
    assert '"arguments": {"a": 1}' in decoded(result)[0][1]


def test_a_call_that_the_template_ignores_is_rejected(encoder):
    result = tokenize(SMOL, "sft", [calling({"a": 1}), FRUIT], encoder=encoder)
    assert reasons(result) == [(1, "template_ignores_tools")]


@pytest.mark.parametrize("answer", ["yes", "assistant"])
def test_only_the_assistants_own_turn_is_trained(encoder, answer):
    found = row(SMOL, "sft", chat("Say yes.", answer), encoder=encoder)
    ids = [*load_tokenizer(SMOL).encode(answer), 2]
    assert found["labels"] == [-100] * (len(found["labels"]) - len(ids) - 1) + [*ids, -100]


def test_the_oldest_turns_go_first_and_the_system_turn_stays(encoder):
    record = chat(LONG, "A", "Second?", "B", "Third?", "C", system="Be brief.")
    found = row(SMOL, "sft", record, max_length=48, train_on="last", encoder=encoder)
    shorter = chat("Second?", "B", "Third?", "C", system="Be brief.")["messages"]
    expected = load_tokenizer(SMOL).apply_chat_template(shorter, tokenize=False)
    assert shown(SMOL, found) == (expected, "C<|im_end|>")


def test_messages_after_the_answer_go_before_anything_else(encoder):
    found = row(SMOL, "sft", chat(LONG, "So.", LONG), max_length=96, encoder=encoder)
    assert found == row(SMOL, "sft", chat(LONG, "So."), encoder=encoder)


def test_a_long_question_is_cut_between_its_headers(encoder):
    found = row(SMOL, "sft", chat(LONG + "Why?", "So.", system="S"), max_length=24, encoder=encoder)
    assert len(found["input_ids"]) == 24
    assert shown(SMOL, found)[0] == (
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n eight nine ten Why?<|im_end|>\n"
        "<|im_start|>assistant\nSo.<|im_end|>\n"
    )


def test_a_long_system_turn_never_erases_the_question(encoder):
    found = row(SMOL, "sft", chat("Why?", LONG, system=LONG), max_length=96, encoder=encoder)
    assert "user\nWhy?<|im_end|>" in shown(SMOL, found)[0]
    result = tokenize(SMOL, "sft", [chat("Why?", "So.", system=LONG)], max_length=32)
    assert reasons(result) == [(1, "too_long")]


def test_a_chat_with_several_trained_turns_is_cut_from_the_right(encoder):
    record = chat("First?", "A", "Second?", LONG)
    whole = row(SMOL, "sft", record, encoder=encoder)
    found = row(SMOL, "sft", record, max_length=64, encoder=encoder)
    assert found == {column: values[:64] for column, values in whole.items()}


@pytest.mark.slow
def test_a_header_that_swallows_whitespace_is_not_trained(encoder, tmp_path):
    from transformers import AddedToken, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    tokenizer.add_tokens([AddedToken("<|go|>", rstrip=True, special=True, normalized=False)])
    tokenizer.save_pretrained(tmp_path)
    found = row(tmp_path, "sft", {"prompt": "a<|go|>", "completion": "  b"}, encoder=encoder)
    assert found["input_ids"] == [64, 50257, 65, 50256]
    assert trained(found) == [65, 50256]


@pytest.mark.slow
def test_sentencepiece_does_not_find_eos_in_a_message(encoder):
    found = row(T5, "sft", chat("What is </s> for?", "Ends."), encoder=encoder)
    assert found["input_ids"].count(1) == 1
    assert trained(found) == load_tokenizer(T5).encode("Ends.")
