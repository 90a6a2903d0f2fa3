"""How much is read at once, and how much is too much.

How a run reads its inputs, as plain values that travel to the workers.
"""

from dataclasses import dataclass

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.storage import Storage

MIB = 1 << 20
GIB = 1 << 30

MAX_NESTING = 100
DEFAULT_MAX_DECOMPRESSED_SIZE = 256 * GIB
# Real text shrinks 3 to 20 times.
MAX_COMPRESSION_RATIO = 500


@dataclass(frozen=True)
class Limits:
    """All in bytes."""

    unit_size: int = 16 * MIB
    max_record_size: int = 64 * MIB
    max_decompressed_size: int = DEFAULT_MAX_DECOMPRESSED_SIZE

    def allowance(self, file_size: int) -> int:
        """How large a file may grow. Until a user sets the limit, a small file gets far less, so
        that a decompression bomb is refused before it fills the disk.

        >>> Limits().allowance(file_size=1000) == GIB
        True
        """
        allowed = self.max_decompressed_size
        if allowed == DEFAULT_MAX_DECOMPRESSED_SIZE:
            allowed = min(allowed, max(GIB, file_size * MAX_COMPRESSION_RATIO))
        return max(allowed, file_size)


def spell_size(size: int) -> str:
    """
    >>> spell_size(64 * MIB), spell_size(1500)
    ('64 MiB', '1,500 bytes')
    """
    for unit, name in ((GIB, "GiB"), (MIB, "MiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size:,} bytes"


@dataclass(frozen=True)
class ReadSettings:
    storage: Storage
    limits: Limits
    spill_folder: str
    task: Task
    # Goes into every unit's key, beside its own bytes and columns.
    settings_hash: str = ""
    # Units with these keys are not parsed again.
    reusable: frozenset[str] = frozenset()
