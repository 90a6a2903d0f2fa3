"""The process in which Beam's local runner works. It takes pickled jobs on standard input.

This is the engine behind the DirectRunner, by name, since the DirectRunner first tries to download
another. The private parts of Beam and gRPC are replaced in this process only.
"""

import gc
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from tokenloom.pipeline.runners.job import Job
from tokenloom.pipeline.runners.local.runner import death_message
from tokenloom.transforms.beam.events import Event, announce, announcing_failure
from tokenloom.transforms.core.errors import describe

# Beam imports these if it can, for connectors that we do not use. They are half of its start-up.
_CONNECTOR_LIBRARIES = ("google.cloud.storage", "google.auth", "boto3", "pymongo", "bson")


def main(workers: int) -> None:
    _import_beam()
    # Forked before any thread or socket exists, so each worker has Beam without importing it.
    pool = _WorkerPool(workers) if workers > 1 else None
    jobs: queue.Queue[tuple[Job, Sequence[str]]] = queue.Queue()
    threading.Thread(target=_receive, args=(jobs,), daemon=True).start()
    if pool:
        pool.serve_beam()
    while True:
        job, beam_options = jobs.get()
        if pool and job.preload:
            pool.call_on_each(job.preload)
        _run(job, beam_options, workers)
        announce(Event(finished=True))


def _import_beam() -> None:
    gc.disable()
    sys.meta_path.insert(0, _Without("pandas"))
    sys.meta_path.insert(0, connectors := _Without(*_CONNECTOR_LIBRARIES))
    import apache_beam.runners.portability.fn_api_runner.fn_runner  # noqa: F401

    sys.meta_path.remove(connectors)
    import tokenloom.transforms.beam.write  # noqa: F401

    # A unit is a great many new objects without cycles, which the collector would scan in vain.
    gc.freeze()
    gc.set_threshold(500_000, 10, 10)
    gc.enable()


class _Without:
    """An import hook under which some modules seem not to be installed."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object) -> None:
        if name in self._names:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def _receive(jobs: queue.Queue[Any]) -> None:
    try:
        while True:
            jobs.put(pickle.load(sys.stdin.buffer))
    except EOFError:
        # The driver is gone, and no worker may write on without its lock.
        _end_all()
    except Exception as error:
        _fail(describe(error))


def _run(job: Job, beam_options: Sequence[str], workers: int) -> None:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    options = PipelineOptions(
        list(beam_options),
        direct_num_workers=workers,
        direct_running_mode="multi_processing" if workers > 1 else "in_memory",
        save_main_session=False,
    )
    pipeline = beam.Pipeline(FnApiRunner(), options)
    job.graph(pipeline, workers)
    pipeline.run()


class _WorkerPool:
    """Processes that serve one job after another as Beam's SDK workers."""

    def __init__(self, size: int) -> None:
        context = multiprocessing.get_context("fork")
        self._calls = [context.SimpleQueue() for _ in range(size)]
        self._processes = [context.Process(target=self._work, args=(it,)) for it in self._calls]
        for process in self._processes:
            process.start()

    def call_on_each(self, function: Callable[[], object]) -> None:
        for calls in self._calls:
            calls.put(function)

    def serve_beam(self) -> None:
        from apache_beam.runners.portability.fn_api_runner import worker_handlers
        from grpc._server import _Server

        # Beam's servers bind every interface, and have no option against it.
        server: Any = _Server
        bind = server.add_insecure_port
        server.add_insecure_port = lambda self, address: bind(
            self, f"localhost:{address.rpartition(':')[2]}"
        )
        handler: Any = worker_handlers.SubprocessSdkWorkerHandler
        in_turn = itertools.cycle(self._calls)
        handler.start_worker = lambda it: next(in_turn).put(
            partial(_serve, it.control_address, it.worker_id)
        )
        handler.stop_worker = lambda it: None
        threading.Thread(target=self._watch, daemon=True).start()

    def _work(self, calls: "multiprocessing.SimpleQueue[Callable[[], object]]") -> None:
        threading.Thread(target=self._end_with_the_engine, daemon=True).start()
        while True:
            with announcing_failure():
                calls.get()()

    def _watch(self) -> None:
        """Beam would wait for a dead worker for ever."""
        by_sentinel = {process.sentinel: process for process in self._processes}
        dead = by_sentinel[multiprocessing.connection.wait(list(by_sentinel))[0]]  # type: ignore[index]
        dead.join()
        _fail(death_message(dead.exitcode or 0))

    @staticmethod
    def _end_with_the_engine() -> None:
        engine = multiprocessing.parent_process()
        assert engine
        engine.join()
        _end_all()


def _serve(address: str, worker_id: str) -> None:
    from apache_beam.runners.worker.sdk_worker import SdkHarness

    SdkHarness(address, worker_id=worker_id).run()


def _fail(message: str) -> NoReturn:
    announce(Event(failure=message))
    _end_all()


def _end_all() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise SystemExit(1)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    except Exception as error:
        traceback.print_exc()
        _fail(describe(error))
