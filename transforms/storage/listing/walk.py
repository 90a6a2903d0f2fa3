"""Finds local files without entering folders that cannot hold an input."""

import os
import stat
from collections.abc import Iterator

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import File
from tokenloom.transforms.storage.listing.ignored_files import is_hidden, is_not_data
from tokenloom.transforms.storage.listing.patterns import Pattern
from tokenloom.transforms.storage.store import shown
from tokenloom.transforms.storage.stores.local import local_file


def named_local_file(path: str) -> File | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        raise TokenloomError(
            f"{shown(path)} is a pipe or a device, which workers cannot share. "
            "Save its content to a file first."
        )
    return local_file(path, status)


def local_matches(pattern: Pattern, excluded: str | None) -> list[File]:
    """Sorted. What was not entered or looked at is there as an empty File, to be reported."""
    if not os.path.isdir(pattern.folder):
        return []
    above = frozenset([os.path.realpath(pattern.folder)])
    return sorted(_walk(pattern.folder, pattern, excluded, above), key=lambda file: file.url)


def _walk(
    folder: str, pattern: Pattern, excluded: str | None, above: frozenset[str]
) -> Iterator[File]:
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        if not entry.is_dir():
            if pattern.covers(entry.path):
                yield _file(entry, pattern)
        elif not pattern.may_cover_under(entry.path):
            continue
        elif is_hidden(entry.name, pattern) or f"{entry.path}/" == excluded:
            if pattern.covers(entry.path):
                yield File(f"{entry.path}/", 0, None)
        # A link back to a folder above would never end.
        elif (target := os.path.realpath(entry.path)) not in above:
            yield from _walk(entry.path, pattern, excluded, above | {target})


def _file(entry: os.DirEntry[str], pattern: Pattern) -> File:
    if is_not_data(entry.name, pattern):
        return File(entry.path, 0, None)
    if file := named_local_file(entry.path):
        return file
    raise TokenloomError(f"{shown(entry.path)} is a broken link, or was just removed.")
