import json

import pytest

from tests.models import GPT2
from tests.pipeline.running import sums, write_jsonl
from tokenloom.pipeline.cli import main

PRISM = "--runner=PrismRunner"


@pytest.fixture
def doctor(tmp_path, capsys):
    def call(*arguments, input=None, output=tmp_path / "new/out", tokenizer=GPT2):
        input = input or write_jsonl(tmp_path / "in.jsonl", sums(3))
        line = [input, f"--output={output}", f"--tokenizer={tokenizer}", "--json", *arguments]
        status = main(["doctor", *map(str, line)])
        checks = {it["check"]: it for it in json.loads(capsys.readouterr().out)["checks"]}
        assert status == any(it["status"] == "failed" for it in checks.values())
        return {name: f"{it['status']}: {it['message']}" for name, it in checks.items()}

    return call


def test_a_run_that_can_start_passes_and_nothing_is_left_behind(doctor, tmp_path):
    found = doctor()
    assert list(found) == ["input", "output", "tokenizer", "records", "runner"]
    assert all(line.startswith("ok") for line in found.values()), found
    assert found["records"] == "ok: A sample of 3 fits the task sft."
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_every_problem_is_shown_at_once(doctor, tmp_path):
    (tmp_path / "mine.txt").write_text("Mine.")
    missing = tmp_path / "missing"
    found = doctor("--runner=DataflowRunner", input=missing, output=tmp_path, tokenizer=missing)
    assert [line.partition(":")[0] for line in found.values()] == [
        *("failed", "failed", "failed", "skipped", "failed")
    ]
    assert "did not write, such as mine.txt" in found["output"]
    assert "--project" in found["runner"]


def test_records_that_fit_no_layout_are_found(doctor, tmp_path):
    found = doctor(PRISM, input=write_jsonl(tmp_path / "a.jsonl", [{"Frage": 1, "Antwort": 2}]))
    assert found["records"].startswith("failed")
    assert "Frage" in found["records"]


@pytest.mark.parametrize("bucket", ["gs"], indirect=True)
def test_a_bucket_that_can_only_be_read_is_found(doctor, bucket, tmp_path, monkeypatch):
    (tmp_path / "recipe.yaml").write_text(json.dumps({"storage_options": bucket.options}))
    line = PRISM, f"--recipe={tmp_path}/recipe.yaml"
    assert doctor(*line, output=f"{bucket.url}/out")["output"].startswith("ok")
    assert bucket.names() == []

    answer = bucket.proxy.answer
    refuse = lambda it: answer(it) if it.command == "GET" else it.reply(403)  # noqa: E731
    monkeypatch.setattr(bucket.proxy, "answer", refuse)
    assert doctor(*line, output=f"{bucket.url}/out")["output"].startswith("failed")
