"""Run by test_flink.py, in a network of its own: the driver against a real Flink cluster.

The jar stands in for Beam's, so nothing here shows that Beam can translate a graph for Flink.
"""

import io
import json
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import apache_beam as beam
import pytest

import tokenloom
from tests.corpus import OPTIONS, outcome, write_files
from tests.launch.conftest import cut_archive
from tests.launch.flink import Flink, build_stand_in
from tests.proxy import Fault, Proxy
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.runners.beam_flags import separate
from tokenloom.pipeline.runners.job import Job
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.pipeline.runners.remote import RemoteRunner, flink_cluster, flink_upload, target
from tokenloom.transforms.core.errors import TokenloomError

JOB = Job("Counting", lambda pipeline, workers: pipeline | beam.Create([1]))
ROOT = Path(__file__).parents[2]
RUN_THE_GRAPH = f'cd "{ROOT}" && exec "{sys.executable}" -m tests.launch.staged_graph "$1"'


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Setting:
    """One test's view of the cluster: through a proxy, and without the jobs of earlier tests."""

    def __init__(self, flink, proxy, jar, folder):
        self.flink, self.proxy, self.folder = flink, proxy, folder
        self.earlier = flink.jobs()
        self.flags = [
            *("--runner=FlinkRunner", f"--flink_master={proxy.url.removeprefix('http://')}"),
            *("--environment_type=EXTERNAL", "--environment_config=localhost:50000"),
            f"--flink_job_server_jar={jar}",
        ]
        # A job runs until `finish` is called.
        flink.give_tasks(f"until [ -e {folder}/finish ]; do sleep 0.1; done")

    def runner(self, *flags):
        recipe = Recipe(output=str(self.folder), beam_options=(*self.flags, *flags))
        return RemoteRunner(recipe, [], Progress())

    def finish(self):
        (self.folder / "finish").touch()

    def jobs(self):
        return {id: status for id, status in self.flink.jobs().items() if id not in self.earlier}

    def wait_for(self, *statuses):
        until(lambda: tuple(self.jobs().values()) == statuses)

    def polls(self):
        return sum(path.endswith("/status") for _, path in self.proxy.requests)

    def on_first(self, suffix, action):
        """`action` is called before such a request is passed on, and may give a fault."""
        waiting = [action]
        self.proxy.choose_fault = lambda _, path: (
            waiting.pop()() if waiting and path.endswith(suffix) else None
        )


@pytest.fixture(scope="module")
def jar(tmp_path_factory):
    return build_stand_in(tmp_path_factory.mktemp("jar"))


@pytest.fixture(scope="module")
def job_manager(tmp_path_factory):
    flink = Flink(tmp_path_factory.mktemp("flink"))
    with flink.job_manager():
        yield flink


@pytest.fixture
def cluster(job_manager, jar, tmp_path, monkeypatch):
    """It also checks that no jar is left on the cluster or on disk, and no job running."""
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with Proxy(job_manager.port) as proxy:
        setting = Setting(job_manager, proxy, jar, tmp_path)
        try:
            yield setting
            until(lambda: set(setting.jobs().values()) <= {"FINISHED", "FAILED", "CANCELED"})
        finally:
            setting.finish()
            signal.signal(signal.SIGINT, handler)
    assert job_manager.ask("jars")["files"] == []
    assert list(temporary.rglob("*.jar")) == []


@pytest.fixture
def background(cluster):
    with ThreadPoolExecutor() as pool:
        yield pool.submit
        cluster.finish()


@pytest.fixture
def baseline():
    return Path(os.environ["BASELINE"])


@pytest.fixture
def doctor(baseline, tmp_path, capsys):
    def call(*flags):
        line = [baseline / "in", f"--tokenizer={baseline}/tokenizer", f"--output={tmp_path}/out"]
        status = main(["doctor", "--json", *map(str, line), *flags])
        found = json.loads(capsys.readouterr().out)["checks"][-1]
        assert status == (found["status"] == "failed")
        return f"{found['status']}: {found['message']}"

    return call


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


