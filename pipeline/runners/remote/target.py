"""The engine that Beam's options aim a job at, and the mistakes that show before submitting."""

import importlib
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import grpc
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PipelineOptions,
    StandardOptions,
)
from apache_beam.runners.portability.job_server import JavaJarJobServer
from apache_beam.runners.runner import create_runner

from tokenloom.pipeline.options.loading import suggestion
from tokenloom.pipeline.runners import beam_flags, patches
from tokenloom.pipeline.runners.remote.failures import last_cause
from tokenloom.pipeline.runners.remote.flink_cluster import FlinkCluster
from tokenloom.pipeline.runners.remote.flink_upload import UploadingFlinkRunner
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import is_local, redact
from tokenloom.transforms.storage.retries import secrets_in

_THIS_MACHINE = re.compile(
    r"\[(auto|local)\]|local(\[.*\])?|(\w+://)?(localhost|127\.0\.0\.1)(:\d+)?"
)
_SHARED_DISK = "shared_disk"
_SECONDS_TO_CONNECT = 30
_FLINK_RELEASES = FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS
_SECRET_VERSION = re.compile("projects/[^/]+/secrets/[^/]+/versions/[^/]+")


class Target:
    def __init__(self, flags: Sequence[str]) -> None:
        self._flags = list(flags)
        self._options = beam_flags.parse(flags)
        runner: str = self._options.runner
        self.name = runner.rpartition(".")[2].lower().removesuffix("runner").capitalize()
        # The cluster at --flink_master, once `reach_job_server` has found it.
        self.flink: FlinkCluster | None = None

    @property
    def has_own_image(self) -> bool:
        options = self._options
        docker_image = options.environment_config or options.environment_options
        return bool(options.sdk_container_image or (self._environment == "DOCKER" and docker_image))

    @property
    def needs_our_package(self) -> bool:
        packages = map(os.path.basename, self._options.extra_packages or [])
        supplied = any(package.startswith("tokenloom-") for package in packages)
        return not supplied and self._environment != "LOOPBACK"

    @property
    def hub_token_secret(self) -> str | None:
        secret: str | None = self._options.hub_token_secret
        return secret

    @property
    def implied_flags(self) -> list[str]:
        # On Prism, Beam's timeout of five minutes for a request also ends the wait for the job.
        flags = [f"--job_server_timeout={365 * 24 * 3600}"]
        if self.name in ("Flink", "Spark", "Portable"):
            # Otherwise Python, with its tokenizer, is started anew for each stage.
            flags.append("--environment_cache_millis=60000")
        if self._uploads_a_jar_to_flink:
            flags.append("--flink_submit_uber_jar")
        if self.flink and self.flink.release in _FLINK_RELEASES:
            flags.append(f"--flink_version={self.flink.release}")
        return flags

    def runner(self, folder: str) -> Any:
        """The runner object to give Beam.

        None where it is the one that --runner names. `folder` is removed after the job.
        """
        if self.flink and self._uploads_a_jar_to_flink:
            return UploadingFlinkRunner(self.flink, self._flink_jar(self.flink), folder)
        return None

    def patch_beam(self) -> None:
        if self.name == "Dataflow":
            patches.poll_dataflow_patiently()
            return
        patches.leave_signals_to_the_driver()
        if self._needs_java and self._environment != "LOOPBACK":
            patches.shield_the_job_server()

    def check(self, urls: Iterable[str]) -> None:
        """Refuses options that cannot work on this runner.

        `urls` are what the workers will read and write.
        """
        for mistake in self._mistakes(urls):
            raise UsageError(mistake)

    def reach_job_server(self) -> None:
        if self._names_a_flink_cluster:
            self.flink = FlinkCluster(self._options.flink_master)
            for mistake in self._flink_mistakes(self.flink):
                raise UsageError(mistake)
        if not (endpoint := self._options.job_endpoint) or endpoint == "embed":
            return
        with grpc.insecure_channel(endpoint) as channel:
            try:
                grpc.channel_ready_future(channel).result(timeout=_SECONDS_TO_CONNECT)
            except grpc.FutureTimeoutError:
                raise TokenloomError(
                    f"No job server answers at {endpoint}. Check --job_endpoint, and that it runs."
                ) from None

    def diagnose(self) -> str:
        """Asks the engine what else can be known without a job."""
        if self.name == "Dataflow":
            self._reach_dataflow()
        if not self.flink:
            return f"The options fit {self.name}."
        self._flink_jar(self.flink)
        return self.flink.diagnose()

    def _flink_jar(self, flink: FlinkCluster) -> str:
        """The path of Beam's job server. One that is not local is downloaded, once."""
        url = self._options.flink_job_server_jar or JavaJarJobServer.path_to_beam_jar(
            f":runners:flink:{flink.release}:job-server:shadowJar"
        )
        try:
            path: str = JavaJarJobServer.local_jar(url, self._options.jar_cache_dir)
            zipfile.ZipFile(path).close()
        except Exception as error:
            raise TokenloomError(
                f"Cannot use {redact(url)} as Beam's job server: {last_cause(str(error))}. "
                f"Give --flink_job_server_jar a copy of the one for Flink {flink.release}."
            ) from None
        return path

    def _flink_mistakes(self, flink: FlinkCluster) -> Iterator[str]:
        if self._uploads_a_jar_to_flink and not flink.takes_uploads:
            yield (
                f"{flink.name} takes no uploads. Set web.submit.enable: true there, or give an "
                "--artifacts_dir that its TaskManagers also mount."
            )
        if flink.release not in _FLINK_RELEASES and not self._options.flink_job_server_jar:
            yield (
                f"{flink.name} is release {flink.release}, and this Beam has a job server only for "
                f"{', '.join(_FLINK_RELEASES)}. Use one of those, or give --flink_job_server_jar."
            )

    def _reach_dataflow(self) -> None:
        """Lists a page of the project's jobs, which takes credentials and the enabled API."""
        try:
            patches.list_dataflow_jobs(PipelineOptions(self._flags))
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise TokenloomError(
                f"Dataflow does not list the jobs of {self._options.project}: {cause}. Check the "
                "credentials, the role roles/dataflow.developer, and that the API is enabled."
            ) from None

    def _mistakes(self, urls: Iterable[str]) -> Iterator[str]:
        options = self._options
        if self.name == "Dask":
            yield "Beam's DaskRunner runs only one branch of a pipeline. Choose another runner."
        if options.streaming:
            yield "--streaming does not apply: this is a batch job. For new data, use refresh."
        if options.template_location:
            yield (
                "--template_location would save a job that publishes nothing. "
                "Use the Flex Template in launch/dataflow."
            )
        if self.name == "Portable" and not options.job_endpoint:
            yield "PortableRunner needs --job_endpoint HOST:PORT, the address of its job server."
        if self.name == "Dataflow":
            yield from self._dataflow_mistakes()
        if (jar := options.flink_job_server_jar) and is_local(jar) and not os.path.isfile(jar):
            yield f"--flink_job_server_jar names {jar}, which is no file. Give its path or URL."
        if self.hub_token_secret and not _SECRET_VERSION.fullmatch(self.hub_token_secret):
            yield "--hub_token_secret must have the form projects/ID/secrets/NAME/versions/latest."
        if not self._workers_share_our_disk() and (path := next(filter(is_local, urls), None)):
            mounted = f" If they all mount it, add --experiments={_SHARED_DISK}"
            yield (
                f"{path} is on this machine, where the workers of {self.name} cannot reach it. "
                f"Use a gs:// or s3:// URL.{'' if self.name == 'Dataflow' else mounted}"
            )
        yield from self._missing_runner()
        if self._needs_java and not shutil.which(java := options.job_server_java_launcher):
            yield (
                f"The job server of {self.name} runs on this machine, which has no {java}. "
                "Install Java, or give --job_endpoint of a job server that runs elsewhere."
            )

    @property
    def _names_a_flink_cluster(self) -> bool:
        options = self._options
        is_elsewhere = options.job_endpoint or options.flink_master.startswith("[")
        return self.name == "Flink" and not is_elsewhere

    @property
    def _uploads_a_jar_to_flink(self) -> bool:
        """Whether the job goes to Flink as a jar. A job server would keep the job's files on this
        machine, out of the cluster's reach.

        So without a shared --artifacts_dir they go into a jar, which also needs no Java here.
        """
        wanted = self._options.flink_submit_uber_jar or not self._options.artifacts_dir
        return self._names_a_flink_cluster and bool(wanted)

    @property
    def _needs_java(self) -> bool:
        options = self._options
        uploads = self._uploads_a_jar_to_flink or options.spark_submit_uber_jar
        return self.name in ("Flink", "Spark") and not (options.job_endpoint or uploads)

    def _dataflow_mistakes(self) -> Iterator[str]:
        options = self._options
        needed = {
            "--project ID": options.project,
            "--region REGION": options.region,
            "--temp_location gs://BUCKET/FOLDER": options.temp_location or options.staging_location,
        }
        if missing := [flag for flag, value in needed.items() if not value]:
            yield f"Dataflow needs {' and '.join(missing)}."
        # Beam would quietly make a bucket of its own instead.
        for name in "temp_location", "staging_location":
            if (url := getattr(options, name)) and not re.match("gs://[^/]+/", url):
                yield f"--{name} must have the form gs://BUCKET/FOLDER."

    def _missing_runner(self) -> Iterator[str]:
        runner = self._options.runner
        try:
            if self.name == "Dataflow":
                importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
            create_runner(runner)
        except ImportError as error:
            if self.name == "Dataflow":
                yield "Dataflow needs more of Beam. Install it with: pip install 'apache-beam[gcp]'"
            yield f"Cannot load {runner}: {error}."
        except (ValueError, AttributeError):
            nearest = suggestion(runner, StandardOptions.KNOWN_RUNNER_NAMES)
            yield f'Beam knows no runner "{runner}".{nearest}'

    def _workers_share_our_disk(self) -> bool:
        if self.name == "Dataflow":
            return False
        if self._environment == "LOOPBACK" or _SHARED_DISK in self._experiments():
            return True
        return self._environment != "DOCKER" and self._is_on_this_machine()

    def _experiments(self) -> list[str]:
        return ",".join(self._options.experiments or []).split(",")

    def _is_on_this_machine(self) -> bool:
        """A runner that we know nothing about gets the benefit of the doubt."""
        options = self._options
        masters = {"Flink": options.flink_master, "Spark": options.spark_master_url}
        address = options.job_endpoint or masters.get(self.name, "localhost")
        return _THIS_MACHINE.fullmatch(address) is not None

    @property
    def _environment(self) -> str | None:
        """Where user code runs, with the defaults of Beam's runners."""
        if stated := self._options.environment_type:
            return str(stated).upper()
        in_process = {
            "Prism": True,
            "Flink": self._options.flink_master in ("[auto]", "[local]"),
            "Spark": self._options.spark_master_url.startswith("local"),
            "Portable": False,
            "Dataflow": False,
        }
        if self.name not in in_process:
            return None
        return "LOOPBACK" if in_process[self.name] else "DOCKER"


# gcsfs takes these as its `token`. They say where to look for credentials, and are none.
_WAYS_TO_LOG_IN = ("anon", "browser", "cache", "cloud", "google_default")


def secret_in(storage_options: Mapping[str, Any], urls: Iterable[str]) -> str | None:
    """The name of a secret that the job's graph would carry, if there is one."""
    for name, value in secrets_in(storage_options):
        if value not in _WAYS_TO_LOG_IN:
            return name
    suspects = (url for url in urls if "@" in url or "?" in url)
    return next((f"The secret in {redact(url)}" for url in suspects if redact(url) != url), None)
