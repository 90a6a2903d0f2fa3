"""What the second stage is asked to do and what it starts from, as values for the workers.

Which of a unit's records are left out, and what each one matched.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import MixBy, Profile, Task
from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.units import UnitFile, UnitStore
from tokenloom.transforms.postprocess.exchange.tables import Exchange, read_table
from tokenloom.transforms.storage import Storage, join
from tokenloom.transforms.writers import Format

_RECORD_BITS = 32


@dataclass(frozen=True)
class StoredUnit:
    """A unit that gave rows. Units with equal bytes share a key, but never a number."""

    # From 0, in input order.
    number: int
    key: str
    shard_url: str
    # Its name under the recipe's `sources`.
    source: str | None
    # Several where it is a group of small files. `locate` gives the file of a line.
    files: tuple[str, ...]
    line_offset: int
    # How many records of its source gave rows before it, and how many of its own did.
    records_before: int
    records: int

    def ids_of(self, records: Ints) -> Ints:
        """Numbers for its records that sort in input order across all units."""
        return (self.number << _RECORD_BITS) | records.astype(np.int64)


def unit_and_record(ids: Ints) -> tuple[Ints, Ints]:
    return ids >> _RECORD_BITS, ids & ((1 << _RECORD_BITS) - 1)


@dataclass(frozen=True)
class Sidecars:
    """The kinds of file in the unit store that were made from a unit's text, where wanted."""

    overlaps: str | None = None
    signatures: str | None = None
    carried: str | None = None


@dataclass(frozen=True, kw_only=True)
class PostprocessSettings:
    store: UnitStore
    # Emptied after the run.
    folder: str
    sidecars: Sidecars
    task: Task
    format: Format
    profile: Profile
    seed: int
    dedup: bool
    near_dedup: float | None
    validation_fraction: float
    mix_by: MixBy
    shuffle: bool
    provenance: bool
    # The max length where that step is wanted.
    pack_to: int | None
    pad_to: int | None
    pad_id: int | None

    @property
    def storage(self) -> Storage:
        return self.store.storage

    def url(self, step: str, number: int) -> str:
        return join(self.folder, step, str(number))

    def post(self, step: str) -> Exchange:
        return Exchange(join(self.folder, step), self.storage)

    def stored(self, unit: StoredUnit, kind: str) -> pa.Table:
        return read_table(self.storage, self.store.url(unit.key, kind))

    def metadata(self, unit: StoredUnit) -> pa.Table:
        """With the lines of the file, and the trained tokens that packing will leave."""
        metadata = self.stored(unit, UnitFile.ROW_METADATA)
        changed = {"line": metadata["line"].to_numpy() + unit.line_offset}
        if self.pack_to:
            trained = metadata["trained_tokens"].to_numpy()
            changed["trained_tokens"] = trained - (trained == metadata["tokens"].to_numpy())
        for name, column in changed.items():
            metadata = metadata.set_column(
                metadata.schema.get_field_index(name), name, pa.array(column)
            )
        return metadata

    def sizes(self, metadata: pa.Table) -> Ints:
        """About how many slots each row takes in a shard."""
        least = self.pad_to if self.pad_to and not self.pack_to else 1
        sizes: Ints = np.maximum(metadata["tokens"].to_numpy(), least).astype(np.int64)
        return sizes


# Where several hold for one record, it is rejected for the first.
REASONS = (Reason.CONTAMINATED, Reason.DUPLICATE, Reason.NEAR_DUPLICATE, Reason.SAMPLED_OUT)


def verdicts_on(
    records: Ints, reason: Reason, match: Any = 0, match_line: Any = 0, measure: Any = 0
) -> pa.Table:
    """`match` is the number of a unit, or of an evaluation file. `measure` is how much matched."""
    columns = {
        "record": records,
        "reason": REASONS.index(reason),
        "match": match,
        "match_line": match_line,
        "measure": measure,
    }
    return pa.table({name: np.full(len(records), columns[name], np.int64) for name in columns})


def one_for_each_record(tables: Iterable[pa.Table]) -> pa.Table:
    """In the order of the records."""
    verdicts = pa.concat_tables([verdicts_on(np.arange(0), REASONS[0]), *tables])
    verdicts = verdicts.sort_by([("record", "ascending"), ("reason", "ascending")])
    return verdicts.take(np.unique(verdicts["record"].to_numpy(), return_index=True)[1])
