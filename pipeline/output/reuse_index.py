"""The reuse index: which units each input file had, so that an unchanged file is not read again."""

from collections.abc import Iterable

import msgspec

from tokenloom.pipeline.output.manifest import RelativePath
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.units import Input, UnitResult, decode_checked, encode_checked
from tokenloom.transforms.storage import Storage

# As released outputs spell them.
INDEX_FILE = "ledger"
_STORED_NAMES = {"settings_hash": "salt", "unit_results": "receipts"}


class ReuseIndex(msgspec.Struct, rename=_STORED_NAMES):
    """Only a shortcut: without it a run is slower, and gives the same result."""

    settings_hash: str = ""
    # The keys of each input's units, by its `signature`.
    keys: dict[str, list[str]] = {}
    unit_results: dict[str, UnitResult] = {}
    # For each file: its identity when its SHA-256 was last known, and that SHA-256.
    checked: dict[RelativePath, tuple[str, str]] = {}
    # The output's files, which stay ours even if its manifest is deleted.
    published: list[RelativePath] = []
    # What a survey found, by the fingerprint of all that it depends on.
    surveys: dict[str, int | list[str]] = {}
    # See `encode_checked`.
    crc: bytes = b""

    @classmethod
    def read(cls, url: str, storage: Storage) -> "ReuseIndex | None":
        """None if the file is missing or damaged."""
        try:
            return decode_checked(storage.read(url), cls)
        except FileNotFoundError:
            return None

    def write(self, url: str, storage: Storage) -> None:
        storage.write(url, encode_checked(self))

    def knows(self, inputs: Iterable[Input]) -> bool:
        """Whether the last run read all of these, as they are now."""
        return all(signature(input) in self.keys for input in inputs)


def signature(input: Input) -> str | None:
    """The same for two inputs only if they hold the same records. None where that is unknown."""
    if not all(file.identity for file in input.files):
        return None
    states = (part for file in input.files for part in (file.url, file.size, file.identity))
    return fingerprint(*states, input.settings)
