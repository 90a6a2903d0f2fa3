"""The same job on the local runner and on real engines, each started by launch/run-on."""

import json
import os
import sys
from pathlib import Path

import pytest

import tokenloom
from tests.corpus import OPTIONS, outcome, write_files
from tests.launch.conftest import cut_archive
from tests.servers import run_offline, tool

RUN_ON = Path(__file__).parents[2] / "launch/run-on"


@pytest.fixture(params=["prism", "flink"])
def run_on(request, baseline, tmp_path):
    if request.param == "flink" and not os.environ.get("FLINK_JOB_SERVER_JAR"):
        pytest.skip("FLINK_JOB_SERVER_JAR does not name Beam's job server for Flink")
    environment = {"PRISM": tool("prism")} if request.param == "prism" else {"WORKERS": 2}
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(json.dumps({**OPTIONS, "tokenizer": str(baseline / "tokenizer")}))

    def run(*arguments):
        line = [RUN_ON, request.param, "run", "--recipe", recipe, "--output", tmp_path / "engine"]
        return run_offline(*line, *arguments, **environment)

    return run


def test_two_workers_give_what_one_gives(baseline, tmp_path):
    tokenizer = baseline / "tokenizer"
    tokenloom.run(baseline / "in", tokenizer=tokenizer, output=tmp_path, workers=2, **OPTIONS)
    expected = outcome(baseline / "out")
    assert (len(expected["rows"]), len(expected["rejects"])) == (891, 9)
    assert outcome(tmp_path) == expected


def test_an_engine_gives_the_rows_statistics_and_rejects_of_the_local_runner(
    run_on, baseline, tmp_path
):
    done = run_on(baseline / "in")
    assert done.returncode == 0, done.stderr
    assert outcome(tmp_path / "engine") == outcome(baseline / "out")
    assert len(done.stderr.splitlines()) == 1


def test_three_hosts_that_share_only_a_bucket_give_the_local_rows(baseline, tmp_path):
    """It also kills a worker, refreshes, maps and shuffles."""
    tool("prism"), tool("fake-gcs-server")
    line = ["-m", "tests.launch.cluster", "--tokenizer", baseline / "tokenizer"]
    done = run_offline(sys.executable, *line, "--isolated", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("rows as on one machine") == 2


def test_a_failure_in_an_engines_worker_is_one_line(run_on, tmp_path):
    done = run_on(write_files(tmp_path / "in", {"cut.jsonl.gz": cut_archive()}))
    assert (done.returncode, done.stderr.count("\n")) == (1, 2), done.stderr
    progress, message = done.stderr.splitlines()
    assert "as the job tokenloom-" in progress
    assert message.startswith(f"tokenloom: {tmp_path}/in/cut.jsonl.gz")
    assert "while running" not in message
    assert not (tmp_path / "engine/manifest.json").exists()
