"""Puts many files in place as if at once.

Placing the last file, manifest.json or LATEST, commits the change. After a failure before that the
change is undone, and after a later one it is completed: by this process if it lives, and otherwise
from the journal by the next one. The journal reaches the disk first and the commit file last, so
this also holds after a power cut.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePath

import msgspec

from tokenloom.pipeline.output.folder import CARD, MANIFEST
from tokenloom.pipeline.output.manifest import RelativePath
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.transforms.storage import TEMPORARY_SUFFIX, Storage, is_local, join
from tokenloom.transforms.writers.shards import sha256_of


# On disk, the last two fields have the names that released versions gave them.
class _Journal(msgspec.Struct, rename={"commit_file": "seal", "commit_sha256": "seal_sha256"}):
    created: list[RelativePath]
    replaced: list[RelativePath]
    stale: list[RelativePath]
    commit_file: RelativePath
    commit_sha256: str


@dataclass(frozen=True)
class Transaction:
    """A change of an output's files that is completed or undone as a whole. Paths are relative to
    `root`.

    `folder`, within the private one, holds the journal and the files that get replaced.
    """

    root: str
    folder: str
    storage: Storage

    def commit(
        self, placements: Mapping[str, str], existing: Collection[str], stale: Sequence[str]
    ) -> None:
        """Puts the new files in place. `placements` gives the URL of the content for each path, the
        commit file last.

        It raises only if nothing has changed. Call `settle` afterwards to remove what is stale.
        """
        *paths, commit_file = placements
        new = [path for path in paths if path not in existing]
        # The card goes first: without one, `datasets` would load whichever shards are there.
        cards = [path for path in new if os.path.basename(path) == CARD]
        # A new version's manifest must not be seen before its shards.
        manifests = [path for path in new if os.path.basename(path) == MANIFEST]
        others = [path for path in new if path not in cards and path not in manifests]
        journal = _Journal(
            created=[*cards, *others, *manifests],
            replaced=[path for path in paths if path in existing],
            stale=list(stale),
            commit_file=commit_file,
            commit_sha256=sha256_of(self.storage, placements[commit_file]),
        )

        def place(path: str) -> None:
            self.storage.link(placements[path], join(self.root, path))

        for path in journal.replaced:
            self.storage.link(join(self.root, path), self._backup(path))
        self.storage.write(self._journal, msgspec.json.encode(journal))
        try:
            # What an earlier output holds was synced when that was published.
            private = join(os.path.dirname(self.folder), "")
            unsynced = (url for _, url in placements.items() if url.startswith(private))
            backups = map(self._backup, journal.replaced)
            self._sync(chain([self._journal], unsynced), names=[self._journal, *backups])
            for step in cards, others, manifests:
                in_parallel(place, step)
            for path in journal.replaced:
                place(path)
            self._sync(names=(join(self.root, path) for path in paths))
            place(commit_file)
            self._sync(names=[join(self.root, commit_file)])
        except BaseException:
            if not self._is_committed(journal):
                self.settle()
                raise

    def remove(self, stale: Sequence[str], commit_file: str) -> None:
        """Lists files for `settle` to remove, unless `commit_file` has changed by then."""
        sha256 = sha256_of(self.storage, join(self.root, commit_file))
        journal = _Journal([], [], list(stale), commit_file, sha256)
        self.storage.write(self._journal, msgspec.json.encode(journal))
        self._sync([self._journal], names=[self._journal])

    def settle(self) -> None:
        """Completes the journal's change if it was committed, and undoes it otherwise."""
        try:
            journal = msgspec.json.decode(self.storage.read(self._journal), type=_Journal)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            # Nothing is placed before the journal is whole on the disk.
            return
        committed = self._is_committed(journal)
        if not committed:
            for path in journal.replaced:
                self.storage.link(self._backup(path), join(self.root, path))
        self.remove_now(journal.stale if committed else journal.created[::-1])
        if is_local(self.root):
            self._remove_temporary_files([*journal.created, *journal.replaced, journal.commit_file])
            self._remove_empty_folders(journal.created)
        self.storage.remove([self._journal])

    def remove_now(self, paths: Sequence[str]) -> None:
        """Removes files without writing any, so that it works on a full disk."""
        # Manifests go first, so that a version which lacks a shard is never listed.
        manifests = {path for path in paths if os.path.basename(path) == MANIFEST}
        for step in manifests, (path for path in paths if path not in manifests):
            self.storage.remove(join(self.root, path) for path in step)
        if is_local(self.root):
            self._remove_empty_folders(paths)

    @property
    def _journal(self) -> str:
        return join(self.folder, "journal.json")

    def _backup(self, path: str) -> str:
        return join(self.folder, "replaced", path)

    def _sync(self, contents: Iterable[str] = (), *, names: Iterable[str]) -> None:
        """Flushes these files to the disk, and for `names` every folder from the root down."""
        if is_local(self.root):
            nearest = map(PurePath, {os.path.dirname(url) for url in names})
            folders = {folder for path in nearest for folder in (path, *path.parents)}
            inside = [str(folder) for folder in folders if folder.is_relative_to(self.root)]
            in_parallel(self.storage.sync, chain(contents, inside))

    def _is_committed(self, journal: _Journal) -> bool:
        try:
            return (
                sha256_of(self.storage, join(self.root, journal.commit_file))
                == journal.commit_sha256
            )
        except FileNotFoundError:
            return False

    def _remove_temporary_files(self, placed: list[str]) -> None:
        """Those that a killed process left while it placed these paths."""
        ours = set(placed)
        for folder in {os.path.dirname(path) for path in placed}:
            with contextlib.suppress(FileNotFoundError):
                for name in os.listdir(join(self.root, folder)):
                    meant = os.path.join(folder, name[1:].rsplit(".", 2)[0])
                    if name.endswith(TEMPORARY_SUFFIX) and meant in ours:
                        os.remove(join(self.root, folder, name))

    def _remove_empty_folders(self, paths: Iterable[str]) -> None:
        for folder in {os.path.dirname(path) for path in paths} - {""}:
            # It stops at the root, which still holds the lock.
            with contextlib.suppress(OSError):
                os.removedirs(join(self.root, folder))
