"""An output folder while a command works in it: its lock, its files and its kept work."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping

from tokenloom.pipeline.output import lock
from tokenloom.pipeline.output.folder import LATEST, MANIFEST, STATS, NoOutput, Output
from tokenloom.pipeline.output.manifest import OutputStats
from tokenloom.pipeline.output.reuse_index import INDEX_FILE, ReuseIndex
from tokenloom.pipeline.output.transaction import Transaction
from tokenloom.pipeline.parallel import streamed
from tokenloom.pipeline.spilled import SpilledDict, spilled_set
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import File, Storage, is_local, join, redact
from tokenloom.transforms.units import UnitFile, UnitStore
from tokenloom.transforms.writers.shards import sha256_of

PRIVATE = ".tokenloom"
# In the private folder. In a bucket, each lease has a name that begins with this.
LOCK = "lock"


class OutputRoot:
    """The folder that `--output` names, whatever state its output is in."""

    def __init__(self, root: str, storage: Storage) -> None:
        self.root = root
        self.storage = storage
        # Emptied before and after every run.
        self.scratch = join(root, PRIVATE, "work")
        self.transaction = Transaction(root, self.scratch, storage)
        self.check_lock: Callable[[], None] = lambda: None
        # By path from the root, as of the last `list_files`.
        self.files: SpilledDict[File] = SpilledDict()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Takes the lock, and completes or undoes what a killed command left."""
        with lock.locked(join(self.root, PRIVATE, LOCK), self.storage) as self.check_lock:
            self.clear_scratch()
            self.list_files()
            try:
                yield
            finally:
                with contextlib.suppress(OSError, TokenloomError):
                    self.check_lock()
                    self.clear_scratch()

    def stage(self, path: str, content: bytes) -> str:
        """Writes a file for a transaction to put at `path`, and returns its URL."""
        url = join(self.scratch, "documents", path)
        self.storage.write(url, content)
        return url

    def clear_scratch(self) -> None:
        self.transaction.settle()
        self.storage.remove_tree(self.scratch)

    def path_of(self, url: str) -> str:
        return url[len(self.root.rstrip("/")) + 1 :]

    def list_files(self) -> None:
        files = self.storage.each_file_under(self.root)
        self.files = SpilledDict((self.path_of(file.url), file) for file in files)

    def look_again(self, paths: Iterable[str]) -> None:
        self.files.extend((path, self.storage.stat(join(self.root, path))) for path in paths)

    def remove(self, paths: Iterable[str]) -> None:
        self.storage.remove(self.files.pop(path).url for path in paths)

    def checksums_of(self, output: Output) -> SpilledDict[str]:
        """The SHA-256 of each file of an output, by its path from the root."""
        checksums = output.manifest.checksums.items()
        return SpilledDict((self.path_of(output.url(path)), sha256) for path, sha256 in checksums)


