"""A finished output, opened for reading."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import msgspec

from tokenloom.pipeline.output.manifest import FORMAT_VERSION, Manifest, OutputStats
from tokenloom.pipeline.terminal import counted
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.storage import Storage, canonical_url, join, redact
from tokenloom.transforms.writers import WRITERS

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

MANIFEST = "manifest.json"
CARD = "README.md"
STATS = "stats.json"
REJECTS = "rejects/rejects.jsonl"
TOKENIZER = "tokenizer"
ORIGINS = "origins"
LATEST = "LATEST"
VERSION_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z")


class NoOutput(TokenloomError):
    """The folder has no manifest."""


class DamagedOutput(TokenloomError):
    """Its manifest or its statistics cannot be decoded."""


class _FormatVersion(msgspec.Struct):
    format_version: int


@dataclass(frozen=True)
class Output:
    folder: str
    manifest: Manifest
    storage: Storage

    @classmethod
    def open(cls, folder: str | os.PathLike[str], storage: Storage | None = None) -> "Output":
        """The output in a folder, or the version that its LATEST names."""
        storage = storage or Storage()
        url = canonical_url(os.fspath(folder)).removesuffix(f"/{LATEST}")
        if version := latest_version(url, storage):
            url = join(url, version)
        try:
            data = storage.read(join(url, MANIFEST))
        except (FileNotFoundError, NotADirectoryError):
            if version:
                raise NoOutput(
                    f"{LATEST} names {redact(url)}, which has no {MANIFEST}. "
                    "Run tokenloom refresh, or tokenloom rollback to go back to another version."
                ) from None
            raise removed_version(url, storage) or NoOutput(
                f"{redact(url)} has no {MANIFEST}, so it is not a finished output. "
                "Name the folder that a run wrote with --output."
            ) from None
        found = _decode(data, _FormatVersion, join(url, MANIFEST)).format_version
        if found > FORMAT_VERSION:
            raise TokenloomError(
                f"{redact(url)} has format version {found}, and this tokenloom reads up to "
                f"{FORMAT_VERSION}. Upgrade tokenloom."
            )
        return cls(url, _decode(data, Manifest, join(url, MANIFEST)), storage)

    @cached_property
    def _checksums(self) -> dict[str, str]:
        return self.manifest.checksums

    def url(self, path: str) -> str:
        return join(self.folder, path)

    def read(self, path: str) -> bytes:
        """A file or a shard that the manifest lists, checked against its checksum."""
        try:
            data = self.storage.read(self.url(path))
        except FileNotFoundError as error:
            raise removed_version(self.folder, self.storage) or error from None
        if hashlib.sha256(data).hexdigest() != self._checksums.get(path):
            raise TokenloomError(
                f"{redact(self.url(path))} is not the file that the manifest describes. It was "
                "changed, or a run is publishing or was killed while it did. Run the job again."
            )
        return data

    def read_shard(self, shard: int, skip: Callable[[str], bool] | None = None) -> "pa.Table":
        """The rows of one shard.

        `shard` is a position in the manifest. A column that `skip` names may hold nulls.
        """
        content = self.read(self.manifest.shards[shard].path)
        return WRITERS[self.manifest.format].decode(content, skip)

    def shards_of(self, split: str) -> list[int]:
        """Their positions in the manifest. Raises UsageError if there is no such split."""
        splits = [shard.split for shard in self.manifest.shards]
        if split not in splits:
            raise UsageError(
                f'{redact(self.folder)} has no split "{split}". '
                f"Give --split one of: {', '.join(dict.fromkeys(splits))}."
            )
        return [number for number, name in enumerate(splits) if name == split]

    def find_row(self, row: int, split: str) -> tuple[int, int]:
        """The position in the manifest of the shard that holds a row, and the row's in it."""
        before = 0
        for number in self.shards_of(split):
            if 0 <= row - before < self.manifest.shards[number].rows:
                return number, row - before
            before += self.manifest.shards[number].rows
        raise UsageError(
            f"The split {split} of {redact(self.folder)} has {counted(before, 'row')}. "
            f"Give --row a number from 0 to {before - 1}."
        )

    def rejects(self) -> Iterator[Reject]:
        if REJECTS in self.manifest.files:
            with self.storage.open(self.url(REJECTS)) as file:
                yield from (msgspec.json.decode(line, type=Reject) for line in file)

    def stats(self) -> OutputStats:
        return _decode(self.read(STATS), OutputStats, self.url(STATS))


def latest_version(root: str, storage: Storage) -> str | None:
    try:
        name = storage.read(join(root, LATEST)).decode(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not VERSION_NAME.fullmatch(name):
        raise TokenloomError(
            f"{redact(join(root, LATEST))} does not name a version. "
            "Run `tokenloom rollback DIR VERSION` with one of the dated folders beside it."
        )
    return name


def removed_version(folder: str, storage: Storage) -> NoOutput | None:
    """The error for a reader of `folder`, if that is a version which has been removed."""
    root, _, name = folder.rpartition("/")
    if not VERSION_NAME.fullmatch(name):
        return None
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        storage.stat(join(folder, MANIFEST))
        return None
    if not (latest := latest_version(root, storage)):
        return None
    return NoOutput(
        f"The version {name} is no longer in {redact(root)}: `keep` or `tokenloom purge` removed "
        f"it. The current one is {latest}. To hold a version while it is read, use "
        f"`tokenloom pin {redact(root)} VERSION`, or raise `keep`."
    )


def _decode(data: bytes, kind: type[T], url: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedOutput(
            f"{redact(url)} is damaged or not tokenloom's ({error}). Run the job into a new folder."
        ) from None