class TestWithoutTaskManager:
    def test_doctor_fails(self, cluster, doctor):
        found = doctor(*cluster.flags)
        assert found.startswith("failed: Flink at http://127.0.0.1")
        assert "has no TaskManager" in found

    def test_a_run_says_why_it_waits_and_goes_on_when_one_joins(self, cluster, background, caplog):
        run = background(cluster.runner().run, JOB)
        until(lambda: cluster.polls() > 2)
        assert caplog.text.count("has no TaskManager") == 1
        # The job does not need the upload any more.
        assert cluster.flink.ask("jars")["files"] == []
        cluster.finish()
        cluster.flink.start_task_manager()
        run.result(120)


@pytest.fixture
def working(cluster):
    cluster.flink.start_task_manager()
    return cluster


def test_a_run_gives_the_local_rows(working, baseline, tmp_path):
    working.flink.give_tasks(RUN_THE_GRAPH)
    places = {"tokenizer": baseline / "tokenizer", "output": tmp_path / "out"}
    tokenloom.run(baseline / "in", **places, **OPTIONS, beam_options=working.flags)
    assert outcome(tmp_path / "out") == outcome(baseline / "out")
    assert set(working.jobs().values()) == {"FINISHED"}


def test_a_workers_error_is_one_line(working, baseline, tmp_path):
    working.flink.give_tasks(RUN_THE_GRAPH)
    inputs = write_files(tmp_path / "in", {"cut.jsonl.gz": cut_archive()})
    places = {"tokenizer": baseline / "tokenizer", "output": tmp_path / "out"}
    with pytest.raises(TokenloomError, match=f"^{inputs}/cut.jsonl.gz[^\n]*$"):
        tokenloom.run(inputs, **places, **OPTIONS, beam_options=working.flags)


def test_the_jar_holds_the_package_and_the_options_and_needs_no_java_here(working, monkeypatch):
    uploads, forward = [], working.proxy.answer
    working.proxy.answer = lambda request: (uploads.append(request.body), forward(request))
    monkeypatch.setenv("PATH", "")
    ours, theirs = separate(["--faster_copy", "a.jsonl", "--max_bundle_size", "5"], [])
    assert ours == ["a.jsonl"]
    working.finish()
    working.runner(*theirs).run(JOB)

    body = max(uploads, key=len)
    jar = zipfile.ZipFile(io.BytesIO(body[: body.rindex(b"\r\n--")]))
    options = json.loads(jar.read("BEAM-PIPELINE/pipeline/pipeline-options.json"))
    assert options["beam:option:max_bundle_size:v1"] == "5"
    assert options["beam:option:faster_copy:v1"] is True
    assert options["beam:option:flink_master:v1"] == "[auto]"
    assert int(options["beam:option:environment_cache_millis:v1"]) > 0
    staged = [jar.read(name) for name in jar.namelist() if "/artifacts/" in name]
    assert any(b"tokenloom/pipeline/graph.py" in data for data in staged)


def test_a_run_outlasts_eight_seconds_without_the_connection(working, background, caplog):
    run = background(working.runner().run, JOB)
    until(working.polls)
    forward = working.proxy.answer
    working.proxy.answer = lambda request: request.connection.shutdown(socket.SHUT_RDWR)
    time.sleep(8)
    until(lambda: "does not answer" in caplog.text)
    working.proxy.answer = forward
    working.finish()
    run.result(120)


def test_a_request_that_gets_no_answer_is_sent_again(working, monkeypatch):
    runner, ended = working.runner(), threading.Event()
    monkeypatch.setattr(flink_cluster, "_ANSWER_SECONDS", 3)
    waits = []
    working.on_first("/status", lambda: waits.append(ended.wait(120)))
    working.finish()
    runner.run(JOB)
    assert waits == []
    ended.set()


@pytest.mark.parametrize("request_", ["/upload", "/run"])
def test_a_lost_answer_to_the_submission_starts_one_job(working, request_):
    working.on_first(request_, lambda: Fault.LOST_ANSWER)
    working.finish()
    working.runner().run(JOB)
    assert working.proxy.faults
    assert list(working.jobs().values()) == ["FINISHED"]


def test_a_cluster_that_stays_away_is_given_up_with_a_warning(working, monkeypatch, caplog):
    def go_away():
        for name in ("_PATIENCE_SECONDS", "_CLEARING_UP_SECONDS"):
            monkeypatch.setattr(flink_cluster, name, 0.1)
        working.proxy.choose_fault = lambda *_: Fault.UNAVAILABLE

    working.on_first("/status", go_away)
    with pytest.raises(TokenloomError, match=r"^Flink at \S+ does not answer: status 503"):
        working.runner().run(JOB)
    assert "could not be cancelled. Check on Flink" in caplog.text
    working.finish()


