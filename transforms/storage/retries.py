"""Retries a store's transient failures, and turns the others into one line without secrets."""

import email.utils
import errno
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.storage.store import shown
from tokenloom.transforms.storage.urls import redact

T = TypeVar("T")

_ATTEMPTS = 7
_FIRST_PAUSE = 0.25
# Most clients retry by themselves, so two of our attempts can already take a minute.
_PATIENCE = 30.0
# The most that a server may ask to wait.
_LONGEST_PAUSE = 3600.0
_TRANSIENT_STATUSES = {408, 409, 429, 500, 502, 503, 504}
# By name, since each store brings its own HTTP library and only one of them is loaded.
_NETWORK_ERRORS = {
    *("ConnectionError", "TimeoutError", "IncompleteRead", "IncompleteReadError"),
    *("ClientConnectionError", "ClientPayloadError", "HTTPClientError", "TransportError"),
}
_SECRET_OPTION = re.compile("key|secret|token|pass|auth|credential|cookie|connection_string", re.I)


class StorageError(TokenloomError, OSError):
    """A store failed in a way that trying again did not cure."""


class AccessRefused(StorageError, PermissionError):
    pass


def with_retries(request: Callable[[], T]) -> T:
    """A server that says how long to wait is obeyed, and that time is not held against it."""
    from tenacity import RetryCallState, Retrying, retry_if_exception, wait

    growing = wait.wait_exponential(_FIRST_PAUSE) + wait.wait_random(0, _FIRST_PAUSE)

    def asked(state: RetryCallState) -> float:
        return _asked_pause(state.outcome.exception() if state.outcome else None)

    def pause(state: RetryCallState) -> float:
        if _PATIENCE < (seconds := asked(state)) <= _LONGEST_PAUSE:
            print(f"Too many requests. Waiting {seconds:.0f} s, as asked.", file=sys.stderr)
        return seconds + growing(state)

    def is_out_of_time(state: RetryCallState) -> bool:
        if seconds := asked(state):
            return seconds > _LONGEST_PAUSE
        return state.attempt_number > 1 and (state.seconds_since_start or 0) >= _PATIENCE

    return Retrying(
        retry=retry_if_exception(_is_transient),
        wait=pause,
        stop=lambda state: state.attempt_number >= _ATTEMPTS or is_out_of_time(state),
        reraise=True,
    )(request)


def _asked_pause(error: BaseException | None) -> float:
    """The seconds in a Retry-After header, or in the Hub's RateLimit: "api";r=0;t=55. Else 0."""
    for cause in _causes(error):
        headers = getattr(getattr(cause, "response", cause), "headers", None) or {}
        after, limit = headers.get("Retry-After", ""), headers.get("RateLimit", "")
        if found := re.fullmatch(r"\s*(\d+)\s*", after) or re.search(r"r=0\s*;\s*t=(\d+)", limit):
            return float(found[1])
        if date := email.utils.parsedate_tz(after):
            return max(0, email.utils.mktime_tz(date) - time.time())
    return 0


def explained(error: Exception, action: str, url: str, options: Any) -> Exception:
    # fsspec's HTTP client calls every failure FileNotFoundError.
    missing = isinstance(error, FileNotFoundError) and status_of(error) in (None, 404, 410)
    if missing and not _is_transient(error):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), redact(url))
    cause = list(_causes(error))[-1] if isinstance(error, FileNotFoundError) else error
    detail = str(cause)
    for _, secret in secrets_in(options):
        detail = detail.replace(secret, "***")
    detail = printable(redact(" ".join(detail.split())))[:300].rstrip(".") or type(cause).__name__
    advice = " It failed every time it was tried." if _is_transient(error) else ""
    if seconds := _asked_pause(error):
        advice = f" The server asks to wait {seconds:,.0f} s. Run again after that."
    return StorageError(f"Cannot {action} {shown(url)}: {detail}.{advice}")


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of botocore, gcsfs, aiohttp, httpx or requests."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        elif response is not None:
            status = getattr(response, "status_code", None)
        else:
            status = getattr(cause, "status", None) or getattr(cause, "code", None)
        if isinstance(status, int):
            return status
    return None


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, TokenloomError):
        return False
    kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    return status_of(error) in _TRANSIENT_STATUSES or not kinds.isdisjoint(_NETWORK_ERRORS)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def secrets_in(value: Any, name: str = "storage_options") -> Iterator[tuple[str, str]]:
    """
    >>> list(secrets_in({"s3": {"anon": False, "secret": "hush"}}))
    [('storage_options.s3.secret', 'hush')]
    """
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from secrets_in(inner, f"{name}.{key}")
    elif isinstance(value, str) and value and _SECRET_OPTION.search(name):
        yield name, value
