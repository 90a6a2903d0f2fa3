"""The lock that keeps two runs out of one output: a file lock on a disk, a lease in a bucket."""

import contextlib
import fcntl
import io
import os
import random
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator

import msgspec

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage, is_local, redact

RENEW_SECONDS = 15.0
EXPIRY_SECONDS = 120.0
_RENEWAL = ".renewed"
_now = time.time
_locked_files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


class _Lease(msgspec.Struct):
    owner: str
    renewed_at: float


def locked(url: str, storage: Storage) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Holds the lock, and yields a function that raises if it has been lost since."""
    return _locked_on_disk(url) if is_local(url) else _leased(url, storage)


@contextlib.contextmanager
def file_lock(path: str | os.PathLike[str], *, wait: bool = True) -> Iterator[None]:
    """An exclusive lock, which the kernel frees when its process ends. The file stays."""
    with open(path, "ab", buffering=0) as file:
        _locked_files.add(file)
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            if not file.closed:
                fcntl.flock(file, fcntl.LOCK_UN)


def _close_locked_files() -> None:
    """Closes the lock files in a forked child.

    A forked child would otherwise keep its parent's locks after the parent has died.
    """
    for file in list(_locked_files):
        file.close()


os.register_at_fork(after_in_child=_close_locked_files)


@contextlib.contextmanager
def _locked_on_disk(path: str) -> Iterator[Callable[[], None]]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(file_lock(path, wait=False))
        except BlockingIOError:
            raise TokenloomError(f"Another run holds {path}. Wait until it has finished.") from None
        yield lambda: None


@contextlib.contextmanager
def _leased(url: str, storage: Storage) -> Iterator[Callable[[], None]]:
    """A run writes the lease URL.TOKEN, and holds the lock if it then finds no other live one.

    A lease is written once, and renewed in a second file. Both have names that no other run uses,
    so a late renewal or release cannot touch a successor's lease, or revive one that was removed.
    """
    ours = f"{url}.{uuid.uuid4().hex}"
    owner = f"process {os.getpid()} on {socket.gethostname()}"
    released = threading.Event()

    def write(target: str) -> None:
        storage.write(target, msgspec.json.encode(_Lease(owner, _now())))

    def check() -> None:
        try:
            storage.stat(ours)
        except FileNotFoundError:
            message = f"Another run took over {redact(url)} while this one was silent."
            raise TokenloomError(message) from None

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError, TokenloomError):
                write(ours + _RENEWAL)

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        while not (rival := _live_rival(url, ours, storage)):
            write(ours)
            if not _live_rival(url, ours, storage):
                break
            # Two runs came at once. Both step back, and the first to return gets the lock.
            storage.remove([ours])
            time.sleep(random.random())
        if rival:
            raise TokenloomError(
                f"Another run ({rival.owner}) holds {redact(url)}. Wait until it has finished; "
                f"if it has died, its lock expires within {EXPIRY_SECONDS:.0f} seconds."
            )
        renewer.start()
        yield check
    finally:
        released.set()
        if renewer.is_alive():
            renewer.join()
        with contextlib.suppress(OSError, TokenloomError):
            storage.remove([ours, ours + _RENEWAL])


def _live_rival(url: str, ours: str, storage: Storage) -> _Lease | None:
    """Another run's lease that has not expired. It removes those that have."""
    folder, _, name = url.rpartition("/")
    found = {file.url for file in storage.files_under(folder, name)}
    for lease in sorted({each.removesuffix(_RENEWAL) for each in found} - {ours}):
        files = [lease, lease + _RENEWAL]
        # A renewal without its lease is that of a run which has lost the lock.
        for each in files if lease in found else ():
            if (state := _read(each, storage)) and _now() - state.renewed_at < EXPIRY_SECONDS:
                return state
        storage.remove(files)
    return None


def _read(url: str, storage: Storage) -> _Lease | None:
    """The lease, or None if it is gone or damaged. A live run never leaves half of one."""
    try:
        return msgspec.json.decode(storage.read(url), type=_Lease)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return None
