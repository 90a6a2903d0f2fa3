"""Files on a disk, or on anything that is mounted like one."""

import contextlib
import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Sequence
from typing import IO

from tokenloom.transforms.storage.store import File, changed, check_unchanged
from tokenloom.transforms.storage.urls import join

TEMPORARY_SUFFIX = ".tmp"
_LARGE = 1 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class LocalStore:
    def stat(self, url: str) -> File:
        status = os.stat(url)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url)
        return local_file(url, status)

    def files_under(self, folder: str, start: str) -> Iterator[File]:
        prefix = join(folder, start)
        for root, _, names in os.walk(folder, onerror=_raise_unless_missing):
            for path in (os.path.join(root, name) for name in names):
                # Another process may rename a temporary file between the two calls.
                with contextlib.suppress(FileNotFoundError):
                    if path.startswith(prefix):
                        yield self.stat(path)

    def read(self, url: str) -> bytes:
        with open(url, "rb") as opened:
            return opened.read()

    def read_range(self, file: File, start: int, end: int) -> bytes:
        try:
            with open(file.url, "rb") as opened:
                opened.seek(start)
                data = opened.read(end - start)
                check_unchanged(file, local_file(file.url, os.fstat(opened.fileno())))
        except FileNotFoundError:
            raise changed(file) from None
        return data

    @contextlib.contextmanager
    def create(self, url: str) -> Iterator[IO[bytes]]:
        with _temporary_beside(url) as temporary:
            with open(temporary, "wb") as opened:
                yield opened
            os.replace(temporary, url)

    def link(self, source: str, target: str) -> None:
        with _temporary_beside(target) as temporary:
            try:
                os.link(source, temporary)
            except OSError:
                shutil.copyfile(source, temporary)
                sync(temporary)
            os.replace(temporary, target)

    def remove(self, urls: Sequence[str]) -> None:
        for url in urls:
            with contextlib.suppress(FileNotFoundError):
                os.remove(url)

    def remove_tree(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)


def local_file(path: str, status: os.stat_result) -> File:
    # The change time moves with every write, and no program can set it back.
    return File(path, status.st_size, f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}")


def start_write_back(file: IO[bytes]) -> None:
    """Lets the disk take a large file while work goes on, so that `sync` has little to wait for."""
    if file.tell() >= _LARGE and hasattr(os, "posix_fadvise"):
        file.flush()
        # Linux answers this by starting to write, and keeps the pages that it has yet to write.
        with contextlib.suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: str) -> None:
    """Waits until the disk has a file's content, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some mounts cannot sync, above all a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def naming_full_disk(path: str, instead_of: str | None = None) -> Iterator[None]:
    """Adds the path to the error of a full disk, which a write or a close raises without one."""
    try:
        yield
    except OSError as error:
        names = (error.filename, error.filename2)
        if error.errno in _NO_ROOM and (not error.filename or (instead_of and instead_of in names)):
            raise OSError(error.errno, os.strerror(error.errno), path) from None
        raise


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


@contextlib.contextmanager
def _temporary_beside(path: str) -> Iterator[str]:
    folder, name = os.path.split(path)
    os.makedirs(folder or ".", exist_ok=True)
    temporary = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}{TEMPORARY_SUFFIX}")
    try:
        with naming_full_disk(path, instead_of=temporary):
            yield temporary
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)
