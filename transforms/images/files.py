"""Loads the files that records name, and cuts a unit into pieces by the bytes of its images."""

import os
import posixpath
import stat
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from urllib.parse import urljoin

import msgspec

from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.media import NAMED_IMAGES, Image
from tokenloom.transforms.core.records import Record, Records
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.images.checks import (
    MOST_BYTES,
    MOST_BYTES_IN_A_RECORD,
    image_reject,
    too_large,
    too_large_together,
)
from tokenloom.transforms.images.messages import image_bytes, images_of, with_each_image
from tokenloom.transforms.storage import Storage, canonical_url, is_local, join, redact
from tokenloom.transforms.storage.urls import is_web
from tokenloom.transforms.units import Input, locate

_DOWNLOADS_AT_ONCE = 16


@dataclass(frozen=True)
class ImageFiles:
    """Where the images of one file of records may come from."""

    storage: Storage
    root: str
    fetches: bool = False
    allows_private: bool = False
    # Keeps what was fetched, so that all jobs of a run see the same bytes.
    downloads: str | None = None

    @classmethod
    def of(
        cls, shaping: Shaping, storage: Storage, folder: str, downloads: str | None = None
    ) -> "ImageFiles":
        """The image files that a source may read. `folder` is the root unless the user names
        one."""
        allowed = shaping.fetch_images, shaping.allow_private_addresses
        return cls(storage, shaping.image_root or folder, *allowed, downloads)

    def load(self, record: Record) -> Record:
        """The record with the bytes of each image, or else with the reason why it has none."""
        loaded, room = {}, MOST_BYTES_IN_A_RECORD
        for image in images_of(record):
            if image.data is None:
                try:
                    data = self._read(image.name) if room > 0 else b""
                    if (room := room - len(data)) <= 0:
                        raise too_large_together()
                    loaded[image] = Image(image.name, data)
                except Rejected as rejected:
                    loaded[image] = Image(image.name, fault=(rejected.reason, rejected.detail))
        return with_each_image(record, lambda it: loaded.get(it, it)) if loaded else record

    def _read(self, name: str) -> bytes:
        if is_web(name.lower()) or is_web(self.root):
            return self._fetch(name if is_web(name.lower()) else urljoin(f"{self.root}/", name))
        try:
            url = self._inside_root(name)
            if is_local(url):
                status = os.stat(url)
                # Reading a pipe or a device would never end.
                if not stat.S_ISREG(status.st_mode):
                    raise OSError("it is no file")
            if (status.st_size if is_local(url) else self.storage.stat(url).size) > MOST_BYTES:
                raise too_large(name)
            return self.storage.read(url)
        except (FileNotFoundError, NotADirectoryError):
            problem = f"is not in {self._shown_root}. Say where paths start with --image-root."
        except (OSError, ValueError) as error:
            # A store that fails says nothing about the record, so it ends the run.
            if not is_local(self.root) and not isinstance(error, IsADirectoryError | ValueError):
                raise
            problem = f"cannot be read: {printable(str(getattr(error, 'strerror', 0) or error))}."
        raise image_reject(Reason.IMAGE_MISSING, name, problem)

    def _inside_root(self, name: str) -> str:
        root, url = self.root, name if is_local(name) else canonical_url(name)
        if is_local(root) and is_local(url):
            root = os.path.realpath(root)
            url = os.path.realpath(os.path.join(root, url))
        elif not (is_local(url) and os.path.isabs(url)):
            scheme, _, path = (join(root, url) if is_local(url) else url).partition("://")
            url = f"{scheme}://{posixpath.normpath(path)}"
        # fsspec takes "::" for a chain of stores.
        if not url.startswith(join(root, "")) or ("::" in url and not is_local(url)):
            problem = (
                f"lies outside the image root, {self._shown_root}. "
                "Name a folder that holds it with --image-root."
            )
            raise image_reject(Reason.IMAGE_MISSING, name, problem)
        return url

    @property
    def _shown_root(self) -> str:
        return printable(redact(self.root))

    def _fetch(self, url: str) -> bytes:
        from tokenloom.transforms.images.fetching import fetch

        if not self.fetches:
            problem = "is a web address. To download such images, add --fetch-images."
            raise image_reject(Reason.IMAGE_MISSING, url, problem)
        if self.downloads is None:
            return fetch(url, self.allows_private)
        name = fingerprint(ascii(url), self.allows_private)
        outcome: bytes | tuple[Reason, str]
        try:
            kept = self.storage.read(join(self.downloads, name))
            outcome = msgspec.msgpack.decode(kept, type=bytes | tuple[Reason, str])
        except FileNotFoundError:
            try:
                outcome = fetch(url, self.allows_private)
            except Rejected as rejected:
                outcome = rejected.reason, rejected.detail
            self.storage.write(join(self.downloads, name), msgspec.msgpack.encode(outcome))
        if isinstance(outcome, bytes):
            return outcome
        raise Rejected(*outcome)


def files_of(
    input: Input, storage: Storage, spill: str | None = None
) -> Callable[[int], ImageFiles]:
    """For the record at each line of an input. `spill` is the run's folder for scratch files."""
    urls, downloads = [file.url for file in input.files], spill and join(spill, "images")

    def at(line: int) -> ImageFiles:
        url = locate(urls, line)[0]
        folder = (url.partition("?")[0] if is_web(url) else url).rpartition("/")[0]
        return ImageFiles.of(input.shaping, storage, folder or "/", downloads)

    return at


def with_loaded_images(records: Records, files: Callable[[int], ImageFiles]) -> Records:
    """The records with their images' bytes.

    For a few records. A whole unit's images may not fit in memory: see `pieces`.
    """
    if NAMED_IMAGES not in records.counters or not records.values:
        return records
    return replace(records, values=list(_loaded(records, files)))


def pieces(
    key: str, records: Records, files: Callable[[int], ImageFiles], size: int
) -> Iterator[tuple[str, range, Records]]:
    """A unit's records with their images loaded, in runs that hold about `size` bytes of them.

    Each comes with its key, which covers those bytes, and with its records' positions in the unit.
    The first has the unit's rejects and counters. `files` takes a record's line.
    """
    values: list[Record] = []
    seen: list[object] = []
    start = held = 0
    for stop, record in enumerate(_loaded(records, files), 1):
        values.append(record)
        seen += (ascii(image.fault or image) for image in images_of(record))
        held += image_bytes(record)
        if held >= size or stop == len(records.values):
            lines = records.lines[start:stop]
            piece = (
                Records(values, lines) if start else replace(records, values=values, lines=lines)
            )
            yield fingerprint(key, start, stop, seen), range(start, stop), piece
            values, seen, start, held = [], [], stop, 0


def _loaded(records: Records, files: Callable[[int], ImageFiles]) -> Iterator[Record]:
    """Each record with its images, in order. Over a network, a few are loaded ahead."""
    work = zip(records.values, map(files, records.lines), strict=True)
    first = files(records.lines[0])
    if is_local(first.root) and not first.fetches:
        yield from (source.load(record) for record, source in work)
        return
    ahead: deque[Future[Record]] = deque()
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        for record, source in work:
            ahead.append(pool.submit(source.load, record))
            if len(ahead) > _DOWNLOADS_AT_ONCE:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
