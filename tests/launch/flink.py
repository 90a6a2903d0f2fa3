"""A real Flink cluster, and a jar that stands in for Beam's job server."""

import contextlib
import os
import subprocess
import zipfile
from pathlib import Path

import requests

from tests.servers import TOOLS, free_ports, serving

JARS = TOOLS / "flink/pyflink/lib"
_CLASS_PATH = os.pathsep.join(map(str, [*JARS.glob("flink-dist*"), *JARS.glob("log4j*")]))
# These make a short-lived JVM cheap.
_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m")
_JVM += tuple(f"--add-opens=java.base/java.{it}=ALL-UNNAMED" for it in ("lang", "util"))
_MEMORY = """task.heap.size task.off-heap.size framework.heap.size framework.off-heap.size
    managed.size network.min network.max jvm-metaspace.size jvm-overhead.min jvm-overhead.max"""
_SETTINGS = {
    "jobmanager.rpc.address": "localhost",
    "taskmanager.host": "localhost",
    # Flink's start scripts would work these out.
    "taskmanager.cpu.cores": 1,
    **{f"taskmanager.memory.{part}": "64m" for part in _MEMORY.split()},
    "jobmanager.memory.heap.size": "512m",
    "cluster.registration.max-timeout": "1s",
    "cluster.registration.error-delay": "1s",
    "pekko.ask.timeout": "100s",
    "heartbeat.timeout": "300s",
}


def build_stand_in(folder):
    source = Path(__file__).with_name("FlinkPipelineRunner.java")
    options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", _CLASS_PATH, "-d", folder]
    subprocess.run(["javac", *options, source], check=True)
    with zipfile.ZipFile(folder / "stand-in.jar", "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", "Manifest-Version: 1.0\n")
        for path in folder.rglob("*.class"):
            jar.write(path, path.relative_to(folder))
    return folder / "stand-in.jar"


class Flink:
    def __init__(self, folder, **settings):
        self.folder = folder
        self.port, rpc_port = free_ports(2)
        settings = {
            **_SETTINGS,
            "rest.port": self.port,
            "jobmanager.rpc.port": rpc_port,
            **settings,
        }
        (folder / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in settings.items()))

    def ask(self, path, method="GET"):
        answer = requests.request(method, f"http://127.0.0.1:{self.port}/v1/{path}", timeout=100)
        answer.raise_for_status()
        return answer.json()

    def jobs(self):
        return {job["id"]: job["status"] for job in self.ask("jobs")["jobs"]}

    @contextlib.contextmanager
    def job_manager(self):
        """The cluster runs within this block, at first without a TaskManager."""
        name = "entrypoint.StandaloneSessionClusterEntrypoint"
        with self._start(name, self.jobs), contextlib.ExitStack() as self._task_managers:
            yield

    def start_task_manager(self):
        """Unless there is one."""

        def has_joined():
            if not self.ask("overview")["taskmanagers"]:
                raise ConnectionError

        if not self.ask("overview")["taskmanagers"]:
            started = self._start("taskexecutor.TaskManagerRunner", has_joined)
            self._task_managers.enter_context(started)

    def _start(self, name, probe):
        java = ["java", *_JVM, f"-Djava.io.tmpdir={self.folder}", "-cp", _CLASS_PATH]
        line = ["env", f"GRAPH_RUNNER={self.folder}/run-graph", *java]
        line += [f"org.apache.flink.runtime.{name}", "--configDir", self.folder]
        return serving(line, self.folder / f"{name}.log", probe)

    def give_tasks(self, script):
        """From now on a job's task is this shell script, whose $1 is the job's graph."""
        path = self.folder / "run-graph"
        path.unlink(missing_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
