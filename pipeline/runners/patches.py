"""Every private part of Beam and gRPC that tokenloom uses or replaces.

Each is looked up by `_private` before a job starts, so a version that lacks one fails with a clear
message. Read this file against Beam's source before raising the cap in setup.py.
"""

import argparse
import functools
import pkgutil
import shutil
from collections.abc import Callable
from typing import Any

from tokenloom.transforms.core.errors import TokenloomError

TESTED = "apache-beam 2.78 with grpcio 1.86"
_OPTIONS = "apache_beam.options.pipeline_options"
_DATAFLOW_CLIENT = "apache_beam.runners.dataflow.internal.apiclient:DataflowApplicationClient"
_PORTABILITY = "apache_beam.runners.portability"
_UBER_JAR_JOB = f"{_PORTABILITY}.abstract_job_service:UberJarBeamJob"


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
    """A parser of Beam's flags, which Beam builds only for its own use."""
    kind = _private(f"{_OPTIONS}:_BeamArgumentParser")
    parser: argparse.ArgumentParser = kind(
        add_help=False, allow_abbrev=False, conflict_handler="resolve"
    )
    for options in _private(f"{_OPTIONS}:PipelineOptions", "_add_argparse_args").__subclasses__():
        if options.__module__.startswith("apache_beam.options"):
            options._add_argparse_args(parser)
    return parser


def use_own_workers(start: Callable[[Callable[[], None]], None]) -> None:
    """Makes the local engine hand each SDK worker to `start`, instead of a new interpreter."""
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
    """Keeps Beam from handling signals. Beam's handler of Ctrl-C stops the job server, so nothing
    is left to cancel the job with.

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


def open_uber_jar(job: Any, path: str, port: int) -> None:
    """Beam's `UberJarBeamJob.prepare`, but at a path of ours: Beam's own stays after a failure."""
    _private(_UBER_JAR_JOB, "_start_artifact_service", "_stop_artifact_service")
    job._jar = shutil.copyfile(job._executable_jar, path)
    job._start_artifact_service(path, port)


def close_uber_jar(job: Any) -> None:
    """Adds the graph and the options to the staged files."""
    job._stop_artifact_service()


@functools.cache
def poll_dataflow_patiently() -> None:
    """Makes Beam retry a 429 while it polls Dataflow. It would give a healthy job up."""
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
