"""The reuse index: which units each input file had, so that an unchanged file is not read again."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

import msgspec

from tokenloom.pipeline.output.manifest import RelativePath
from tokenloom.pipeline.spilled import SpilledDict, batched
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.storage.retries import StorageError
from tokenloom.transforms.units import (
    Input,
    UnitResult,
    decode_checked,
    encode_checked,
    files_state,
)

# As released outputs spell it.
INDEX_FILE = "ledger"
# The file begins so, and holds parts, each after its size, and then a size of 0. Up to release 0.2
# it was one bare part.
_MAGIC = b"tokenloom index 2\n"
_SIZE_BYTES = 4
_LARGEST_PART = 1 << 28
_PART_LENGTH = 1000


class _Part(msgspec.Struct, rename={"unit_results": "receipts"}):
    """Some of the entries of a `ReuseIndex`, as they are stored."""

    keys: dict[str, list[str]] = {}
    unit_results: dict[str, UnitResult] = {}
    checked: dict[RelativePath, tuple[str, str]] = {}
    published: list[RelativePath] = []
    surveys: dict[str, int | list[str]] = {}
    # See `encode_checked`.
    crc: bytes = b""


@dataclass
class ReuseIndex:
    """What the last run read and made. Without it a run is slower, and gives the same result."""

    # The keys of each input's units, by its `signature`.
    keys: SpilledDict[list[str]] = field(default_factory=SpilledDict)
    unit_results: SpilledDict[UnitResult] = field(default_factory=SpilledDict)
    # For each file: its identity when its SHA-256 was last known, and that SHA-256.
    checked: SpilledDict[tuple[str, str]] = field(default_factory=SpilledDict)
    # The output's files, which stay ours even if its manifest is deleted.
    published: SpilledDict[None] = field(default_factory=SpilledDict)
    # What a survey found, by the fingerprint of all that it depends on.
    surveys: dict[str, int | list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, url: str, storage: Storage) -> "ReuseIndex | None":
        """Loads the index.

        None if the file is missing or damaged, or if another run replaces it meanwhile.
        """
        index = cls()
        try:
            with storage.open(url) as file:
                for data in _stored_parts(file):
                    if not (part := decode_checked(data, _Part)):
                        return None
                    index.keys.extend(part.keys.items())
                    index.unit_results.extend(part.unit_results.items())
                    index.checked.extend(part.checked.items())
                    index.published.extend(dict.fromkeys(part.published).items())
                    index.surveys |= part.surveys
        except (FileNotFoundError, TokenloomError) as error:
            if isinstance(error, StorageError):
                raise
            return None
        return index

    def write(self, url: str, storage: Storage) -> None:
        with storage.create(url) as file:
            file.write(_MAGIC)
            for data in map(encode_checked, self._parts()):
                file.write(len(data).to_bytes(_SIZE_BYTES) + data)
            file.write(bytes(_SIZE_BYTES))

    def _parts(self) -> Iterator[_Part]:
        yield _Part(surveys=self.surveys)
        yield from (_Part(published=paths) for paths in batched(self.published, _PART_LENGTH))
        for name in "keys", "unit_results", "checked":
            for entries in batched(getattr(self, name).items(), _PART_LENGTH):
                yield _Part(**{name: dict(entries)})  # type: ignore[arg-type]

    def knows(self, inputs: Iterable[Input]) -> bool:
        """Whether the last run read all of these, as they are now."""
        states = {signature.partition("-")[0] for signature in self.keys}
        return all(files_state(input) in states for input in inputs)


def _stored_parts(file: IO[bytes]) -> Iterator[bytes]:
    """Where the file is cut off or its sizes are damaged, the last one does not decode."""
    if (start := file.read(len(_MAGIC))) != _MAGIC:
        yield start + file.read()
        return
    while (size := file.read(_SIZE_BYTES)) != bytes(_SIZE_BYTES):
        yield file.read(min(int.from_bytes(size), _LARGEST_PART))
    if file.read(1):
        yield b""
