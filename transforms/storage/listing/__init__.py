"""From the files, folders and globs that a user names to the files that hold records."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import File, Storage, canonical_url, is_local, join, redact
from tokenloom.transforms.storage.listing.ignored_files import without_ignored
from tokenloom.transforms.storage.listing.outputs import output_shards
from tokenloom.transforms.storage.listing.patterns import Pattern
from tokenloom.transforms.storage.listing.saved_datasets import (
    refuse_several_splits,
    saved_splits,
    with_saved_order,
)
from tokenloom.transforms.storage.listing.walk import local_matches, named_local_file
from tokenloom.transforms.storage.store import shown
from tokenloom.transforms.storage.urls import is_web

__all__ = ["Listing", "file_key", "list_input", "list_inputs", "merged"]


@dataclass(frozen=True)
class Listing:
    files: list[File]
    # What a folder or a glob held besides, to be shown. A folder skipped whole ends in "/".
    skipped: list[str]
    # By URL, the split of each file of a dataset that names its splits.
    splits: dict[str, str] = field(default_factory=dict)


def list_inputs(inputs: Sequence[str], storage: Storage, exclude: str | None = None) -> Listing:
    """Inputs keep their order, and the files of each are sorted. `exclude` is the output folder."""
    listings = [list_input(name, storage, exclude) for name in inputs]
    for name, listing in zip(inputs, listings, strict=True):
        refuse_several_splits(canonical_url(name), list(dict.fromkeys(listing.splits.values())))
    return merged(listings)


def merged(listings: Sequence[Listing]) -> Listing:
    """One listing with each file once, and with the URLs of what was skipped redacted."""
    files: dict[str, File] = {}
    skipped: dict[str, None] = {}
    for listing in listings:
        skipped.update(dict.fromkeys(listing.skipped))
        for file in listing.files:
            if files.setdefault(file_key(file), file).url != file.url:
                skipped[file.url] = None
    read = {file.url for file in files.values()}
    splits = {url: split for listing in listings for url, split in listing.splits.items()}
    return Listing(list(files.values()), [redact(it) for it in skipped if it not in read], splits)


def file_key(file: File) -> str:
    """The same for two names of one file. A local identity holds the inode, so links count."""
    return file.identity if is_local(file.url) and file.identity else file.url


def list_input(name: str, storage: Storage, exclude: str | None = None) -> Listing:
    """One file, folder or glob. A saved `DatasetDict` or an output of records has its splits."""
    url = canonical_url(name)
    excluded = join(canonical_url(exclude), "") if exclude else None
    try:
        if file := _named_file(url, storage):
            return Listing([file], [])
        pattern, found = _search(url, storage, excluded)
        # The run's own output folder may hold its inputs too.
        if pattern.prefix != excluded and (shards := output_shards(url, found, storage)):
            return Listing(list(shards), [], {it.url: split for it, split in shards.items()})
        kept, ignored = without_ignored(found, pattern, excluded)
        splits = saved_splits(url, kept, storage)
        files, unlisted = with_saved_order(kept, storage)
    except TokenloomError:
        raise
    except OSError as error:
        place = shown(str(error.filename or url))
        raise TokenloomError(f"Cannot read {place}: {error.strerror}.") from None
    skipped = sorted(ignored + unlisted)
    if not files:
        raise TokenloomError(_nothing_found(url, pattern, skipped))
    return Listing(files, skipped, splits)


def _named_file(url: str, storage: Storage) -> File | None:
    if is_local(url):
        return named_local_file(url)
    try:
        file = storage.stat(url)
    except (FileNotFoundError, IsADirectoryError):
        return None
    except PermissionError:
        # A policy that opens "chats/" refuses any question about "chats".
        if storage.files_under(url) or (not is_web(url) and Pattern.parse(url).parts):
            return None
        raise
    # Some tools mark a folder with an empty object of its name.
    return file if file.size or not storage.files_under(url) else None


def _search(url: str, storage: Storage, excluded: str | None) -> tuple[Pattern, list[File]]:
    """A folder wins over a glob, so a name such as "chats [2031]" needs no escaping."""
    folder, glob = Pattern(url), Pattern.parse(url)
    if is_local(url):
        pattern = folder if os.path.isdir(url) else glob
        return pattern, local_matches(pattern, excluded)
    if is_web(url):
        return folder, []
    if (found := storage.files_under(url)) or not glob.parts:
        return folder, found
    found = storage.files_under(glob.folder, glob.literal_start)
    return glob, [file for file in found if glob.covers(file.url)]


def _nothing_found(url: str, pattern: Pattern, skipped: list[str]) -> str:
    if skipped:
        names = ", ".join(shown(name.removeprefix(pattern.prefix)) for name in skipped[:5])
        more = f" and {len(skipped) - 5} more" if len(skipped) > 5 else ""
        return f"{shown(url)} holds no data file. Skipped: {names}{more}. Name a file to read it."
    if pattern.parts:
        return f"No file matches {shown(url)}. A * stays within one folder; ** goes to any depth."
    if is_local(url) and os.path.isdir(url):
        return f"The folder {shown(url)} is empty."
    return f"There is no file or folder {shown(url)}."
