"""The formats of the output's shards. To add one, write its `Writer` and list it here."""

from enum import StrEnum, auto

from tokenloom.transforms.writers.arrow import ArrowWriter
from tokenloom.transforms.writers.jsonl import JsonlWriter
from tokenloom.transforms.writers.parquet import ParquetWriter
from tokenloom.transforms.writers.writer import Writer


class Format(StrEnum):
    """The values of `--format`. Each is also the suffix of its shards."""

    PARQUET = auto()
    ARROW = auto()
    JSONL = auto()

    @property
    def of_units(self) -> "Format":
        """The format of the shards that postprocessing reads, which must keep their types."""
        return Format.PARQUET if self is Format.JSONL else self


WRITERS: dict[Format, Writer] = {
    Format.PARQUET: ParquetWriter(),
    Format.ARROW: ArrowWriter(),
    Format.JSONL: JsonlWriter(),
}
