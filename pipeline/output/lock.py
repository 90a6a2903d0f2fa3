"""Keeps two runs out of one output, and does not outlive a dead owner for long."""

import contextlib
import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import msgspec

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage, is_local, redact

RENEW_SECONDS = 15.0
EXPIRY_SECONDS = 120.0
_now = time.time


class _Lease(msgspec.Struct):
    token: str
    owner: str
    renewed_at: float


def locked(url: str, storage: Storage) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Gives a function that raises if the lock has been lost since."""
    return _file_lock(url) if is_local(url) else _leased(url, storage)


@contextlib.contextmanager
def _file_lock(path: str) -> Iterator[Callable[[], None]]:
    """The kernel frees it when its process ends, however that happens."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TokenloomError(f"Another run holds {path}. Wait until it has finished.") from None
        yield lambda: None


@contextlib.contextmanager
def _leased(url: str, storage: Storage) -> Iterator[Callable[[], None]]:
    token = uuid.uuid4().hex
    owner = f"process {os.getpid()} on {socket.gethostname()}"
    released = threading.Event()

    def lease() -> bytes:
        return msgspec.json.encode(_Lease(token, owner, _now()))

    def is_ours() -> bool:
        holder = _holder(url, storage)
        return holder is not None and holder.token == token

    def check() -> None:
        if not is_ours():
            raise TokenloomError(f"Another run took over {redact(url)} while this one was silent.")

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError, TokenloomError):
                check()
                storage.write(url, lease())

    while not storage.create_exclusive(url, lease()):
        _remove_if_expired(url, storage, token)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield check
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(OSError):
            if is_ours():
                storage.remove([url])


def _remove_if_expired(url: str, storage: Storage, token: str) -> None:
    if not (holder := _holder(url, storage)):
        return
    periods_silent = int((_now() - holder.renewed_at) // EXPIRY_SECONDS)
    # Of several runs that find the owner dead, one gets the claim. The next period has another,
    # in case that one dies too.
    claim = f"{url}.{holder.token}.{periods_silent}"
    if periods_silent < 1 or not storage.create_exclusive(claim, token.encode()):
        raise TokenloomError(
            f"Another run ({holder.owner}) holds {redact(url)}. Wait until it has finished; "
            f"if it has died, its lock expires within {EXPIRY_SECONDS:.0f} seconds."
        )
    if _holder(url, storage) == holder:
        storage.remove([url])
    storage.remove([claim])


def _holder(url: str, storage: Storage) -> _Lease | None:
    try:
        return msgspec.json.decode(storage.read(url), type=_Lease)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise TokenloomError(f"{redact(url)} is not a lock of tokenloom's. Delete it.") from None
