"""What the postprocess stage gives its workers: the tokenized units, and the options."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import MixBy, Profile, Task
from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.postprocess.exchange.tables import Exchange, read_table
from tokenloom.transforms.postprocess.mix import Mix
from tokenloom.transforms.postprocess.split import VALIDATION
from tokenloom.transforms.profiles.profile import Padding
from tokenloom.transforms.storage import Storage, join
from tokenloom.transforms.units import TRAIN, UnitFile, UnitStore
from tokenloom.transforms.writers import Format

_RECORD_BITS = 32


@dataclass(frozen=True)
class StoredUnit:
    """A tokenized unit that has rows. Units with equal bytes share a key, but never a number."""

    # From 0, in input order.
    number: int
    key: str
    shard_url: str
    # Its `Input.position`.
    input: int
    # Its name under the recipe's `sources`.
    source: str | None
    split: str
    # Several where it is a group of small files. `locate` gives the file of a line.
    files: tuple[str, ...]
    line_offset: int
    # How many records with rows it has, and how many its source has before it.
    records: int
    records_before: int

    def ids_of(self, records: Ints) -> Ints:
        """Ids for its records that sort in input order across all units."""
        return (self.number << _RECORD_BITS) | records.astype(np.int64)


def unit_and_record(ids: Ints) -> tuple[Ints, Ints]:
    """The inverse of `StoredUnit.ids_of`."""
    return ids >> _RECORD_BITS, ids & ((1 << _RECORD_BITS) - 1)


@dataclass(frozen=True)
class Sidecars:
    """The suffix of each sidecar in the unit store, or None for one that is not needed."""

    overlaps: str | None = None
    signatures: str | None = None
    carried: str | None = None


@dataclass(frozen=True, kw_only=True)
class PostprocessSettings:
    store: UnitStore
    # For the files that pass between the steps. It is emptied after the run.
    folder: str
    sidecars: Sidecars
    task: Task
    format: Format
    profile: Profile
    seed: int
    # The sources that exact and near deduplication compare. Plain inputs are the source None.
    dedup_sources: frozenset[str | None]
    near_dedup_sources: frozenset[str | None]
    near_dedup: float | None
    # The names of the output's splits, in order.
    splits: tuple[str, ...]
    validation_fraction: float
    mix_by: MixBy
    mix: Mix | None
    limit: int | None
    # Of the sources that have a limit of their own.
    source_limits: dict[str | None, int]
    shuffle: bool
    provenance: bool
    # The fields that each source carries.
    carry: dict[str | None, tuple[str, ...]]
    # The max length, with --pack.
    pack_to: int | None
    padding: Padding

    @property
    def storage(self) -> Storage:
        return self.store.storage

    def shuffles(self, split: str) -> bool:
        """A split that was given keeps its order, so that predictions line up with its file."""
        is_of_train = split == TRAIN or (split == VALIDATION and self.validation_fraction > 0)
        return self.shuffle and is_of_train

    @property
    def changes_rows(self) -> bool:
        """Whether a selected row is written otherwise than it stands in its unit's shard."""
        has_more_columns = self.provenance or self.sidecars.carried
        is_reshaped = self.pack_to or self.padding.length or self.profile is not Profile.DEFAULT
        return bool(has_more_columns or is_reshaped)

    def url(self, step: str, number: int) -> str:
        """The file in which a step leaves its result for one unit or shard."""
        return join(self.folder, step, str(number))

    def exchange(self, step: str) -> Exchange:
        return Exchange(join(self.folder, step), self.storage)

    def stored(self, unit: StoredUnit, suffix: str) -> pa.Table:
        return read_table(self.storage, self.store.url(unit.key, suffix))

    def carried(self, unit: StoredUnit) -> pa.Table:
        """A unit's carried fields as text. One that only other sources carry is left out."""
        assert self.sidecars.carried
        fields = list(dict.fromkeys(self.carry[unit.source]))
        return self.stored(unit, self.sidecars.carried).select(fields)

    def metadata(self, unit: StoredUnit) -> pa.Table:
        """A unit's row metadata, with lines counted from the start of the file."""
        metadata = self.stored(unit, UnitFile.ROW_METADATA)
        changed = {"line": metadata["line"].to_numpy() + unit.line_offset}
        if self.pack_to:
            # Packing masks each example's first token, which matters where all were trained.
            trained = metadata["trained_tokens"].to_numpy()
            changed["trained_tokens"] = trained - (trained == metadata["tokens"].to_numpy())
            other = metadata["other_tokens"].to_numpy()
            changed["other_tokens"] = np.minimum(other, changed["trained_tokens"])
        for name, column in changed.items():
            metadata = metadata.set_column(
                metadata.schema.get_field_index(name), name, pa.array(column)
            )
        return metadata

    def sizes(self, metadata: pa.Table) -> Ints:
        """About how many tokens each row takes in a shard, padding included. Four bytes of an
        image count as one."""
        least = self.padding.length if self.padding.length and not self.pack_to else 1
        sizes: Ints = np.maximum(metadata["tokens"].to_numpy(), least).astype(np.int64)
        sizes += metadata["image_bytes"].to_numpy() // 4
        return sizes
