import json
import os
import pty
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import COMMAND, ROOT, command, contents, rows_by_glob, sums, write_jsonl
from tokenloom.pipeline.cli import _parse, main


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "sums.jsonl", sums(20))

    def run(*arguments):
        status = main(["run", "--tokenizer", GPT2, "--output", "out", *arguments])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["nowhere.jsonl"], 1, ["nowhere.jsonl"]),
        (["*.csv"], 1, ["*.csv"]),
        (["faq.jsonl"], 1, ['"Frage"', '"Antwort"', "--column instruction=Frage"]),
        (["empty.jsonl"], 1, ["empty.jsonl", "no record"]),
        (["sums.jsonl", "text.jsonl"], 1, ["sums.jsonl holds sft", "text.jsonl holds text"]),
        (["sums.jsonl", "--tokenizer", "./nothing"], 1, ["nothing"]),
        (["sums.jsonl", "--output", "."], 1, ["did not write", "empty.jsonl"]),
        (["sums.jsonl", "--output", "faq.jsonl"], 1, ["is a file"]),
        ([], 2, ["Name the input"]),
        (["sums.jsonl", "--max-lenght", "9"], 2, ["Did you mean --max-length?"]),
        (["sums.jsonl", "--runer=Flink"], 2, ["Did you mean --runner?"]),
        (["sums.jsonl", "--unit-size", "9"], 2, ["unit_size", "--recipe"]),
        (["sums.jsonl", "--overflow", "cut"], 2, ["truncate, terminate, drop, error"]),
        (["sums.jsonl", "--max-length", "long"], 2, ["p95"]),
        (["sums.jsonl", "--max-length", "8", "--max-prompt-length", "8"], 2, ["no room"]),
        (["sums.jsonl", "--workers", "0"], 2, ["--workers must be 1 or more"]),
        (["sums.jsonl", "--column", "Frage"], 2, ["ROLE=FIELD"]),
        (["--recipe", "twice.yaml"], 2, ["twice.yaml, line 2", "inputs is given twice"]),
        (["sums.jsonl", "--recipe", "faq.jsonl"], 2, ["faq.jsonl", '"Frage"']),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(run, tmp_path, arguments, status, words):
    write_jsonl(tmp_path / "faq.jsonl", [{"Frage": "Wie?", "Antwort": "So."}])
    write_jsonl(tmp_path / "text.jsonl", [{"text": "Some words."}])
    write_jsonl(tmp_path / "empty.jsonl", [])
    (tmp_path / "twice.yaml").write_text("inputs: sums.jsonl\ninputs: faq.jsonl\n")
    before = contents(tmp_path, private=True)
    found, out, err = run(*arguments)
    assert (found, out, err.count("\n")) == (status, "", 1), err
    assert [word for word in words if word not in err] == [], err
    assert contents(tmp_path, private=True) == before


def test_a_run_that_is_refused_says_where_and_leaves_the_earlier_output(run, tmp_path):
    assert run("sums.jsonl")[0] == 0
    before = contents(tmp_path / "out")

    status, _, err = run("sums.jsonl", "--max-length", "4", "--overflow", "error")
    assert status == 1
    assert "sums.jsonl, line 1:" in err

    write_jsonl(tmp_path / "sums.jsonl", [*sums(9), {"prompt": "a", "completion": ""}])
    status, _, err = run("sums.jsonl")
    assert status == 1
    assert "1 of 10 records" in err
    assert "sums.jsonl, line 10:" in err

    status, _, err = run("sums.jsonl", "--max-length", "3", "--overflow", "drop")
    assert status == 1
    assert "No record of 10 gave a row" in err
    assert contents(tmp_path / "out") == before
    assert run("sums.jsonl", "--max-reject-rate", "0.1")[0] == 0


def test_a_flag_wins_over_the_recipe_and_beams_options_can_stand_anywhere(run, tmp_path, capsys):
    write_jsonl(tmp_path / "faq.jsonl", [{"Frage": "Say hi:", "Antwort": " hi"}])
    (tmp_path / "r.yaml").write_text(
        "version: 1\nmax_length: 99\noverflow: drop\ncolumn: {prompt: Frage}\n"
    )
    flags = ["--recipe", "r.yaml", "--max-length", "8", "--column", "completion=Antwort", "--json"]
    status, out, _ = run("--runner", "DirectRunner", "faq.jsonl", *flags)
    summary = json.loads(out)
    recipe = summary["manifest"]["recipe"]
    assert (status, summary["status"]) == (0, "published")
    assert (recipe["max_length"], recipe["overflow"]) == (8, "drop")
    assert rows_by_glob(tmp_path / "out")[0]["labels"] == [-100, -100, -100, 23105, 50256]
    assert main(["stats", "out", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == summary["stats"]


def test_a_failure_is_json_too_for_a_scheduler(run):
    status, out, _ = run("nowhere\x1b[31m.jsonl", "--json")
    assert (status, json.loads(out)["status"]) == (1, "failed")
    assert "\x1b" not in out + run("nowhere\x1b[31m.jsonl")[2]


def test_python_names_the_nearest_option():
    with pytest.raises(tokenloom.UsageError, match="Did you mean max_length"):
        tokenloom.run("a.jsonl", tokenizer=GPT2, output="out", max_len=5)


def test_a_log_gets_plain_lines_and_a_terminal_a_bar(tmp_path):
    line = ["run", "examples/sft.jsonl", "--tokenizer", GPT2, "--output"]
    logged = command(*line, tmp_path / "a")
    assert logged.stderr.startswith("Tokenizing...\n")
    assert "\x1b" not in logged.stderr + logged.stdout
    assert str(tmp_path / "a") in logged.stdout

    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "LANG": "C.UTF-8"}
    with subprocess.Popen(
        [*COMMAND, *line, tmp_path / "b"], stderr=terminal, cwd=ROOT, env=environment
    ):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while chunk := os.read(screen, 4096):
                shown += chunk
    assert "━" in shown.decode()


def test_the_exit_status_is_true_when_nothing_can_be_printed(tmp_path):
    line = ["run", "examples/sft.jsonl", "--tokenizer", GPT2, "--output", tmp_path]
    with open("/dev/full", "w") as full:
        assert subprocess.run([*COMMAND, *line], stdout=full, cwd=ROOT).returncode == 0
    min(tmp_path.glob("data/*")).unlink()
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*COMMAND, "verify", tmp_path], stdout=writer, cwd=ROOT).returncode == 1
    os.close(writer)


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "tokenloom", "run", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True, cwd=ROOT)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "--max-length" in done.stdout
    assert "argparse" in imported
    assert not imported & {"apache_beam", "transformers", "pyarrow", "numpy", "msgspec", "rich"}


def test_a_command_runs_off_the_main_thread(run):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run, "sums.jsonl").result()[0] == 0


def test_the_version_is_the_installed_one(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"tokenloom {version('tokenloom')}\n"


def test_help_begins_with_what_most_runs_need_and_its_examples_parse(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    options, examples = capsys.readouterr().out.split("examples:\n")
    flags = re.findall(r"^  (--[a-z-]+)", options, re.MULTILINE)
    assert flags[:5] == ["--tokenizer", "--output", "--max-length", "--task", "--column"]
    for example in examples.replace("\\\n", "").splitlines():
        arguments = _parse(shlex.split(example)[1:])
        assert arguments.recipe or (arguments.inputs and arguments.tokenizer and arguments.output)
