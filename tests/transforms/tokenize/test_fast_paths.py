"""Real records give the same rows and rejects on every fast path as under Jinja and the reference.

TOKENLOOM_THINNING=1 takes every record and every template, which takes about an hour.
"""

import json
import os

import pytest

from tests.reference import read_records
from tests.templates import source, stock_names
from tests.transforms.chat.chats import rules, staged
from tokenloom.transforms.chat import ChatRenderer, compiled
from tokenloom.transforms.chat.sandbox import inlined, template
from tokenloom.transforms.core.choices import EncoderChoice, Task
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer

THINNING = int(os.environ.get("TOKENLOOM_THINNING", "0"))
NAMES = stock_names() if THINNING else ["qwen3", "llama3_1", "gptoss", "gemma4", "mistral_v3"]
# The files whose records go through a template.
FILES = {
    Task.SFT: (
        *("alpaca_en_demo.json", "alpaca_zh_demo.json", "gsm8k_train.jsonl", "gsm8k_test.jsonl"),
        *("glaive_toolcall_en_demo.json", "reason_tool_use_demo_50.jsonl"),
    ),
    Task.PREFERENCE: ("dpo_en_demo.json",),
    Task.KTO: ("kto_en_demo.json",),
}


@pytest.fixture(scope="module")
def records(data, samples):
    def thinned(records):
        return records[:: THINNING or len(records) // 10]

    found = {
        task: [record for name in names for record in thinned(read_records(data / name))]
        for task, names in FILES.items()
    }
    traces = thinned(json.loads((samples / "tau_airline.json").read_bytes()))
    found[Task.SFT] += [{"messages": it["traj"]} for it in traces[:: 1 if THINNING else 4]]
    return found


@pytest.mark.parametrize("name", NAMES)
def test_rows_equal_those_of_jinja_and_the_reference(name, records, monkeypatch):
    inlined_renders = []
    shaping = Shaping(template=ChatRenderer(staged(source(name)), rules()).traits())
    render = inlined.InlinedTemplate.render
    monkeypatch.setattr(
        inlined.InlinedTemplate,
        "render",
        lambda *given: inlined_renders.append(1) or render(*given),
    )

    def tokenize(task, encoder, uses_before_compiling):
        monkeypatch.setattr(template, "RENDERS_BEFORE_INLINING", uses_before_compiling)
        monkeypatch.setattr(compiled, "USES_BEFORE_COMPILING", 2 * uses_before_compiling)
        raw = RawRecords(records[task], list(range(1, len(records[task]) + 1)), [], 0)
        # A tokenizer that is staged anew gets a renderer of its own.
        each = RecordTokenizer(staged(source(name)), rules(task=task, encoder=encoder), Storage())
        return each.tokenize(normalize(raw, {}, task, shaping))

    # The audit would hide a wrong render behind Jinja's.
    monkeypatch.setattr(template, "_AUDIT_INTERVAL", 10**9)
    for task in FILES:
        inlined_renders.clear()
        expected = tokenize(task, EncoderChoice.REFERENCE, 0)
        assert not inlined_renders
        found = tokenize(task, EncoderChoice.AUTO, 1)
        assert inlined_renders
        assert (found.encoder, found.redone) == ("fastokens", False)
        assert len(found.rows) or task is not Task.SFT
        assert found.rejects == expected.rejects
        assert found.rows.equals(expected.rows)
        assert found.metadata.equals(expected.metadata)
