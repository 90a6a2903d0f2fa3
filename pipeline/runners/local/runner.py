"""The driver's side of a local run: start the engine, watch it, and end it promptly."""

import contextlib
import fcntl
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec

from tokenloom.pipeline.runners.job import Job
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.transforms.beam.events import FILE_VARIABLE, Event
from tokenloom.transforms.core.errors import TokenloomError, UsageError, debugging

_POLL_SECONDS = 0.01
# Every batch frees what the next needs again. By default glibc would hand it back to the kernel,
# and the page faults would cost about a tenth of the run.
_KEEP_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


class LocalRunner:
    is_local = True

    def __init__(
        self,
        workers_for: Callable[[Job], int],
        threads: int,
        beam_options: Sequence[str],
        progress: Progress,
    ) -> None:
        """The first job decides the number of workers. Each has `threads` for its encoder."""
        self._workers_for = workers_for
        self._threads = threads
        self._beam_options = beam_options
        self._progress = progress
        self._engine: subprocess.Popen[bytes] | None = None
        self._resources = contextlib.ExitStack()

    def warm_up(self) -> None:
        if self._engine:
            return
        # The file has no name, so a killed driver leaves nothing behind.
        self._events = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        fcntl.fcntl(self._events, fcntl.F_SETFL, os.O_APPEND)
        self._offset, self._workers = 0, 0
        output = None if debugging() else subprocess.DEVNULL
        self._engine = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.engine", start_method()],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[self._events.fileno()],
            # Its own group: Ctrl-C reaches the driver alone, and one signal ends all the workers.
            start_new_session=True,
            env={
                **_KEEP_FREED_MEMORY,
                # Beam's threads take turns, and an arena for each would only hold more memory.
                **({"MALLOC_ARENA_MAX": "1"} if self._threads == 1 else {}),
                **os.environ,
                FILE_VARIABLE: str(self._events.fileno()),
                "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
                "RAYON_NUM_THREADS": str(self._threads),
                "TOKENIZERS_PARALLELISM": str(self._threads > 1).lower(),
                "OPENBLAS_NUM_THREADS": "1",
                "OMP_NUM_THREADS": "1",
            },
        )

    def load_once(self, load: Callable[[], object]) -> None:
        """Has the engine call `load` before it forks its workers, which then share the result."""
        self.warm_up()
        assert self._engine and self._engine.stdin
        if not self._workers and start_method() == "fork":
            with contextlib.suppress(BrokenPipeError):
                pickle.dump(load, self._engine.stdin)
                self._engine.stdin.flush()

    def run(self, job: Job) -> None:
        self.warm_up()
        assert self._engine and self._engine.stdin
        with self._progress.showing(job.title):
            with contextlib.suppress(BrokenPipeError):
                if not self._workers:
                    self._workers = self._workers_for(job)
                    pickle.dump(self._workers, self._engine.stdin)
                pickle.dump((replace(job, reads=None), self._beam_options), self._engine.stdin)
                self._engine.stdin.flush()
            while True:
                status = self._engine.poll()
                if self._follow_events():
                    return
                if status is not None:
                    raise TokenloomError(death_message(status))
                time.sleep(_POLL_SECONDS)

    def diagnose(self) -> str:
        with contextlib.closing(self):
            self.run(empty := Job("Starting", _empty_graph))
        return f"The local engine starts, with {self._workers_for(empty)} of this machine's cores."

    def close(self) -> None:
        if self._engine and self._engine.stdin:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._engine.pid, signal.SIGKILL)
            self._engine.wait()
            with contextlib.suppress(BrokenPipeError):
                self._engine.stdin.close()
        self._engine = None
        self._resources.close()

    def _follow_events(self) -> bool:
        """Whether the job has finished."""
        while written := os.pread(self._events.fileno(), 1 << 22, self._offset):
            whole_lines = written[: written.rfind(b"\n") + 1]
            if not whole_lines:
                break
            self._offset += len(whole_lines)
            for event in msgspec.json.Decoder(Event).decode_lines(whole_lines):
                if event.failure:
                    raise TokenloomError(event.failure)
                if event.finished:
                    return True
                self._progress.advance(event.bytes_found, event.bytes_done)
        return False


def _empty_graph(pipeline: object, workers: int | None) -> None:
    pass


def start_method() -> str:
    """How workers are started: "fork" or "spawn".

    A forked worker has Beam without importing it. On macOS, system libraries make it unsafe.
    """
    default = "spawn" if sys.platform == "darwin" else "fork"
    method = os.environ.get("TOKENLOOM_START_METHOD") or default
    if method not in ("fork", "spawn"):
        raise UsageError(f'TOKENLOOM_START_METHOD is "{method}". Set it to fork or spawn.')
    return method


def death_message(status: int) -> str:
    """
    >>> death_message(-9)
    'A worker died (Killed). If memory ran out, try fewer --workers. Finished units are reused.'
    """
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    remedy = (
        "If memory ran out, try fewer --workers."
        if status == -signal.SIGKILL
        else "TOKENLOOM_DEBUG=1 shows its output."
    )
    return f"A worker died ({cause}). {remedy} Finished units are reused."
