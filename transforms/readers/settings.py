"""The limits on reading, and the settings that the workers read a run's inputs with."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.storage import Storage

MIB = 1 << 20
GIB = 1 << 30

_MAX_DECOMPRESSED_SIZE = 256 * GIB
# Real text shrinks 3 to 20 times.
_MAX_COMPRESSION_RATIO = 500


@dataclass(frozen=True)
class Limits:
    """How much of a file is read, and how much at once. Each field is the option of its name."""

    unit_size: int = 16 * MIB
    max_record_size: int = 64 * MIB
    max_decompressed_size: int | None = None
    sheet: str | None = None

    @property
    def unit_ends(self) -> range:
        """The sizes at which a unit of text may be cut. A smaller file is one unit.

        >>> Limits(unit_size=1000).unit_ends
        range(750, 1250)
        """
        slack = min(self.unit_size // 4, MIB // 2)
        return range(self.unit_size - slack, self.unit_size + slack)

    def allowance(self, file_size: int) -> int:
        """How large a file may grow. Until a user sets the limit, a small file gets far less, so
        that a decompression bomb is refused before it fills the disk.

        >>> Limits().allowance(file_size=1000) == GIB
        True
        """
        usual = min(_MAX_DECOMPRESSED_SIZE, max(GIB, file_size * _MAX_COMPRESSION_RATIO))
        return max(self.max_decompressed_size or usual, file_size)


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
    """How the workers read one source."""

    storage: Storage
    limits: Limits
    spill_folder: str
    task: Task
    # Covers the tokenizer and the source's rules. It goes into the key of each of its units.
    settings_hash: str = ""
    # Units with these keys are not parsed again.
    reusable: Container[str] = frozenset()
    # Fields that are read although no layout uses them, such as those of --carry.
    also_read: tuple[str, ...] = ()


# By the name of the source. None stands for plain inputs and `splits`.
Readings = Mapping[str | None, ReadSettings]