@pytest.mark.parametrize("request_", ["/upload", "/run", "/status"])
def test_an_interrupt_at_any_time_cancels_the_job(working, request_):
    working.on_first(request_, interrupt)
    with pytest.raises(KeyboardInterrupt):
        working.runner().run(JOB)
    working.wait_for("CANCELED")


def test_the_pauses_between_polls_do_not_grow(working, monkeypatch):
    pauses, sleep = [], time.sleep

    class Clock:
        def sleep(self, seconds):
            pauses.append(seconds)
            working.finish() if len(pauses) > 30 else None
            sleep(0.05)

    monkeypatch.setattr(flink_upload, "time", Clock())
    working.runner().run(JOB)
    assert len(pauses) > 30
    assert max(pauses) <= 1


def test_a_job_that_is_cancelled_in_flink_is_called_that(working, background):
    run = background(working.runner().run, JOB)
    working.wait_for("RUNNING")
    working.flink.ask(f"jobs/{next(iter(working.jobs()))}", "PATCH")
    with pytest.raises(TokenloomError, match=r"^The job tokenloom-\S+ was cancelled on Flink\."):
        run.result(120)


def test_a_job_that_finds_every_slot_taken_says_so(working, background, caplog):
    first = background(working.runner().run, JOB)
    until(lambda: working.polls() and not working.flink.ask("overview")["slots-available"])
    second = background(working.runner().run, JOB)
    until(lambda: "has no free slot" in caplog.text)
    working.finish()
    first.result(120), second.result(120)


def test_a_jar_that_flink_cannot_start_is_one_line(working, tmp_path):
    with zipfile.ZipFile(tmp_path / "other.jar", "w") as other:
        other.writestr("META-INF/MANIFEST.MF", "Manifest-Version: 1.0\n")
    with pytest.raises(TokenloomError, match=r"^[^\n]*ClassNotFoundException: org[\w.]+$"):
        working.runner(f"--flink_job_server_jar={tmp_path}/other.jar").run(JOB)


def test_doctor_passes_a_working_cluster_and_no_wrong_jar(working, doctor, tmp_path):
    assert doctor(*working.flags).startswith("ok: Flink 2.2 has ")
    (tmp_path / "page.jar").write_text("<html>")
    for jar, message in {
        tmp_path / "none.jar": "none.jar, which is no file",
        tmp_path / "page.jar": "not a zip file",
        f"{working.proxy.url}/none.jar": "404",
    }.items():
        flags = f"--flink_job_server_jar={jar}", f"--jar_cache_dir={tmp_path}/cache"
        found = doctor(*working.flags, *flags)
        assert found.startswith("failed")
        assert message in found
    assert working.jobs() == {}


def test_the_job_server_is_that_of_the_clusters_release(working, doctor, monkeypatch):
    monkeypatch.setattr(target, "_FLINK_RELEASES", ["2.2", "2.3"])
    monkeypatch.setattr(target.FlinkRunnerOptions, "PUBLISHED_FLINK_VERSIONS", ["2.2", "2.3"])
    options = working.runner("--artifacts_dir=/shared")._options(JOB, str(working.folder))
    assert options.get_all_options()["flink_version"] == "2.2"

    monkeypatch.setattr(target, "_FLINK_RELEASES", ["1.20"])
    found = doctor(*working.flags[:-1])
    assert found.startswith("failed")
    assert "is release 2.2, and this Beam has a job server only for 1.20." in found


def test_another_job_manager_without_uploads(working, background, doctor, tmp_path):
    """It takes the first one's place in the middle of a job, and does not know that job."""
    run = background(working.runner().run, JOB)
    until(working.polls)
    other = Flink(tmp_path, **{"web.submit.enable": "false"})
    with other.job_manager():
        working.proxy.port = other.port
        with pytest.raises(TokenloomError, match="no longer knows the job"):
            run.result(120)
        found = doctor(*working.flags)
        assert found.startswith("failed")
        assert "takes no uploads" in found
        with pytest.raises(TokenloomError, match="takes no uploads"):
            working.runner()
        working.runner("--artifacts_dir=/shared")
