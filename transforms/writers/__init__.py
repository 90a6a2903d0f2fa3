"""The formats of the output's shards. To add one, write its `Writer` and list it here."""

from enum import StrEnum, auto

from tokenloom.transforms.writers.arrow import ArrowWriter
from tokenloom.transforms.writers.parquet import ParquetWriter
from tokenloom.transforms.writers.writer import Writer


class Format(StrEnum):
    """The values of `--format`. Each is also the suffix of its shards."""

    PARQUET = auto()
    ARROW = auto()


WRITERS: dict[Format, Writer] = {Format.PARQUET: ParquetWriter(), Format.ARROW: ArrowWriter()}
