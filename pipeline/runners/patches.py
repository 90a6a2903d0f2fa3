"""Every private part of Beam and gRPC that tokenloom uses or replaces.

Each is looked up by `_private` before a job starts, so a version that lacks one fails with a clear
message. Read this file against Beam's source before raising the cap in setup.py.
"""

import argparse
import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from tokenloom.transforms.core.errors import TokenloomError

TESTED = "apache-beam 2.78 with grpcio 1.86"
_OPTIONS = "apache_beam.options.pipeline_options"
_DATAFLOW_CLIENT = "apache_beam.runners.dataflow.internal.apiclient:DataflowApplicationClient"
_PORTABILITY = "apache_beam.runners.portability"


def _private(owner: str, *attributes: str) -> Any:
    """A module or class, given as "module" or "module:Class", that has these attributes."""
    try:
        found = pkgutil.resolve_name(owner)
        for attribute in attributes:
            getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        raise TokenloomError(
            f"The installed Beam or gRPC does not fit tokenloom, which needs {owner}: {error}. "
            f"Install the tested versions, {TESTED}."
        ) from None
    return found


class _ModuleWith:
    """Stands in for a standard module inside one of Beam's, with some names replaced."""

    def __init__(self, module: Any, **replaced: Any) -> None:
        self.__dict__.update(vars(module), **replaced)


def parser_of_beams_flags() -> argparse.ArgumentParser:
    """Beam builds this parser only for its own use."""
    kind = _private(f"{_OPTIONS}:_BeamArgumentParser")
    parser: argparse.ArgumentParser = kind(
        add_help=False, allow_abbrev=False, conflict_handler="resolve"
    )
    for options in _private(f"{_OPTIONS}:PipelineOptions", "_add_argparse_args").__subclasses__():
        if options.__module__.startswith("apache_beam.options"):
            options._add_argparse_args(parser)
    return parser


def use_own_workers(start: Callable[[Callable[[], None]], None]) -> None:
    """For the local engine: `start` gets each SDK worker to run, instead of a new interpreter."""
    handler = _private(
        f"{_PORTABILITY}.fn_api_runner.worker_handlers:SubprocessSdkWorkerHandler",
        *("start_worker", "stop_worker"),
    )
    handler.start_worker = lambda it: start(
        functools.partial(_run_sdk_worker, it.control_address, it.worker_id)
    )
    handler.stop_worker = lambda it: None

    # Beam's servers bind every interface, and have no option against it.
    server = _private("grpc._server:_Server", "add_insecure_port")
    bind = server.add_insecure_port
    server.add_insecure_port = lambda self, address: bind(
        self, f"localhost:{address.rpartition(':')[2]}"
    )


def _run_sdk_worker(address: str, worker_id: str) -> None:
    harness = _private("apache_beam.runners.worker.sdk_worker:SdkHarness")
    harness(address, worker_id=worker_id).run()


@functools.cache
def leave_signals_to_the_driver() -> None:
    """Beam's handler of Ctrl-C stops the job server, so nothing is left to cancel the job with.

    Installing it also fails off the main thread. The server is still stopped when Python exits.
    """
    module = _private(f"{_PORTABILITY}.job_server", "signal")
    module.signal = _ModuleWith(module.signal, signal=lambda number, handler: None)


@functools.cache
def shield_the_job_server() -> None:
    """A terminal sends Ctrl-C to a whole process group, and the server must outlive it."""
    module = _private("apache_beam.utils.subprocess_server", "subprocess")
    popen = functools.partial(module.subprocess.Popen, process_group=0)
    module.subprocess = _ModuleWith(module.subprocess, Popen=popen)


@functools.cache
def mend_flinks_rest_client() -> None:
    """Beam cancels by a path that Flink does not have, and reads errors from a deprecated field."""
    module = _private(f"{_PORTABILITY}.flink_uber_jar_job_server", "requests")
    job = _private(f"{module.__name__}:FlinkBeamJob", "cancel", "get", "request", "delete_jar")
    get = job.get

    def cancel(self: Any) -> None:
        self.request(module.requests.patch, f"v1/jobs/{self._flink_job_id}", 202, timeout=60)
        self.delete_jar()

    def get_with_history(self: Any, path: str, **options: Any) -> Any:
        answer = get(self, path, **options)
        if path.endswith("/exceptions"):
            answer["all-exceptions"] = [
                {"timestamp": entry["timestamp"], "exception": entry["stacktrace"]}
                for entry in reversed(answer["exceptionHistory"]["entries"])
            ]
        return answer

    job.cancel, job.get = cancel, get_with_history


@functools.cache
def poll_dataflow_patiently() -> None:
    """Beam retries a 5xx while it polls, but gives a healthy job up at the first 429."""
    client = _private(_DATAFLOW_CLIENT, "get_job", "list_messages")
    patiently = _private("apache_beam.utils.retry:with_exponential_backoff")(
        num_retries=60,
        initial_delay_secs=1,
        max_delay_secs=60,
        retry_filter=lambda error: getattr(error, "code", None) == 429,
    )
    client.get_job = patiently(client.get_job)
    client.list_messages = patiently(client.list_messages)


def list_dataflow_jobs(options: Any) -> None:
    """Through the client that Beam would submit with, so with the same credentials."""
    client = _private(_DATAFLOW_CLIENT)(options)
    cloud = client.google_cloud_options
    request = {"project_id": cloud.project, "location": cloud.region, "page_size": 1}
    client._jobs_client.list_jobs(request=request, timeout=30)
