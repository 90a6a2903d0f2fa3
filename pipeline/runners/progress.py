"""How far a job is: a bar on a terminal, plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Iterator

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """The silent display, for runs from Python. Its subclasses draw."""

    @contextlib.contextmanager
    def showing(self, title: str) -> Iterator[None]:
        self._title, self._found, self._done = title, 0, 0
        with self._display():
            yield

    def advance(self, bytes_found: int, bytes_done: int) -> None:
        self._found += bytes_found
        self._done += bytes_done
        self._update()

    def _display(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def _update(self) -> None:
        pass


class _LogLines(Progress):
    def _display(self) -> contextlib.AbstractContextManager[object]:
        self._say(f"{self._title}...")
        return contextlib.nullcontext()

    def _update(self) -> None:
        if self._done and time.monotonic() - self._said_at >= _SECONDS_BETWEEN_LINES:
            self._say(f"{self._title}: {self._done / 1e6:,.0f} of {self._found / 1e6:,.0f} MB")

    def _say(self, line: str) -> None:
        self._said_at = time.monotonic()
        print(line, file=sys.stderr, flush=True)


class _Bar(Progress):
    def _display(self) -> contextlib.AbstractContextManager[object]:
        from rich import console, progress

        self._bar = progress.Progress(
            self._title,
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task(self._title, total=None)
        return self._bar

    def _update(self) -> None:
        self._bar.update(self._task, total=self._found or None, completed=self._done)


def on_standard_error() -> Progress:
    return _Bar() if sys.stderr.isatty() else _LogLines()
