"""Puts many files in place as if at once.

The last file, called the seal, is the commit point: manifest.json or LATEST. Until it is in place
the change is undone, and after that it is completed: by this process if it lives, and otherwise
from the journal by the next one. The journal reaches the disk first and the seal last, so this
also holds after a power cut.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import msgspec

from tokenloom.pipeline.output.folder import CARD, MANIFEST
from tokenloom.pipeline.output.manifest import RelativePath
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.transforms.storage import TEMPORARY_SUFFIX, Storage, is_local, join
from tokenloom.transforms.writers.shards import sha256_of


class _Journal(msgspec.Struct):
    created: list[RelativePath]
    replaced: list[RelativePath]
    stale: list[RelativePath]
    seal: RelativePath
    seal_sha256: str


@dataclass(frozen=True)
class Transaction:
    """Paths are relative to `root`.

    `folder`, within the private one, holds the journal and the files that get replaced.
    """

    root: str
    folder: str
    storage: Storage

    def commit(
        self, placements: dict[str, str], existing: Collection[str], stale: Sequence[str]
    ) -> None:
        """`placements` gives the URL of the content for each path, and ends with the seal.

        It raises only if nothing has changed. Call `settle` afterwards to remove what is stale.
        """
        *paths, seal = placements
        new = [path for path in paths if path not in existing]
        # Without a card, `datasets` would take whichever shards are there for the whole.
        cards = [path for path in new if os.path.basename(path) == CARD]
        # A new version's manifest must not be seen before its shards.
        manifests = [path for path in new if os.path.basename(path) == MANIFEST]
        others = [path for path in new if path not in cards and path not in manifests]
        journal = _Journal(
            created=[*cards, *others, *manifests],
            replaced=[path for path in paths if path in existing],
            stale=list(stale),
            seal=seal,
            seal_sha256=sha256_of(self.storage, placements[seal]),
        )

        def place(path: str) -> None:
            self.storage.link(placements[path], join(self.root, path))

        for path in journal.replaced:
            self.storage.link(join(self.root, path), self._backup(path))
        self.storage.write(self._journal, msgspec.json.encode(journal))
        try:
            # What an earlier output holds was synced when that was published.
            private = join(os.path.dirname(self.folder), "")
            unsynced = [url for url in placements.values() if url.startswith(private)]
            backups = map(self._backup, journal.replaced)
            self._sync([self._journal, *unsynced], names=[self._journal, *backups])
            for step in cards, others, manifests:
                in_parallel(place, step)
            for path in journal.replaced:
                place(path)
            self._sync(names=(join(self.root, path) for path in paths))
            place(seal)
            self._sync(names=[join(self.root, seal)])
        except BaseException:
            if not self._is_sealed(journal):
                self.settle()
                raise

    def remove(self, stale: Sequence[str], seal: str) -> None:
        """Notes files for `settle` to remove, provided that `seal` is then as it is now."""
        sha256 = sha256_of(self.storage, join(self.root, seal))
        journal = _Journal([], [], list(stale), seal, sha256)
        self.storage.write(self._journal, msgspec.json.encode(journal))
        self._sync([self._journal], names=[self._journal])

    def settle(self) -> None:
        """Completes the journal's change if its seal is in place, and undoes it otherwise."""
        try:
            journal = msgspec.json.decode(self.storage.read(self._journal), type=_Journal)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            # Nothing is placed before the journal is whole on the disk.
            return
        sealed = self._is_sealed(journal)
        if not sealed:
            for path in journal.replaced:
                self.storage.link(self._backup(path), join(self.root, path))
        removed = journal.stale if sealed else journal.created[::-1]
        # A version stops being one before it loses a shard.
        manifests = {path for path in removed if os.path.basename(path) == MANIFEST}
        for step in manifests, [path for path in removed if path not in manifests]:
            self.storage.remove(join(self.root, path) for path in step)
        if is_local(self.root):
            self._tidy([*journal.created, *journal.replaced, journal.seal], removed)
        self.storage.remove([self._journal])

    @property
    def _journal(self) -> str:
        return join(self.folder, "journal.json")

    def _backup(self, path: str) -> str:
        return join(self.folder, "replaced", path)

    def _sync(self, contents: Sequence[str] = (), *, names: Iterable[str]) -> None:
        """A name lasts once every folder from the root down to it is synced."""
        if is_local(self.root):
            folders = {folder for url in names for folder in PurePath(url).parents}
            inside = [str(folder) for folder in folders if folder.is_relative_to(self.root)]
            in_parallel(self.storage.sync, [*contents, *inside])

    def _is_sealed(self, journal: _Journal) -> bool:
        try:
            return sha256_of(self.storage, join(self.root, journal.seal)) == journal.seal_sha256
        except FileNotFoundError:
            return False

    def _tidy(self, placed: list[str], removed: list[str]) -> None:
        """Removes the temporary names of a killed process, and folders that became empty."""
        ours = set(placed)
        for folder in {os.path.dirname(path) for path in placed}:
            with contextlib.suppress(FileNotFoundError):
                for name in os.listdir(join(self.root, folder)):
                    meant = os.path.join(folder, name[1:].rsplit(".", 2)[0])
                    if name.endswith(TEMPORARY_SUFFIX) and meant in ours:
                        os.remove(join(self.root, folder, name))
        for folder in {os.path.dirname(path) for path in removed} - {""}:
            # It stops at the root, which still holds the journal.
            with contextlib.suppress(OSError):
                os.removedirs(join(self.root, folder))
