"""`tokenloom.preview`, and what Python can give in place of a name or a file."""

import copy
import re

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.outputs import HOSTILE, chat
from tests.pipeline.running import expected_rows, rows_by_manifest, sums, write_jsonl


def test_a_preview_has_the_rows_of_the_json_and_draws_text_as_text(cli, tmp_path, capsys):
    file = write_jsonl(tmp_path / "a.jsonl", [{"prompt": HOSTILE, "completion": " Yes"}, *sums(3)])
    shown = tokenloom.preview(file, tokenizer=GPT2, rows=2)
    html = shown._repr_html_()
    assert set(re.findall(r"</?(\w+)", html)) == {"pre", "span"}
    assert re.search(r'background-color: #\w+"> ?Yes<', html)
    assert re.search(r"⟦\s+Yes", repr(shown))
    assert capsys.readouterr().out == ""
    assert shown.rows == cli("preview", file, "--tokenizer", GPT2, "--rows", 2, "--json")[1]["rows"]


def test_a_loaded_tokenizer_counts_with_its_changes_and_its_work_is_reused(tmp_path, gpt2):
    tokenizer = copy.deepcopy(gpt2)
    tokenizer.add_tokens(["1 + 1"])
    records = sums(3)
    expected = expected_rows(tokenizer, records)
    assert len(tokenizer) - 1 in expected[1]["input_ids"]
    options = {"tokenizer": tokenizer, "encoder": "reference", "output": tmp_path}
    # A call leaves its truncation set in the tokenizer.
    tokenizer("One two three", truncation=True, max_length=2)
    tokenloom.refresh(inputs=records, **options)
    assert rows_by_manifest(tmp_path) == expected
    tokenizer("One two three")
    assert not tokenloom.refresh(inputs=records, **options).changed


def test_a_template_as_text():
    template = "{% for it in messages %}[{{ it.role }}] {{ it.content }}{{ eos_token }}{% endfor %}"
    template += "{% if add_generation_prompt %}[assistant]{% endif %}"
    records = [{"messages": chat("Hi", "Yes")}]
    [row] = tokenloom.preview(records, tokenizer=GPT2, chat_template=template).rows
    text = "".join(token["text"] for token in row["parts"]["input"])
    assert text == "[user] Hi<|endoftext|>[assistant] Yes<|endoftext|>"
    with pytest.raises(tokenloom.UsageError, match="never uses `messages`"):
        tokenloom.preview(records, tokenizer=GPT2, chat_template="{{ prompt }}")