class Workspace(OutputRoot):
    """An output folder with its current output and the work that is kept for reuse.

    `versioned` is the layout of `refresh`: dated outputs beside one private folder.
    """

    def __init__(self, root: str, storage: Storage, versioned: bool) -> None:
        super().__init__(root, storage)
        self.versioned = versioned
        self.store = UnitStore(join(root, PRIVATE, "units"), storage)
        self._units = self.path_of(self.store.folder)
        self._index_url = join(root, PRIVATE, INDEX_FILE)
        self.previous = self._previous_if_ours()
        self.reuse_index = ReuseIndex.read(self._index_url, storage) or ReuseIndex()
        # There is an output, and its reuse index is damaged or missing.
        self.index_is_lost = False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked():
            # Another run may have finished since they were first read.
            index = ReuseIndex.read(self._index_url, self.storage)
            self.reuse_index = index or ReuseIndex()
            # Two manifests are not held at once.
            self.previous = None
            self.previous = self._open_previous()
            self.index_is_lost = bool(self.previous and not index)
            yield

    def unit_path(self, key: str, kind: UnitFile) -> str:
        return f"{self._units}/{key}.{kind}"

    def unit_file(self, path: str) -> tuple[str, str] | None:
        """The key and the kind of a file in the unit store. None for any other path."""
        folder, _, name = path.rpartition("/")
        key, _, kind = name.partition(".")
        return (key, kind) if folder == self._units else None

    def is_untouched(self, path: str) -> bool:
        """Whether a file is provably as the reuse index last saw it."""
        return self._known_checksum(path, self.files.get(path)) is not None

    def _known_checksum(self, path: str, file: File | None) -> str | None:
        checked = self.reuse_index.checked.get(path)
        if file and file.identity and checked and checked[0] == _state(file):
            return checked[1]
        return None

    def damaged(self, checksums: Iterable[tuple[str, str]]) -> SpilledDict[None]:
        """The paths whose files are missing or have another SHA-256. It reads only touched ones."""
        damaged = spilled_set()

        def touched() -> Iterator[tuple[str, File, str]]:
            for path, sha256 in checksums:
                file = self.files.get(path)
                known = self._known_checksum(path, file)
                if file and known is None:
                    yield path, file, sha256
                elif known != sha256:
                    damaged[path] = None

        def read(entry: tuple[str, File, str]) -> tuple[str, File, str, str]:
            return *entry, sha256_of(self.storage, entry[1].url)

        for path, file, sha256, found in streamed(read, touched()):
            self.reuse_index.checked[path] = (_state(file), found)
            if found != sha256:
                damaged[path] = None
        return damaged

    def previous_stats(self) -> OutputStats | None:
        """The statistics of the earlier output, unless they are missing or were edited."""
        if not (previous := self.previous):
            return None
        path = self.path_of(previous.url(STATS))
        return None if self.damaged([(path, previous.manifest.files[STATS])]) else previous.stats()

    def edited_files(self) -> list[str]:
        """Files of the earlier output that someone changed, and that publishing would replace."""
        if not self.previous or self.versioned:
            return []
        files = self.previous.manifest.files
        return sorted(path for path in self.damaged(files.items()) if path in self.files)

    def remember(self, reuse_index: ReuseIndex, checksums: Mapping[str, str]) -> None:
        """Saves the index, noting that these files, as they are now, have these checksums."""
        reuse_index.checked = SpilledDict(
            (path, (_state(file), sha256))
            for path, sha256 in checksums.items()
            if (file := self.files.get(path))
        )
        reuse_index.write(self._index_url, self.storage)

    def _open_previous(self) -> Output | None:
        try:
            return Output.open(self.root, self.storage)
        except NoOutput:
            return None

    def _previous_if_ours(self) -> Output | None:
        """The current output, if any. Raises for a folder that this run must not write to."""
        root = redact(self.root)
        previous = self._open_previous()
        if previous:
            # Its own folder says which kind it is, which saves listing a bucket.
            names = {MANIFEST if previous.folder == self.root else LATEST}
        else:
            names = self._top_level_names()
        if names and not names & {PRIVATE, MANIFEST, LATEST}:
            raise TokenloomError(
                f"{root} holds files that tokenloom did not write, such as {min(names)}. "
                "Give --output a new or empty folder."
            )
        if self.versioned and MANIFEST in names:
            raise TokenloomError(f"{root} holds a single output. Give refresh a folder of its own.")
        if not self.versioned and (LATEST in names or (previous and previous.manifest.version)):
            raise TokenloomError(
                f"{root} is kept by refresh, whose versions never change. "
                "Use tokenloom refresh, or another --output."
            )
        return previous

    def _top_level_names(self) -> set[str]:
        if not is_local(self.root):
            files = self.storage.each_file_under(self.root)
            return {self.path_of(file.url).partition("/")[0] for file in files}
        try:
            return set(os.listdir(self.root)) - {"lost+found", ".DS_Store"}
        except FileNotFoundError:
            return set()
        except NotADirectoryError:
            raise TokenloomError(f"{self.root} is a file. Give --output a folder.") from None


def _state(file: File) -> str:
    """A file's identity and size. After a power cut it can be empty and keep its times."""
    return f"{file.identity}-{file.size}"
