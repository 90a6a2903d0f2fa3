"""Beam's real client for Flink, against a stand-in for Flink's REST API. No Flink runs here."""

import io
import json
import os
import signal
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pytest
from apache_beam.runners.portability import job_server

from tests.proxy import Handler, Server
from tests.servers import free_ports
from tokenloom.pipeline.options.beam_flags import separate
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.runners.job import Job
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.pipeline.runners.remote import RemoteRunner
from tokenloom.pipeline.runners.remote.target import Target
from tokenloom.transforms.core.errors import TokenloomError, UsageError

JOB = Job("Counting", lambda pipeline, workers: pipeline | beam.Create([1]))


class FlinkMock(Server):
    state = "FINISHED"

    def answer(self, request):
        line = f"{request.command} {request.path}"
        if line == "POST /v1/jars/upload":
            self.jar = zipfile.ZipFile(io.BytesIO(request.body[: request.body.rindex(b"\r\n--")]))
        if line == "PATCH /v1/jobs/7":
            self.state = "CANCELED"
        trace = "java.lang.Exception: ...\ntokenloom.transforms.core.errors.TokenloomError: Cut."
        answer = {
            "GET /v1/config": {"flink-version": "2.2.0"},
            "POST /v1/jars/upload": {"filename": "/tmp/a.jar"},
            "POST /v1/jars/a.jar/run": {"jobid": "7"},
            "DELETE /v1/jars/a.jar": {},
            "PATCH /v1/jobs/7": {},
            "GET /v1/jobs/7": {"state": self.state},
            "GET /v1/jobs/7/execution-result": {
                "status": {"id": "IN_PROGRESS" if self.state == "RUNNING" else "COMPLETED"}
            },
            "GET /v1/jobs/7/exceptions": {
                "exceptionHistory": {
                    "entries": [{"timestamp": 1, "stacktrace": trace}] * (self.state == "FAILED")
                }
            },
        }.get(line)
        status = 404 if answer is None else 202 if request.command == "PATCH" else 200
        request.reply(status, json.dumps(answer).encode())


@pytest.fixture
def flink(tmp_path, monkeypatch):
    import grpc._server

    # The server through which Beam stages files would listen on every interface.
    bind = grpc._server._Server.add_insecure_port
    monkeypatch.setattr(
        grpc._server._Server, "add_insecure_port", lambda self, _: bind(self, "localhost:0")
    )
    monkeypatch.setattr(Handler, "do_PATCH", Handler.handle_any, raising=False)
    monkeypatch.setenv("PATH", "")
    zipfile.ZipFile(tmp_path / "server.jar", "w").close()

    def runner(*more, progress=None):
        flags = (
            *("--runner=FlinkRunner", f"--flink_master={mock.url.removeprefix('http://')}"),
            *(f"--flink_job_server_jar={tmp_path}/server.jar", "--environment_type=EXTERNAL"),
            *("--environment_config=localhost:50000", *more),
        )
        recipe = Recipe(output=str(tmp_path), beam_options=flags)
        return RemoteRunner(recipe, [], progress or Progress())

    with FlinkMock() as mock:
        mock.runner = runner
        yield mock


def test_a_cluster_gets_the_package_and_flinks_options_in_a_jar_without_java_here(flink):
    ours, theirs = separate(["--faster_copy", "a.jsonl", "--max_bundle_size", "5"], [])
    assert ours == ["a.jsonl"]
    flink.runner(*theirs).run(JOB)

    options = json.loads(flink.jar.read("BEAM-PIPELINE/pipeline/pipeline-options.json"))
    assert options["beam:option:max_bundle_size:v1"] == "5"
    assert options["beam:option:faster_copy:v1"] is True
    staged = [flink.jar.read(name) for name in flink.jar.namelist() if "/artifacts/" in name]
    assert any(b"tokenloom/pipeline/graph.py" in data for data in staged)


def test_a_workers_error_comes_from_the_exception_history(flink):
    flink.state = "FAILED"
    with pytest.raises(TokenloomError, match=r"^Cut\.$"):
        flink.runner().run(JOB)


def test_an_interrupt_cancels_the_job(flink):
    class Interrupting(Progress):
        def _display(self):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            return super()._display()

    flink.state = "RUNNING"
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        flink.runner(progress=Interrupting()).run(JOB)
    signal.signal(signal.SIGINT, handler)
    assert flink.state == "CANCELED"
    for reader in (it for it in threading.enumerate() if it.name == "wait_until_finish_read"):
        reader.join(30)


def test_a_job_server_starts_in_any_thread_and_leaves_ctrl_c_to_the_driver():
    Target(["--runner=PrismRunner"]).patch_beam()
    handler = signal.getsignal(signal.SIGINT)
    servers = [job_server.StopOnExitJobServer(job_server.EmbeddedJobServer()) for _ in range(2)]
    servers[0].start()
    with ThreadPoolExecutor() as pool:
        pool.submit(servers[1].start).result()
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_job_server_without_java_and_a_cluster_that_is_not_there_are_one_line(flink):
    with pytest.raises(UsageError, match="has no java"):
        flink.runner("--artifacts_dir=/shared")
    with pytest.raises(TokenloomError, match=r"No Flink answers at http://127\.0\.0\.1"):
        flink.runner(f"--flink_master=127.0.0.1:{free_ports(1)[0]}")
