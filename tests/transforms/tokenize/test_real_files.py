"""Every row of the real files equals the reference's, on both encoders."""

import pytest

from tests.models import BERT, GPT2, SMOL, T5
from tests.reference import Reference, read_records
from tests.transforms.tokenize.running import ENCODERS, tokenize
from tokenloom.transforms.core.rejects import NOT_FAULTY, Reason

EVERY = slice(None)
# The variations run on part of a file, for time.
PART = slice(120)


def assert_equals_reference(name, task, records, **options):
    reference = Reference(name, task, **options)
    expected = [(line, row) for line, raw in enumerate(records, 1) for row in reference.rows(raw)]
    assert len({line for line, _ in expected}) > len(records) / 4
    for encoder in ENCODERS:
        result = tokenize(name, task, records, encoder=encoder, **options)
        assert (result.encoder == "reference") == (encoder == "reference")
        faulty = [reject for reject in result.rejects if reject.reason not in NOT_FAULTY]
        assert [reject for reject in faulty if reject.reason != Reason.IDENTICAL_PAIR] == []
        lines = result.metadata["line"].to_pylist()
        assert lines == [line for line, _ in expected]
        for found, (line, row) in zip(result.rows.to_pylist(), expected, strict=True):
            assert found == row, f"record {line} on {encoder}"
        assert len(set(lines)) + len(result.rejects) == len(records)


@pytest.mark.parametrize(
    ("file", "part", "name", "task", "options"),
    [
        ("alpaca_en_demo.json", EVERY, GPT2, "sft", {"max_length": 1024}),
        ("alpaca_en_demo.json", EVERY, SMOL, "sft", {"max_length": 96}),
        ("alpaca_zh_demo.json", PART, GPT2, "sft", {"max_length": 128, "overflow": "terminate"}),
        ("alpaca_en_demo.json", PART, T5, "sft", {"max_length": 48}),
        ("alpaca_en_demo.json", PART, T5, "seq2seq", {"max_length": 24}),
        ("gsm8k_test.jsonl", EVERY, SMOL, "sft", {}),
        (
            "gsm8k_test.jsonl",
            PART,
            GPT2,
            "sft",
            {"max_length": 64, "truncation_mode": "keep_start"},
        ),
        ("gsm8k_test.jsonl", PART, SMOL, "sft", {"max_length": 160, "train_on": "all"}),
        ("dpo_en_demo.json", EVERY, GPT2, "preference", {"max_length": 1024}),
        ("dpo_en_demo.json", slice(60), SMOL, "preference", {"max_length": 160}),
        ("kto_en_demo.json", EVERY, SMOL, "kto", {"max_length": 8192}),
        ("kto_en_demo.json", slice(60), GPT2, "kto", {"max_length": 256, "overflow": "terminate"}),
        ("c4_demo.jsonl", EVERY, GPT2, "text", {"max_length": 1024}),
        ("c4_demo.jsonl", PART, SMOL, "text", {"max_length": 16}),
    ],
)
def test_rows_equal_the_reference(data, file, part, name, task, options):
    assert_equals_reference(name, task, read_records(data / file)[part], **options)


@pytest.mark.parametrize("name", [GPT2, SMOL])
@pytest.mark.parametrize("file", ["gsm8k_train.jsonl", "alpaca_zh_demo.json"])
def test_the_larger_files_equal_the_reference_too(data, file, name):
    assert_equals_reference(name, "sft", read_records(data / file), max_length=1024)


@pytest.mark.parametrize(("name", "max_length"), [(BERT, 512), (BERT, 12), (GPT2, 12)])
def test_classified_rows_equal_the_reference(data, name, max_length):
    table = read_records(data / "banking77_test.csv")
    records = [{"text": row["text"], "label": row["category"]} for row in table]
    labels = tuple(sorted({record["label"] for record in records}))
    assert_equals_reference(name, "classify", records, max_length=max_length, labels=labels)


@pytest.mark.parametrize(
    ("file", "part", "template", "options"),
    [
        ("glaive_toolcall_en_demo.json", EVERY, "qwen2_5", {}),
        ("glaive_toolcall_en_demo.json", slice(60), "qwen2_5", {"max_length": 400}),
        (
            "glaive_toolcall_en_demo.json",
            slice(60),
            "qwen2_5",
            {"max_length": 400, "train_on": "last"},
        ),
        ("reason_tool_use_demo_50.jsonl", EVERY, "qwen3", {}),
        ("reason_tool_use_demo_50.jsonl", slice(25), "qwen3", {"max_length": 1100}),
    ],
)
def test_rows_with_tools_equal_the_reference(data, smol_with, file, part, template, options):
    assert_equals_reference(smol_with(template), "sft", read_records(data / file)[part], **options)
