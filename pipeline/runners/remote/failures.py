"""An engine reports a worker's error as pages of Python, Java or Go. Users get its one line."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator

import grpc

from tokenloom.transforms.core.errors import debugging
from tokenloom.transforms.storage import redact

_OUR_ERROR = re.compile(r"\btokenloom\.[\w.]+\.[A-Z]\w+: (.+)")
_ANY_ERROR = re.compile(r"^(?:Caused by: )?(?:[\w.]+\.)?(\w+(?:Error|Exception): .+)", re.MULTILINE)
_STEP = re.compile(r" \[while running .*")

# Beam stops a job server that it started when Python exits, and calls that a warning.
logging.getLogger("apache_beam.utils.subprocess_server").addFilter(
    lambda record: not record.getMessage().startswith("Really destroying")
)
# Prism's own log repeats a failure, and can do so after the job has ended.
logging.getLogger("PrismJobServer").addFilter(lambda _: debugging())


def in_one_line(error: Exception, engine: str) -> str:
    text = _STEP.sub("", str(error))
    if ours := _OUR_ERROR.findall(text):
        return str(ours[-1])
    if isinstance(error, grpc.RpcError) and isinstance(error, grpc.Call):
        return f"The job server of {engine} failed or went away: {error.details()}"
    cause = last_cause(text) or type(error).__name__
    if "No module named 'tokenloom" in cause:
        return (
            f"The workers of {engine} lack this version of tokenloom. "
            "Use the image that launch/Dockerfile builds."
        )
    if "SDK worker disconnected" in text:
        return f"A worker of {engine} died. Run it again: finished units are reused."
    return f"The job failed on {engine}: {cause}. (TOKENLOOM_DEBUG=1 shows more.)"


def last_cause(trace: str) -> str:
    """The last error that a stack trace names, without secrets.

    >>> last_cause("java.lang.Exception: Failed.\\nCaused by: java.io.IOException: Disk full.")
    'IOException: Disk full'
    """
    cause = (_ANY_ERROR.findall(trace) or [" ".join(trace.split())])[-1]
    return redact(cause)[:500].rstrip(".")


@contextlib.contextmanager
def quiet_beam() -> Iterator[None]:
    if debugging():
        yield
        return
    # Beam would do this itself, and the handler has to be there to be filtered.
    logging.basicConfig()
    handlers = list(logging.root.handlers)
    for handler in handlers:
        handler.addFilter(_is_worth_showing)
    report = threading.excepthook
    # When a connection breaks, Beam's threads die of the error that its main thread then raises.
    threading.excepthook = lambda it: isinstance(it.exc_value, grpc.RpcError) or report(it)
    try:
        yield
    finally:
        threading.excepthook = report
        for handler in handlers:
            handler.removeFilter(_is_worth_showing)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Of Beam's own lines, only what Dataflow says, such as that a quota holds the job up."""
    if "apache_beam" not in record.pathname:
        return True
    return record.module == "dataflow_runner" and "Traceback" not in record.getMessage()
