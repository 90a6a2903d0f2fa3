"""The task prompt, against what transformers makes of the column `prompt`."""

import functools
import json

import pytest

from tests.models import GPT2, SMOL
from tests.transforms.tokenize.running import chat, reasons, row, rows, tokenize
from tokenloom.transforms.core.choices import PromptColumn

pytestmark = pytest.mark.slow
TEXT = {"prompt_column": PromptColumn.TEXT}
WORDS = " ".join(["naïve", "🧶", "antidisestablishment", "日本語", "x\n\n"] * 6)


@functools.cache
def reference(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def ids_of(prompt, name=SMOL):
    if isinstance(prompt, str):
        return reference(name)(prompt).input_ids
    return reference(name).apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]


def test_a_chat_ends_with_the_generation_prompt_and_without_its_last_answer():
    asked = chat("One?", "1", "Two?", system="Count.")["messages"]
    ids = ids_of(asked)
    expected = {"input_ids": ids, "attention_mask": [1] * len(ids), "prompt": asked}
    records = {"messages": asked}, chat("One?", "1", "Two?", "2", system="Count.")
    assert rows(SMOL, "prompt", *records) == [expected, expected]


def test_text_gets_no_eos():
    found = row(GPT2, "prompt", {"prompt": "2 + 2 =", "completion": " 4"}, **TEXT)
    assert (found["prompt"], found["input_ids"]) == ("2 + 2 =", ids_of("2 + 2 =", GPT2))


@pytest.mark.parametrize("mode", ["keep_end", "keep_start"])
def test_cut_text_still_gives_its_ids(mode):
    records = [{"prompt": WORDS[:end]} for end in range(60, 120)]
    found = rows(GPT2, "prompt", *records, max_length=16, truncation_mode=mode, **TEXT)
    for record, each in zip(records, found, strict=True):
        keeps = record["prompt"].endswith if mode == "keep_end" else record["prompt"].startswith
        assert keeps(each["prompt"])
        assert each["input_ids"] == ids_of(each["prompt"], GPT2)
        assert 13 <= len(each["input_ids"]) <= 16


def test_a_long_chat_loses_old_exchanges_and_then_the_start_of_its_question():
    def kept(*contents):
        return chat(*contents, system="Count.")["messages"]

    record = chat("One?", "1", "Two?", "2", "a b c d e f", system="Count.")
    for expected in kept("Two?", "2", "a b c d e f"), kept("a b c d e f"), kept(" d e f"):
        result = tokenize(SMOL, "prompt", [record], max_length=len(ids_of(expected)))
        (found,), (measures,) = result.rows.to_pylist(), result.metadata.to_pylist()
        assert (found["prompt"], found["input_ids"]) == (expected, ids_of(expected))
        assert measures["truncated"]
        assert measures["length_before"] == len(ids_of(record["messages"]))
    for options in {"max_length": len(ids_of(kept("")))}, {"max_length": 30, "overflow": "drop"}:
        assert reasons(tokenize(SMOL, "prompt", [record], **options)) == [(1, "too_long")]


def test_a_unit_without_rows_still_has_the_json_column():
    found = tokenize(SMOL, "prompt", [chat("One?")], max_length=4, prompt_column=PromptColumn.JSON)
    assert reasons(found) == [(1, "too_long")]
    assert found.rows["prompt"].to_pylist() == []


def test_tool_calls_need_the_json_column(smol_with):
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    messages = [
        *chat("Add.")["messages"],
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "1"},
    ]
    name, records = smol_with("qwen2_5"), [{"messages": messages}, {"prompt": "Text"}]
    assert reasons(tokenize(name, "prompt", records)) == [(1, "wrong_task"), (2, "wrong_task")]
    found = row(name, "prompt", records[0], prompt_column=PromptColumn.JSON)
    assert list(map(json.loads, found["prompt"])) == messages
    assert found["input_ids"] == ids_of(messages, name)
