"""Real processes are killed, and writes fail, at seeded points of a run."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import (
    COMMAND,
    ROOT,
    contents,
    current,
    expected_rows,
    rows_by_glob,
    rows_by_manifest,
    sums,
    write_jsonl,
)

OLD = sums(90)
NEW = sums(60, start=500) + sums(90)


class Scene:
    """An output of OLD, and an input that has become NEW."""

    def __init__(self, folder, verb):
        self.folder, self.verb, self.out = folder, verb, folder / "out"
        self.recipe = folder / "recipe.yaml"
        self.recipe.write_text(
            f"{{inputs: {folder}/in, output: {self.out}, tokenizer: {GPT2}, unit_size: 1500,"
            " encoder: reference, workers: 2, keep: 1}"
        )
        write_jsonl(folder / "in/b.jsonl", [*OLD, {"prompt": "a", "completion": ""}])
        self.run()
        shutil.copytree(self.out, folder / "earlier")
        write_jsonl(folder / "in/a.jsonl", NEW[:60])
        self.changes = self.count_changes("kill")
        self.clean = self.names()
        self.writes = self.count_changes("full")

    def run(self):
        return getattr(tokenloom, self.verb)(recipe=self.recipe)

    def start(self, nth, what):
        shutil.rmtree(self.out)
        shutil.copytree(self.folder / "earlier", self.out)
        (self.folder / "log").write_bytes(b"")
        environment = {
            **os.environ,
            "PYTHONPATH": str(Path(__file__).parent / "faults"),
            # Whatever the Hub might say would count among the lines of a run.
            "HF_HUB_OFFLINE": "1",
            "FAULT": f"{self.out}:{self.folder}/log:{nth}:{what}",
        }
        line = [*COMMAND, self.verb, *["--recipe"] * (self.verb == "run"), self.recipe]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(line, env=environment, cwd=ROOT, preexec_fn=heed, **pipes)

    def strike(self, nth, what):
        process = self.start(nth, what)
        _, err = process.communicate(timeout=120)
        self.wait_until(lambda: not self.processes())
        return process.returncode, [line for line in err.splitlines() if "Tokenizing" not in line]

    def count_changes(self, what):
        assert self.strike(10**9, what)[0] == 0
        return (self.folder / "log").read_text()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("FAULT", "").startswith(f"{self.out}:"):
                    found.append(process)
        return found

    def names(self):
        version = current(self.out).name
        paths = (str(path.relative_to(self.out)) for path in self.out.rglob("*"))
        return sorted(path.replace(version, "VERSION") for path in paths)

    def assert_recovers(self, gpt2):
        assert rows_by_manifest(self.out) in (expected_rows(gpt2, OLD), expected_rows(gpt2, NEW))
        assert self.run().stats["records_read"] == len(NEW) + 1
        assert rows_by_glob(self.out) == expected_rows(gpt2, NEW)
        assert self.names() == self.clean

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "it hangs"
            time.sleep(0.02)


@pytest.fixture(scope="module", params=["run", "refresh"])
def scene(request, tmp_path_factory):
    return Scene(tmp_path_factory.mktemp(request.param), request.param)


def point(scene, changes, part, parts):
    """A seeded point within one of equal parts of the run, so that no phase goes unstruck."""
    size = len(changes) / parts
    return 1 + int(size * (part + random.Random(f"{scene.verb}{part}").random()))


@pytest.mark.parametrize("part", range(25))
def test_a_killed_process_leaves_a_whole_output_and_no_litter(scene, part, gpt2):
    what = "kill" if part % 3 else "kill-driver"
    status, lines = scene.strike(point(scene, scene.changes, part, 25), what)
    assert status in (1, -signal.SIGKILL)
    assert len(lines) == (status == 1)
    assert all("A worker died" in line for line in lines)
    scene.assert_recovers(gpt2)


@pytest.mark.parametrize("part", range(4))
def test_a_full_disk_gets_one_line_and_changes_nothing(scene, part, gpt2):
    status, lines = scene.strike(point(scene, scene.writes[:-1], part, 4), "full")
    assert (status, len(lines)) == (1, 1)
    assert "No space left on device" in lines[0]
    assert contents(scene.out) == contents(scene.folder / "earlier")
    scene.assert_recovers(gpt2)


def test_ctrl_c_ends_busy_workers_with_one_line_and_finished_units_are_reused(scene):
    status, lines = scene.strike(scene.changes.rindex("w") + 1, "interrupt")
    assert (status, len(lines)) == (1, 1)
    assert "Interrupted" in lines[0]
    assert contents(scene.out) == contents(scene.folder / "earlier")
    earlier = len(list(current(scene.out).glob("data/*")))
    assert scene.run().units_reused > earlier


def test_ctrl_c_after_publishing_is_no_failure(scene, gpt2):
    assert scene.strike(len(scene.changes) - 3, "interrupt") == (0, [])
    assert rows_by_manifest(scene.out) == expected_rows(gpt2, NEW)
    scene.assert_recovers(gpt2)


def test_the_engine_listens_on_loopback_alone(scene):
    process = scene.start(scene.changes.index("w") + 1, "hang")
    try:
        scene.wait_until(lambda: "w" in (scene.folder / "log").read_text())
        sockets = []
        for each in scene.processes():
            with suppress(psutil.NoSuchProcess):
                sockets += each.net_connections()
        addresses = {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"}
    finally:
        process.terminate()
        process.communicate(timeout=60)
        scene.wait_until(lambda: not scene.processes())
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
