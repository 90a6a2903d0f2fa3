import os
import subprocess
import sys

import pyarrow as pa
import pytest

from tests.models import BERT, GPT2, SMOL
from tests.transforms.tokenize.running import ENCODERS, chat, reasons, rules_of, staged, tokenize
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.records import Completion, Records
from tokenloom.transforms.core.rejects import Reason, Reject
from tokenloom.transforms.core.rows import ROW_METADATA
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer, check_rules, record_tokenizer, row_schema

IDS, MASK = pa.list_(pa.int32()), pa.list_(pa.int8())
SFT = {"input_ids": IDS, "attention_mask": MASK, "labels": IDS}


@pytest.mark.parametrize(
    ("name", "task", "columns"),
    [
        (GPT2, "sft", SFT),
        (GPT2, "text", SFT),
        (GPT2, "seq2seq", SFT),
        (GPT2, "kto", {**SFT, "label": pa.bool_()}),
        (GPT2, "classify", {**SFT, "labels": pa.int64()}),
        (BERT, "classify", {**SFT, "token_type_ids": MASK, "labels": pa.int64()}),
        (
            GPT2,
            "preference",
            {"prompt_input_ids": IDS, "prompt_attention_mask": MASK}
            | {f"{side}_{key}": SFT[key] for side in ("chosen", "rejected") for key in SFT},
        ),
    ],
)
def test_an_empty_unit_gives_empty_tables_with_every_column(name, task, columns):
    result = tokenize(name, task, [])
    assert {field.name: field.type for field in result.rows.schema} == columns
    assert result.rows.schema == row_schema(staged(name), rules_of(task))
    assert (result.rows.num_rows, result.metadata.num_rows, result.metadata.schema) == (
        0,
        0,
        ROW_METADATA,
    )


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_text_that_breaks_the_encoder_is_the_only_one_rejected(encoder):
    good, bad = Completion("Say hi:", " hi"), Completion("Say \ud800:", " hi")
    earlier = Reject(4, Reason.INVALID_JSON, "Cut off.")
    records = Records([bad, good, good, bad, good], [1, 2, 3, 5, 6], [earlier])
    tokenizer = RecordTokenizer(staged(GPT2), rules_of("sft", encoder=encoder), Storage())
    result = tokenizer.tokenize(records)
    assert reasons(result) == [(1, "invalid_text"), (4, "invalid_json"), (5, "invalid_text")]
    assert result.metadata.select(["record", "line"]).to_pydict() == {
        "record": [1, 2, 4],
        "line": [2, 3, 6],
    }
    assert not result.redone


@pytest.mark.slow
def test_a_chat_that_breaks_the_template_is_the_only_one_rejected(smol_with):
    records = [chat("A?", "B.", system="Gemma has no system turn."), chat("A?", "B.")]
    result = tokenize(smol_with("gemma"), "sft", records)
    assert reasons(result) == [(1, "template_error")]
    assert result.metadata["templated"].to_pylist() == [True]


def test_rows_do_not_depend_on_where_batches_end(monkeypatch):
    records = [chat("Why? " * size, "So.", "<|im_end|>?", "So " * size) for size in range(1, 30)]
    whole = tokenize(SMOL, "sft", records, max_length=64)
    monkeypatch.setattr(record_tokenizer, "BATCH_CHARACTERS", 700)
    pieces = tokenize(SMOL, "sft", records, max_length=64)
    assert pieces.rows["input_ids"].num_chunks > 5
    assert whole.rejects
    assert pieces == whole


@pytest.mark.slow
def test_a_worker_needs_neither_fastokens_nor_transformers():
    program = f"""
import sys
sys.modules.update(fastokens=None, transformers=None, torch=None, apache_beam=None)
from tests.transforms.tokenize.running import tokenize
result = tokenize({GPT2!r}, "sft", [{{"prompt": "Say hi:", "completion": " hi"}}])
print(result.encoder, result.rows["input_ids"].to_pylist())
"""
    staged(GPT2)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output == "reference [[25515, 23105, 25, 23105, 50256]]\n"


@pytest.mark.parametrize(
    ("name", "task", "options", "remedy"),
    [
        (BERT, "sft", {}, "--eos-token"),
        (BERT, "text", {}, "--column label=FIELD"),
        (GPT2, "classify", {"compat": "dpo"}, "sft and preference"),
        (GPT2, "sft", {"compat": "dpo", "overflow": "terminate"}, "leave out --overflow"),
        (GPT2, "preference", {"train_on": "all"}, "--train-on all"),
        (GPT2, "sft", {"max_length": 1}, "at least 2"),
        (GPT2, "sft", {"max_length": 8, "max_prompt_length": 8}, "less than the max length"),
    ],
)
def test_rules_that_cannot_work_are_refused(name, task, options, remedy):
    with pytest.raises(UsageError, match=remedy):
        check_rules(staged(name), rules_of(task, **options))
