"""A run is killed, or its writes fail: in real processes, and in copies of every moment."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.output.kills import moments_of, replace_folder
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
            " encoder: reference, keep: 1}"
        )
        write_jsonl(folder / "in/b.jsonl", [*OLD, {"prompt": "a", "completion": ""}])
        self.run()
        shutil.copytree(self.out, folder / "earlier")
        write_jsonl(folder / "in/a.jsonl", NEW[:60])
        assert self.strike(10**9, "kill")[0] == 0
        log = (folder / "log").read_text()
        self.changes, self.writes = log.lower(), list(filter(str.isupper, log))
        self.clean = self.names()
        replace_folder(self.out, folder / "earlier")
        with moments_of(self.out) as self.moments:
            self.run()

    def run(self):
        return getattr(tokenloom, self.verb)(recipe=self.recipe)

    def start(self, nth, what):
        replace_folder(self.out, self.folder / "earlier")
        (self.folder / "log").write_bytes(b"")
        environment = {
            **os.environ,
            "PYTHONPATH": f"{ROOT}/tests/pipeline/faults{os.pathsep}{ROOT}",
            # Whatever the Hub might say would count among the lines of a run.
            "HF_HUB_OFFLINE": "1",
            "FAULT": f"{self.out}:{self.folder}/log:{nth}:{what}",
        }
        line = [*COMMAND, self.verb, *["--recipe"] * (self.verb == "run"), self.recipe]
        line += ["--workers", "2"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(line, env=environment, cwd=ROOT, preexec_fn=heed, **pipes)

    def strike(self, nth, what):
        process = self.start(nth, what)
        _, err = process.communicate(timeout=120)
        self.wait_until(lambda: not self.processes())
        return process.returncode, [line for line in err.splitlines() if "Tokenizing" not in line]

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


def test_a_kill_at_any_moment_leaves_the_earlier_rows_or_the_new(scene, gpt2):
    wanted = [expected_rows(gpt2, OLD), expected_rows(gpt2, NEW)]
    found = [wanted.index(rows_by_manifest(moment)) for moment in scene.moments]
    assert found == sorted(found)
    assert set(found) == {0, 1}


@pytest.mark.parametrize("part", range(12))
def test_the_run_after_a_kill_completes_it_and_leaves_no_litter(scene, part, gpt2):
    replace_folder(scene.out, scene.moments[point(scene, scene.moments, part, 12) - 1])
    scene.assert_recovers(gpt2)


@pytest.mark.parametrize(("part", "what"), [(0, "kill"), (1, "kill-driver"), (2, "kill")])
def test_a_killed_process_leaves_a_whole_output_and_no_litter(scene, part, what, gpt2):
    in_workers = scene.changes[: scene.changes.rindex("w")]
    nth = point(scene, in_workers, part, 2) if part < 2 else point(scene, scene.changes, 3, 4)
    status, lines = scene.strike(nth, what)
    assert status in (1, -signal.SIGKILL)
    assert len(lines) == (status == 1)
    assert all("A worker died" in line for line in lines)
    scene.assert_recovers(gpt2)


@pytest.mark.parametrize("part", range(2))
def test_a_full_disk_gets_one_line_and_changes_nothing(scene, part, gpt2):
    status, lines = scene.strike(point(scene, scene.writes[:-1], part, 2), "full")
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


@pytest.mark.parametrize("scene", ["refresh"], indirect=True)
def test_the_engine_listens_on_loopback_alone(scene):
    process = scene.start(scene.changes.index("w") + 1, "hang")
    try:
        scene.wait_until(lambda: "w" in (scene.folder / "log").read_text().lower())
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
