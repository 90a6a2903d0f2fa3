"""The process in which Beam's local runner works.

Standard input brings pickles: functions that load what all workers share, the number of workers,
and then one job after another.
"""

import gc
import importlib
import itertools
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from tokenloom.pipeline.runners.job import Job
from tokenloom.pipeline.runners.local.runner import death_message
from tokenloom.pipeline.runners.patches import use_own_workers
from tokenloom.transforms.beam.events import FILE_VARIABLE, Event, announce, announcing_failure
from tokenloom.transforms.core.errors import describe

# Beam imports these if it can, for connectors that we do not use. They are half of its start-up.
_CONNECTOR_LIBRARIES = (
    *("apache_beam.io.gcp.bigquery", "google.api_core", "google.auth", "google.cloud.storage"),
    *("boto3", "bson", "pymongo"),
)


def main(start_method: str) -> None:
    _import_beam()
    from tokenloom.pipeline.runners.local.beam_pipeline import run_pipeline

    while callable(received := pickle.load(sys.stdin.buffer)):
        _call_without_threads(received)
    workers = received
    # Before any thread or socket exists, so that forking is safe.
    pool = _WorkerPool(workers, start_method) if workers > 1 else None
    jobs: queue.Queue[tuple[Job, Sequence[str]]] = queue.Queue()
    threading.Thread(target=_receive, args=(jobs,), daemon=True).start()
    if pool:
        pool.serve_beam()
    while True:
        job, beam_options = jobs.get()
        if pool and job.preload:
            pool.call_on_each(job.preload)
        run_pipeline(job, beam_options, workers)
        announce(Event(finished=True))


def _call_without_threads(load: Callable[[], object]) -> None:
    """Calls `load` with `tokenizers` on one thread. A forked worker would wait for ever for a pool
    of threads that it does not have."""
    parallelism, os.environ["TOKENIZERS_PARALLELISM"] = (
        os.environ["TOKENIZERS_PARALLELISM"],
        "false",
    )
    load()
    os.environ["TOKENIZERS_PARALLELISM"] = parallelism


@cache
def _import_beam() -> None:
    gc.disable()
    sys.meta_path.insert(0, without_pandas := _Without("pandas"))
    sys.meta_path.insert(0, connectors := _Without(*_CONNECTOR_LIBRARIES))
    import apache_beam.runners.portability.fn_api_runner.fn_runner  # noqa: F401

    sys.meta_path.remove(connectors)
    # Once, before the workers are forked, and not in each of them.
    for step in "read", "tokenize", "write":
        importlib.import_module(f"tokenloom.transforms.beam.{step}")
    importlib.import_module("pyarrow.parquet")
    # pyarrow looks for pandas once, on its first array, and importing it would slow each worker.
    importlib.import_module("pyarrow").array([0])
    sys.meta_path.remove(without_pandas)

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


class _WorkerPool:
    """Processes that serve one job after another as Beam's SDK workers."""

    def __init__(self, size: int, start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self._calls, self._processes = [], []
        # A Connection is the kind of descriptor that multiprocessing hands to a spawned process.
        events = Connection(os.dup(int(os.environ[FILE_VARIABLE])))
        for _ in range(size):
            received, sent = context.Pipe(duplex=False)
            self._calls.append(sent)
            self._processes.append(context.Process(target=_work, args=(received, events)))
            self._processes[-1].start()

    def call_on_each(self, function: Callable[[], object]) -> None:
        for calls in self._calls:
            calls.send(function)

    def serve_beam(self) -> None:
        in_turn = itertools.cycle(self._calls)
        use_own_workers(lambda sdk_worker: next(in_turn).send(sdk_worker))
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """Fails the job when a worker dies, since Beam would wait for it for ever."""
        by_sentinel = {process.sentinel: process for process in self._processes}
        dead = by_sentinel[wait(list(by_sentinel))[0]]
        dead.join()
        _fail(death_message(dead.exitcode or 0))


def _work(calls: Connection, events: Connection) -> None:
    os.environ[FILE_VARIABLE] = str(events.fileno())
    threading.Thread(target=_end_with_the_engine, daemon=True).start()
    # A forked worker has it already.
    _import_beam()
    while True:
        call = calls.recv()
        with announcing_failure():
            call()


def _end_with_the_engine() -> None:
    engine = multiprocessing.parent_process()
    assert engine
    engine.join()
    _end_all()


def _fail(message: str) -> NoReturn:
    announce(Event(failure=message))
    _end_all()


def _end_all() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise SystemExit(1)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except EOFError:
        pass  # The driver had no job for it.
    except Exception as error:
        traceback.print_exc()
        _fail(describe(error))
