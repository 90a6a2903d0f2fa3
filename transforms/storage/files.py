"""The one way in which tokenloom reads and writes files."""

import functools
import io
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any

from tokenloom.transforms.storage.store import File, Store, changed
from tokenloom.transforms.storage.stores.gcs import GcsStore
from tokenloom.transforms.storage.stores.hub import HubStore
from tokenloom.transforms.storage.stores.local import LocalStore, start_write_back, sync
from tokenloom.transforms.storage.stores.remote import RemoteStore
from tokenloom.transforms.storage.stores.s3 import S3Store
from tokenloom.transforms.storage.stores.web import WebStore
from tokenloom.transforms.storage.urls import is_local, protocol_of

_STORES = {"gs": GcsStore, "s3": S3Store, "http": WebStore, "https": WebStore}
_FIRST_BLOCK = 64 << 10
_LOCAL_BLOCK = 1 << 20
_REMOTE_BLOCK = 16 << 20
_REMOVED_AT_A_TIME = 2000


@dataclass(frozen=True)
class Storage:
    """A missing file raises FileNotFoundError; any other lasting failure, another OSError."""

    # fsspec's options by protocol, as in {"s3": {"endpoint_url": ...}}. They can hold secrets.
    options: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    # The commit of each repository on the Hub, once it has been looked up. A run has one Storage.
    _commits: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def stat(self, url: str) -> File:
        return self._store(url).stat(url)

    def files_under(self, folder: str, start: str = "") -> list[File]:
        """Every file at any depth whose URL begins `folder`/`start`, sorted. Empty if missing."""
        return sorted(self.each_file_under(folder, start), key=lambda file: file.url)

    def each_file_under(self, folder: str, start: str = "") -> Iterable[File]:
        """The same in any order. A disk or a bucket gives them as it finds them."""
        return self._store(folder).files_under(folder, start)

    def read(self, url: str) -> bytes:
        return self._store(url).read(url)

    def open(self, url: str) -> IO[bytes]:
        return open(url, "rb") if is_local(url) else self.stream(self.stat(url))

    def read_range(self, file: File, start: int, end: int) -> bytes:
        """Bytes `start` to `end`, as a slice gives them. TokenloomError if the file changed."""
        end = min(end, file.size)
        if start >= end:
            return b""
        data = self._store(file.url).read_range(file, start, end)
        if len(data) != end - start:
            raise changed(file)
        return data

    def stream(self, file: File) -> IO[bytes]:
        """A seekable reader that raises TokenloomError if the file changed."""
        block = _LOCAL_BLOCK if is_local(file.url) else _REMOTE_BLOCK
        read = functools.partial(self.read_range, file)
        return io.BufferedReader(RangeStream(read, file.size, block))

    def write(self, url: str, data: bytes | memoryview) -> None:
        with self.create(url) as file:
            file.write(data)
            if is_local(url):
                start_write_back(file)

    def sync(self, url: str) -> None:
        """Makes a file, or the names in a folder, outlast a power cut. A store does so itself."""
        if is_local(url):
            sync(url)

    def create(self, url: str) -> AbstractContextManager[IO[bytes]]:
        """A file that appears whole or not at all, with any folders that it needs."""
        return self._store(url).create(url)

    def link(self, source: str, target: str) -> None:
        """A second name for a file that never changes: a hard link, or a copy on the server."""
        self._store(source).link(source, target)

    def remove(self, urls: Iterable[str]) -> None:
        """Files of one store. Those that are gone already are fine."""
        remaining = iter(urls)
        while batch := list(islice(remaining, _REMOVED_AT_A_TIME)):
            self._store(batch[0]).remove(batch)

    def remove_tree(self, folder: str) -> None:
        self._store(folder).remove_tree(folder)

    def _store(self, url: str) -> Store:
        if is_local(url):
            return LocalStore()
        protocol = protocol_of(url)
        options = {protocol_of(f"{name}://"): given for name, given in self.options.items()}
        own = options.get(protocol) or {}
        if protocol == "hf":
            return HubStore(url, own, self._commits)
        return _STORES.get(protocol, RemoteStore)(url, own)


class RangeStream(io.RawIOBase):
    """A seekable stream over a function that reads ranges.

    Blocks double while reading is sequential, so a peek is cheap and a long read is too.
    """

    def __init__(self, read: Callable[[int, int], bytes], size: int, largest_block: int) -> None:
        self._read = read
        self._size = size
        self._largest_block = largest_block
        self._position = 0
        self._block = memoryview(b"")
        self._block_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError("Cannot seek to before the start of the file")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._block_start < len(self._block):
            self._fetch(len(target))
        offset = self._position - self._block_start
        piece = self._block[offset : offset + len(target)]
        target[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _fetch(self, wanted: int) -> None:
        sequential = self._position == self._block_start + len(self._block)
        ahead = 2 * len(self._block) if sequential else 0
        # A huge read takes several blocks, or its bytes would be held twice.
        end = self._position + min(max(wanted, ahead, _FIRST_BLOCK), self._largest_block)
        self._block = memoryview(self._read(self._position, end))
        self._block_start = self._position
