"""Every step at once, in the ways that a small local run does not take."""

import json

import pytest

from tests.corpus import OPTIONS, input_files, outcome, write_files
from tests.models import GPT2, T5
from tests.pipeline.running import ROOT, sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import rows
from tests.servers import run_offline, tool
from tokenloom.transforms.beam import exchange


@pytest.fixture
def recipe(tmp_path):
    files = input_files()
    edited = files["a.jsonl"].replace(b'"completion": "A ', b'"completion": "A big ')
    shared = [json.loads(line) for line in files["a.jsonl"].splitlines()[10:50]]
    items = [{"question": it["prompt"]} for it in shared[:5]]
    return {
        **OPTIONS,
        "inputs": write_files(tmp_path / "in", {**files, "z.jsonl": edited}),
        "decontaminate": write_jsonl(tmp_path / "test.jsonl", items),
        "near_dedup": 0.5,
        "validation_fraction": 0.1,
        "mix_total": 30_000,
        "splits": {"test": write_jsonl(tmp_path / "held.jsonl", shared)},
        "carry": "prompt",
        **dict.fromkeys(("dedup", "shuffle"), True),
    }


def test_many_buckets_and_hops_give_what_one_gives(run, recipe, tmp_path, monkeypatch):
    run(**recipe)
    monkeypatch.setattr(exchange, "KEYS_IN_A_BUCKET", 400)
    monkeypatch.setattr(exchange, "MOST_BLOCKS_OF_A_TABLE", 4)
    run(**recipe, output=tmp_path / "hops")
    expected = outcome(tmp_path / "out")
    assert {"contaminated", "duplicate", "near_duplicate"} < set(expected["stats"]["rejected"])
    assert expected["stats"]["shared_prompts"]["test"]["train"] > 10
    assert outcome(tmp_path / "hops") == expected


def test_prism_gives_what_the_local_runner_gives(run, recipe, tmp_path):
    prism = tool("prism")
    # The engine has no network, and both runs need the same tokenizer to give the same notices.
    run(write_jsonl(tmp_path / "one.jsonl", sums(1)), output=tmp_path / "first")
    recipe |= {"limit": 300, "tokenizer": tmp_path / "first/tokenizer"}
    run(**recipe)
    file = tmp_path / "recipe.yaml"
    file.write_text(json.dumps(recipe, default=str))
    line = [ROOT / "launch/run-on", "prism", "run", "--recipe", file]
    done = run_offline(*line, "--output", tmp_path / "engine", PRISM=prism)
    assert done.returncode == 0, done.stderr
    assert outcome(tmp_path / "engine") == outcome(tmp_path / "out")


def test_a_bucket_gives_what_the_disk_gives(run, recipe, tmp_path, bucket):
    run(**recipe)
    run(**recipe, output=f"{bucket.url}/out", storage_options=bucket.options)
    assert outcome(bucket.download("out", tmp_path / "copy")) == outcome(tmp_path / "out")


@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ({"label": True}, {"tokenizer": GPT2}),
        ({}, {"tokenizer": T5, "task": "seq2seq"}),
        ({"chosen": " yes", "rejected": " no", "completion": None}, {"compat": "dpo"}),
    ],
)
def test_a_shuffle_changes_no_row_of_any_task(run, tmp_path, extra, options):
    file = write_jsonl(tmp_path / "a.jsonl", [record | extra for record in sums(40)])
    plain, shuffled = (rows(run(file, shuffle=each, **options)) for each in (False, True))
    assert plain != shuffled
    assert sorted(map(str, plain)) == sorted(map(str, shuffled))
