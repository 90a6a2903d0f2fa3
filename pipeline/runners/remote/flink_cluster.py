"""A Flink cluster, through its REST API. Beam's own client has no retry and no timeout."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import requests
import tenacity

from tokenloom.pipeline.runners.remote.failures import last_cause
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import redact

T = TypeVar("T")

# How long Flink may stay silent before a job is given up, and before a clearing up is.
_PATIENCE_SECONDS = 600.0
_CLEARING_UP_SECONDS = 30.0
_ANSWER_SECONDS = 30.0
# Flink builds the job's graph before it answers.
_SUBMIT_SECONDS = 300.0
_ENTRY_CLASS = "org.apache.beam.runners.flink.FlinkPipelineRunner"
_NO_TASK_MANAGER = "has no TaskManager, so a job waits until one joins"
_log = logging.getLogger("tokenloom")


class Unreachable(TokenloomError):
    """Flink gave no answer, or one that asks to try again."""


class Refused(TokenloomError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class FlinkCluster:
    def __init__(self, master: str) -> None:
        self._url = (master if "://" in master else f"http://{master}").strip().rstrip("/")
        self.name = f"Flink at {redact(self._url)}"
        self._warned_of: str | None = None
        try:
            config = self._request("GET", "config")
            # Such as "1.20": each has a job server of its own.
            self.release = ".".join(config["flink-version"].split(".")[:2])
            self.takes_uploads: bool = config["features"]["web-submit"]
        except (Unreachable, Refused, KeyError, TypeError):
            raise TokenloomError(
                f"No Flink answers at {redact(self._url)}. "
                "Give --flink_master the address of its REST API."
            ) from None

    def diagnose(self) -> str:
        slots = self._request("GET", "overview")
        if not slots["taskmanagers"]:
            raise TokenloomError(
                f"{self.name} {_NO_TASK_MANAGER}. Start one, unless the cluster does so on demand."
            )
        free, total = slots["slots-available"], slots["slots-total"]
        return f"Flink {self.release} has {free:,} of {total:,} slots free."

    def warn_of_waiting(self, *, is_submitted: bool) -> None:
        """Says why a job cannot start, once each time that the reason comes up."""
        slots, reason = self._get("overview"), None
        if not slots["taskmanagers"]:
            reason = _NO_TASK_MANAGER
        elif not is_submitted and slots["jobs-running"] and not slots["slots-available"]:
            reason = "has no free slot, so a job waits until another ends"
        if reason and reason != self._warned_of:
            _log.warning(f"{self.name} {reason}.")
        self._warned_of = reason

    def submit(self, jar: str, job_id: str) -> None:
        """Starts the job in a jar, and removes the upload: a job has its own copy of it."""
        name = f"tokenloom-{job_id}.jar"

        def upload() -> Any:
            with open(jar, "rb") as file:
                files = {"jarfile": (name, file)}
                return self._request("POST", "jars/upload", files=files, timeout=_SUBMIT_SECONDS)

        def start(path: str) -> None:
            # The id is ours, so a request that is sent twice starts one job.
            job = {"entryClass": _ENTRY_CLASS, "jobId": job_id}
            try:
                self._request("POST", path, json=job, timeout=_SUBMIT_SECONDS)
            except Refused:
                if self.status(job_id) is None:
                    raise

        try:
            uploaded = self._patiently(upload)["filename"].rpartition("/")[2]
            self._patiently(lambda: start(f"jars/{uploaded}/run"))
        finally:
            with contextlib.suppress(Unreachable, Refused):
                self._patiently(lambda: self._remove_jars(name), _CLEARING_UP_SECONDS)

    def status(self, job_id: str) -> str | None:
        """Such as RUNNING or FINISHED. None for a job that Flink does not know."""
        with _unless_status(404):
            return str(self._get(f"jobs/{job_id}/status")["status"])
        return None

    def failure(self, job_id: str) -> str:
        """The stack trace of the last error of a job."""
        entries = self._get(f"jobs/{job_id}/exceptions")["exceptionHistory"]["entries"]
        return str(entries[0]["stacktrace"]) if entries else "Flink recorded no error"

    def cancel(self, job_id: str) -> None:
        # These two mean that the job is gone, or has ended.
        with _unless_status(404, 409):
            self._patiently(lambda: self._request("PATCH", f"jobs/{job_id}"), _CLEARING_UP_SECONDS)

    def _remove_jars(self, name: str) -> None:
        """By name, since an upload whose answer was lost is there twice."""
        for jar in self._request("GET", "jars")["files"]:
            if jar["name"] == name:
                self._request("DELETE", f"jars/{jar['id']}")

    def _get(self, path: str) -> Any:
        return self._patiently(lambda: self._request("GET", path))

    def _patiently(self, request: Callable[[], T], seconds: float | None = None) -> T:
        def warn(attempt: tenacity.RetryCallState) -> None:
            if attempt.attempt_number == 3:
                _log.warning(f"{self.name} does not answer. Trying for up to {limit:.0f} seconds.")

        limit = seconds or _PATIENCE_SECONDS
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            wait=tenacity.wait_exponential(0.5, max=4),
            stop=tenacity.stop_after_delay(limit),
            before_sleep=warn,
            reraise=True,
        )(request)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        options.setdefault("timeout", _ANSWER_SECONDS)
        try:
            answer = requests.request(method, f"{self._url}/v1/{path}", **options)
            if answer.ok:
                return answer.json() if answer.content else None
        except requests.RequestException as error:
            raise Unreachable(f"{self.name} does not answer: {type(error).__name__}.") from None
        # Asked for the status of an unknown job, Flink says 500.
        status = 404 if "FlinkJobNotFoundException" in answer.text else answer.status_code
        # A busy JobManager answers a question with 500. So does a job that cannot be built.
        if status in (429, 502, 503, 504) or (status == 500 and method != "POST"):
            raise Unreachable(f"{self.name} does not answer: status {status}.")
        cause = last_cause(answer.text.replace("\\n", "\n").removesuffix('"]}'))
        raise Refused(f"{self.name} refuses {method} /{path}: {cause}.", status)


@contextlib.contextmanager
def _unless_status(*statuses: int) -> Iterator[None]:
    """Leaves the block without an error if Flink refuses with one of these."""
    try:
        yield
    except Refused as error:
        if error.status not in statuses:
            raise
