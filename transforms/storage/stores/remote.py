"""Any store that fsspec knows. Subclasses put a store's own guarantees to use."""

import contextlib
import errno
import functools
import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NoReturn, TypeVar

from tokenloom.transforms.core.errors import TokenloomError, UsageError, printable
from tokenloom.transforms.storage.retries import (
    AccessRefused,
    StorageError,
    explained,
    status_of,
    with_retries,
)
from tokenloom.transforms.storage.store import File, changed, check_unchanged, shown
from tokenloom.transforms.storage.stores.local import TEMPORARY_SUFFIX, naming_full_disk
from tokenloom.transforms.storage.urls import join, protocol_of

T = TypeVar("T")

# Seconds without a byte, after which a request is tried again. A long transfer has no limit.
_SILENCE = 60.0


def _forget_the_event_loop() -> None:
    """A forked DataLoader worker lacks the loop's thread, and fsspec 2025.3 would wait for it."""
    if asynchronous := sys.modules.get("fsspec.asyn"):
        asynchronous.reset_lock()


os.register_at_fork(after_in_child=_forget_the_event_loop)


class RemoteStore:
    """Public methods add retries and messages to the requests that private ones make."""

    login = "Check the credentials in the recipe's storage options."

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        # Some protocols, such as sftp, take their host and user from the URL.
        self._url = url
        self._protocol = protocol_of(url)
        self._options = options

    def stat(self, url: str) -> File:
        if file := self._request("read", url, lambda: self._stat(url)):
            return file
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), shown(url))

    def files_under(self, folder: str, start: str) -> Iterator[File]:
        with contextlib.suppress(FileNotFoundError):
            yield from self._each_file(folder, start)

    def read(self, url: str) -> bytes:
        return self._request("read", url, lambda: self._get(url))

    def read_range(self, file: File, start: int, end: int) -> bytes:
        try:
            return self._request("read", file.url, lambda: self._get_range(file, start, end))
        except FileNotFoundError:
            raise changed(file) from None

    @contextlib.contextmanager
    def create(self, url: str) -> Iterator[IO[bytes]]:
        # Kept on disk until it is whole, so that a failed upload can start again.
        with tempfile.NamedTemporaryFile(prefix="tokenloom-") as whole:
            with naming_full_disk(tempfile.gettempdir()), open(whole.name, "wb") as opened:
                yield opened
            self._request("write", url, lambda: self._put(whole.name, url))

    def link(self, source: str, target: str) -> None:
        self._request("copy", source, lambda: self._copy(source, target))

    def remove(self, urls: Sequence[str]) -> None:
        for first in range(0, len(urls), 1000):
            batch = urls[first : first + 1000]
            self._request("remove", batch[0], functools.partial(self._delete, batch))

    def remove_tree(self, folder: str) -> None:
        self.remove([file.url for file in self.files_under(folder, "")])

    def _request(self, action: str, url: str, request: Callable[[], T]) -> T:
        try:
            return with_retries(request)
        except TokenloomError:
            raise
        except Exception as error:
            # The cause is dropped because its text can hold a signed URL.
            if self._is_refusal(error):
                message = f"Cannot {action} {shown(url)}: access was refused. {self.login}"
                raise AccessRefused(message) from None
            raise explained(error, action, url, self._options) from None

    def _is_refusal(self, error: Exception) -> bool:
        return isinstance(error, PermissionError) or status_of(error) in (401, 403)

    @functools.cached_property
    def _filesystem(self) -> Any:
        # fsspec keeps one instance, with its connections, for each process and set of options.
        return self._connect()

    def _connect(self) -> Any:
        import fsspec

        try:
            kind = fsspec.get_filesystem_class(self._protocol)
        except (ValueError, ImportError) as error:
            raise UsageError(printable(f"Cannot open {self._protocol}:// URLs. {error}")) from None
        return kind(**{**kind._get_kwargs_from_urls(self._url), **self._options})

    def _stat(self, url: str) -> File | None:
        """The file's size and identity, or None for a folder."""
        self._filesystem.invalidate_cache()
        info = self._filesystem.info(url)
        return File(url, info["size"], self._identity(info)) if info["type"] == "file" else None

    def _identity(self, info: dict[str, Any]) -> str | None:
        tag = info.get("etag") or info.get("ETag")
        # A weak tag may stay the same when the bytes change.
        return str(tag) if tag and not str(tag).startswith("W/") else None

    def _each_file(self, folder: str, start: str) -> Iterator[File]:
        """A store that lists by pages overrides this, and makes a request for each."""
        yield from self._request("list", folder, lambda: self._list(folder, start))

    def _list(self, folder: str, start: str) -> list[File]:
        self._filesystem.invalidate_cache()
        root = join(self._filesystem._strip_protocol(folder), "")
        return [
            File(join(folder, path[len(root) :]), info["size"], self._identity(info))
            for path, info in self._filesystem.find(folder, detail=True).items()
            if path.startswith(root + start)
        ]

    def _get(self, url: str) -> bytes:
        return bytes(self._filesystem.cat_file(url))

    def _get_range(self, file: File, start: int, end: int) -> bytes:
        data = self._get_any_version(file, start, end)
        check_unchanged(file, self._stat(file.url))
        return data

    def _get_any_version(self, file: File, start: int, end: int) -> bytes:
        return bytes(self._filesystem.cat_file(file.url, start=start, end=end))

    def _put(self, path: str, url: str) -> None:
        with self._replacing(url) as temporary:
            self._filesystem.put_file(path, temporary)

    def _copy(self, source: str, target: str) -> None:
        # Not every store can copy on the server.
        with self._replacing(target) as temporary:
            self._filesystem.pipe_file(temporary, self._get(source))

    def _delete(self, urls: Sequence[str]) -> None:
        for url in urls:
            with contextlib.suppress(FileNotFoundError):
                self._filesystem.rm_file(url)

    @contextlib.contextmanager
    def _replacing(self, url: str) -> Iterator[str]:
        from fsspec import AbstractFileSystem

        folder = url.rpartition("/")[0]
        self._filesystem.makedirs(folder, exist_ok=True)
        # A store that cannot rename is an object store, where an upload appears whole anyway.
        if type(self._filesystem).mv is AbstractFileSystem.mv:
            yield url
            return
        temporary = join(folder, f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
        yield temporary
        self._filesystem.mv(temporary, url)


class ReadOnlyStore(RemoteStore):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            f"{self._protocol}:// is for input only. Write to a folder, gs:// or s3://, "
            "and upload the result from there."
        )

    _put = _copy = _delete = _refuse


class BucketStore(RemoteStore):
    """An upload appears whole, and the server makes copies."""

    def _put(self, path: str, url: str) -> None:
        try:
            self._filesystem.put_file(path, url)
        except FileNotFoundError:
            raise missing_bucket(url) from None

    def _copy(self, source: str, target: str) -> None:
        self._filesystem.cp_file(source, target)


def session_options() -> dict[str, Any]:
    """The options for aiohttp, which ignores HTTPS_PROXY and its kin unless told otherwise."""
    from aiohttp import ClientTimeout

    return {"trust_env": True, "timeout": ClientTimeout(sock_connect=30, sock_read=_SILENCE)}


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def missing_bucket(url: str) -> StorageError:
    bucket = shown(bucket_and_key(url)[0])
    return StorageError(
        f'Cannot reach {shown(url)}: the bucket "{bucket}" does not exist. '
        "Check its name and the endpoint, or create it."
    )
