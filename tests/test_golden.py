"""Ties LOGIC_VERSION to the rows, since a refresh reuses every shard of the same version.

After raising it, `python -m tests.test_golden` adds the new version's checksums. Those of a version
that is in the file never change. Whether the rows are right is for the other tests to say.
"""

import hashlib
import json
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import BERT, GPT2, SMOL, T5
from tests.pipeline.running import rejects
from tokenloom.transforms.core.rules import LOGIC_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
CHECKSUMS = FIXTURES / "golden" / "checksums.json"
TEMPLATE = {"chat_template": str(FIXTURES / "golden" / "agent.jinja"), "tokenizer": SMOL}
RUNS = {
    "sft": ("sft", {"tokenizer": SMOL, "max_length": 48}),
    "sft, no template": ("sft", {"tokenizer": GPT2, "max_length": 24, "overflow": "terminate"}),
    "agents": ("sft", {**TEMPLATE, "max_length": 160}),
    "history": ("sft", {**TEMPLATE, "history": "keep", "loss_weight": {"tool_calls": 2}}),
    "seq2seq": ("sft", {"tokenizer": T5, "task": "seq2seq", "max_length": 16}),
    "prompt": ("sft", {**TEMPLATE, "task": "prompt", "max_length": 40}),
    "preference": ("preference", {"tokenizer": SMOL, "max_length": 48}),
    "kto": ("kto", {"tokenizer": SMOL}),
    "classify": ("classify", {"tokenizer": BERT, "max_length": 12}),
    "text": ("text", {"tokenizer": GPT2, "max_length": 8}),
}


def checksum(name, output):
    """Of the values and not the files, whose bytes follow the version of pyarrow."""
    records, options = RUNS[name]
    source = FIXTURES / "golden" / f"{records}.jsonl"
    tokenloom.run(source, output=output, max_reject_rate=0.6, **options)
    rows = pq.read_table(output / "data").to_pylist()
    left_out = [(reject["line"], reject["reason"]) for reject in rejects(output)]
    return hashlib.sha256(json.dumps([rows, left_out]).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", RUNS)
def test_other_rows_need_another_logic_version(name, tmp_path):
    known = json.loads(CHECKSUMS.read_text())
    assert str(LOGIC_VERSION) == list(known)[-1], "Run python -m tests.test_golden."
    assert checksum(name, tmp_path) == known[str(LOGIC_VERSION)][name], "Raise LOGIC_VERSION."


if __name__ == "__main__":
    known = json.loads(CHECKSUMS.read_text())
    current = known.setdefault(str(LOGIC_VERSION), {})
    for name in [name for name in RUNS if name not in current]:
        with tempfile.TemporaryDirectory() as folder:
            current[name] = checksum(name, Path(folder))
    CHECKSUMS.write_text(json.dumps(known, indent=1) + "\n")
