"""What Beam's options say about an engine, and the mistakes that can be seen before submitting.

Finds the secrets that a job would carry to its engine.
"""

import importlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import grpc
from apache_beam.options.pipeline_options import StandardOptions
from apache_beam.runners.runner import create_runner

from tokenloom.pipeline.options import beam_flags
from tokenloom.pipeline.options.loading import suggestion
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import is_local, redact
from tokenloom.transforms.storage.retries import secrets_in

_THIS_MACHINE = re.compile(
    r"\[(auto|local)\]|local(\[.*\])?|(\w+://)?(localhost|127\.0\.0\.1)(:\d+)?"
)
_SHARED_DISK = "shared_disk"
_SECONDS_TO_CONNECT = 30


class Engine:
    def __init__(self, flags: Sequence[str]) -> None:
        self._options = beam_flags.parse(flags)
        runner: str = self._options.runner
        self.name = runner.rpartition(".")[2].lower().removesuffix("runner").capitalize()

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

    def check(self, urls: Iterable[str]) -> None:
        """`urls` are what the workers will read and write."""
        for mistake in self._mistakes(urls):
            raise UsageError(mistake)

    def reach_job_server(self) -> None:
        if not (endpoint := self._options.job_endpoint) or endpoint == "embed":
            return
        with grpc.insecure_channel(endpoint) as channel:
            try:
                grpc.channel_ready_future(channel).result(timeout=_SECONDS_TO_CONNECT)
            except grpc.FutureTimeoutError:
                raise TokenloomError(
                    f"No job server answers at {endpoint}. Check --job_endpoint, and that it runs."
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
        if not self._workers_share_our_disk() and (path := next(filter(is_local, urls), None)):
            mounted = f" If they all mount it, add --experiments={_SHARED_DISK}"
            yield (
                f"{path} is on this machine, where the workers of {self.name} cannot reach it. "
                f"Use a gs:// or s3:// URL.{'' if self.name == 'Dataflow' else mounted}"
            )
        yield from self._missing_runner()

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
    """Names one, without giving it away."""
    for name, value in secrets_in(storage_options):
        if value not in _WAYS_TO_LOG_IN:
            return name
    return next((f"The secret in {redact(url)}" for url in urls if redact(url) != url), None)
