"""The shards of one split of one version, read in the default columns whatever their profile."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tokenloom.pipeline.output.folder import Output, removed_version
from tokenloom.pipeline.output.lock import file_lock
from tokenloom.pipeline.output.manifest import Shard
from tokenloom.torch._cache import cached_paths
from tokenloom.transforms.core.choices import Profile
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.profiles import from_profile
from tokenloom.transforms.storage import Storage, is_local, redact
from tokenloom.transforms.writers import WRITERS, Format

Folder = str | os.PathLike[str]
StorageOptions = dict[str, dict[str, Any]]

_SHARDS_AT_ONCE = 4


@dataclass(frozen=True)
class OutputSplit:
    output: Output
    shards: tuple[Shard, ...]

    @classmethod
    def open(cls, folder: Folder, name: str, options: StorageOptions | None) -> "OutputSplit":
        output = Output.open(folder, Storage(options or {}))
        shards = tuple(shard for shard in output.manifest.shards if shard.split == name)
        if not shards:
            names = ", ".join(sorted({shard.split for shard in output.manifest.shards}))
            raise UsageError(
                f'{redact(output.folder)} has no split "{name}", only {names}. '
                "--split or --validation-fraction makes another."
            )
        return cls(output, shards)

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def read(self, shard: Shard) -> pa.Table:
        if self._maps_in_place:
            return self.map(shard, self.output.url(shard.path))
        try:
            data = self.output.storage.read(self.output.url(shard.path))
        except FileNotFoundError:
            raise self._gone(shard) from None
        if hashlib.sha256(data).hexdigest() != shard.sha256:
            raise self._damaged(shard)
        rows = WRITERS[self.output.manifest.format].decode(data)
        return from_profile(rows, self._profile, self.output.manifest.task)

    def local_files(self, cache: Folder | None) -> list[str]:
        """Arrow files to map: the shards themselves, or copies decoded once for all runs."""
        if self._maps_in_place:
            return [self.output.url(shard.path) for shard in self.shards]
        paths = cached_paths(self.shards, cache)
        with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
            list(pool.map(self._decode, self.shards, paths))
        return paths

    def map(self, shard: Shard, path: str) -> pa.Table:
        rows = _mapped(path, shard)
        if rows is None:
            raise self._damaged(shard) if os.path.exists(path) else self._gone(shard)
        return rows

    @property
    def _profile(self) -> Profile:
        return Profile(self.output.manifest.recipe.get("profile", Profile.DEFAULT))

    @property
    def _maps_in_place(self) -> bool:
        return (
            is_local(self.output.folder)
            and self.output.manifest.format is Format.ARROW
            and self._profile is Profile.DEFAULT
        )

    def _decode(self, shard: Shard, path: str) -> None:
        if _mapped(path, shard) is None:
            # The ranks on one machine all arrive here at once.
            with file_lock(f"{path}.lock"):
                if _mapped(path, shard) is None:
                    _write(self.read(shard), path)

    def _gone(self, shard: Shard) -> TokenloomError:
        return removed_version(self.output.folder, self.output.storage) or TokenloomError(
            f"{redact(self.output.url(shard.path))} is gone. If a later run replaced it, open the "
            "output again. `tokenloom refresh` writes new versions beside the one in use."
        )

    def _damaged(self, shard: Shard) -> TokenloomError:
        return TokenloomError(
            f"{redact(self.output.url(shard.path))} is not the file that the manifest describes. "
            "Copy the output again, or run the job into a new folder."
        )


def _mapped(path: str, shard: Shard) -> pa.Table | None:
    """A shard's rows, memory-mapped.

    None if the file is missing or cut off. The map outlives the descriptor and the name.
    """
    if not os.path.exists(path):
        return None
    with pa.memory_map(path) as file:
        try:
            rows = pa.ipc.open_stream(file).read_all()
        except (pa.ArrowInvalid, OSError):
            return None
    return rows if len(rows) == shard.rows else None


def _write(rows: pa.Table, path: str) -> None:
    with Storage().create(path) as file, pa.ipc.new_stream(file, rows.schema) as writer:
        writer.write_table(rows)
