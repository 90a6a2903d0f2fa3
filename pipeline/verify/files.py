"""Checks an output's files against its manifest. Shards are read one at a time."""

import fnmatch
import hashlib
import posixpath
from collections.abc import Iterator

import pyarrow as pa

from tokenloom.pipeline.output.folder import MANIFEST, Output
from tokenloom.pipeline.output.manifest import Shard
from tokenloom.pipeline.verify.records import check_records
from tokenloom.pipeline.verify.rows import RowChecker, column_faults
from tokenloom.pipeline.verify.verdict import Problem
from tokenloom.transforms.core.choices import Profile
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.profiles import from_profile
from tokenloom.transforms.writers import WRITERS, Format
from tokenloom.transforms.writers.shards import sha256_of

_REMEDY = "Copy it again, or run the job again."
# What `datasets` leaves beside Arrow shards when a trainer maps them.
_TRAINERS_CACHE = "cache-*.arrow"


def missing(path: str) -> Problem:
    return Problem("missing_file", path, f"The manifest lists it, and it is missing. {_REMEDY}")


def altered(path: str) -> Problem:
    return Problem("wrong_checksum", path, f"Its checksum is not the manifest's. {_REMEDY}")


def check_documents(output: Output) -> Iterator[Problem]:
    for path, checksum in output.manifest.files.items():
        try:
            if sha256_of(output.storage, output.url(path)) != checksum:
                yield altered(path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            yield missing(path)


def check_for_strays(output: Output) -> Iterator[Problem]:
    """Shards that a glob would find, and the manifest does not know."""
    listed = {shard.path for shard in output.manifest.shards}
    usual = map(WRITERS[output.manifest.format].folder, ("train", "validation"))
    for folder in sorted({*usual, *map(posixpath.dirname, listed)} - {""}):
        for file in output.storage.files_under(output.url(folder)):
            path = file.url.removeprefix(output.url(""))
            is_shard = path.endswith(tuple(f".{format}" for format in Format))
            is_cache = fnmatch.fnmatch(posixpath.basename(path), _TRAINERS_CACHE)
            if is_shard and not is_cache and path not in listed:
                detail = f"{MANIFEST} does not list it, and a glob would train on it. Remove it."
                yield Problem("extra_shard", path, detail)


# What Arrow and NumPy raise for data that is not a table of the expected shape.
_MALFORMED = (pa.ArrowException, OSError, LookupError, ValueError, TypeError, AttributeError)


class ShardChecker:
    def __init__(self, output: Output) -> None:
        self._output, self._manifest = output, output.manifest
        self._profile = Profile(output.manifest.recipe["profile"])
        self._first: tuple[str, pa.Schema] | None = None
        self.tokens = 0

    def check(self, shard: Shard) -> Iterator[Problem]:
        try:
            content = self._output.storage.read(self._output.url(shard.path))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            yield missing(shard.path)
            return
        if hashlib.sha256(content).hexdigest() != shard.sha256:
            # The rows may still tell what happened.
            yield altered(shard.path)
        try:
            stored = self._decoded(content)
        except _MALFORMED as error:
            yield Problem("unreadable", shard.path, f"It cannot be read: {_cause(error)}")
            return
        if len(stored) != shard.rows:
            detail = f"It has {len(stored):,} rows, and the manifest says {shard.rows:,}."
            yield Problem("wrong_count", shard.path, detail)
        if len(stored):
            yield from self._check_rows(stored, shard.path)

    def _decoded(self, content: bytes) -> pa.Table:
        table = WRITERS[self._manifest.format].decode(content)
        # A damaged offset would otherwise lead outside the buffer.
        table.validate(full=True)
        return table.combine_chunks()

    def _check_rows(self, stored: pa.Table, path: str) -> Iterator[Problem]:
        if self._profile is Profile.MESSAGES:
            yield from check_records(stored, self._manifest.task, path)
            return
        try:
            rows = from_profile(stored, self._profile, self._manifest.task)
        except (*_MALFORMED, TokenloomError) as error:
            detail = f"It is not in the form of the profile {self._profile}: {_cause(error)}"
            yield Problem("wrong_schema", path, detail)
            return
        if faults := list(column_faults(rows, self._manifest)):
            yield Problem("wrong_schema", path, " ".join(faults))
            return
        first_path, schema = self._first = self._first or (path, stored.schema)
        if stored.schema != schema:
            yield Problem("wrong_schema", path, f"Its columns are not those of {first_path}.")
        checker = RowChecker(rows, self._manifest, path)
        checker.check()
        self.tokens += checker.tokens
        yield from checker.problems


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]
