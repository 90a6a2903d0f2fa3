"""What tokenloom needs from a place that keeps files."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Protocol

from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.storage.urls import redact


@dataclass(frozen=True, slots=True)
class File:
    url: str
    size: int
    # Changes whenever the content does: the store's checksum or generation, or locally the inode
    # and its change time. None where the store offers no such proof.
    identity: str | None
    # On the Hub: the commit that it was listed at, and is read at.
    commit: str | None = None


class Store(Protocol):
    """What each kind of store implements. `Storage` documents the methods."""

    def stat(self, url: str) -> File: ...
    def files_under(self, folder: str, start: str) -> Iterable[File]: ...
    def read(self, url: str) -> bytes: ...
    def read_range(self, file: File, start: int, end: int) -> bytes: ...
    def create(self, url: str) -> AbstractContextManager[IO[bytes]]: ...
    def link(self, source: str, target: str) -> None: ...
    def remove(self, urls: Sequence[str]) -> None: ...
    def remove_tree(self, folder: str) -> None: ...


def shown(url: str) -> str:
    """A URL for a message: with no secret and no control character."""
    return printable(redact(url))


def changed(file: File) -> TokenloomError:
    return TokenloomError(
        f"{shown(file.url)} was changed or removed while it was being read. "
        "Run again when nothing is writing to it."
    )


def check_unchanged(file: File, now: File | None) -> None:
    if now is None or now.size != file.size or file.identity not in (None, now.identity):
        raise changed(file)
