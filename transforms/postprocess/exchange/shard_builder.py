"""Works out the output shard of each selected row, and writes a shard from the rows sent to it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.columns import IMAGES, OptionalColumn
from tokenloom.transforms.core.ragged import Ints, offsets_of, ragged
from tokenloom.transforms.postprocess.exchange.encoding import decode_rows, encode_rows
from tokenloom.transforms.postprocess.exchange.shard_assignment import (
    Assignment,
    RowRun,
    Section,
    SectionShards,
)
from tokenloom.transforms.postprocess.exchange.tables import RECEIVER, read_table
from tokenloom.transforms.postprocess.pack import best_fit_decreasing, packed
from tokenloom.transforms.postprocess.pad import padded
from tokenloom.transforms.postprocess.selection import PORTIONS
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.postprocess.shuffle import permuted
from tokenloom.transforms.postprocess.sidecars.carry import Carried, carried_columns
from tokenloom.transforms.profiles import to_profile
from tokenloom.transforms.profiles.megatron import padded_lengths
from tokenloom.transforms.profiles.messages import TYPES, Shape, with_record_columns
from tokenloom.transforms.tokenize.hashes import RECORD_HASH
from tokenloom.transforms.units import FILE_SHIFT, write_origins
from tokenloom.transforms.writers.shards import WrittenShard, write_shard

PROVENANCE = ("source", "file", "line")
# The steps, for `PostprocessSettings.url`, under which each shard and its origins are written.
SHARDS = "shards"
ORIGINS = "origins"
# Columns that travel with a row: its position in the split, and the record that it came from.
_POSITION = "tokenloom:position"
_ORIGIN = "tokenloom:origin"

# A shard's number, its file, and the SHA-256 of its origins.
BuiltShard = tuple[int, WrittenShard, str]


@dataclass(frozen=True)
class ShardBuilder:
    settings: PostprocessSettings
    sections: dict[Section, SectionShards]
    carried: tuple[Carried, ...]
    # Those that some selected row needs.
    optional_columns: tuple[OptionalColumn, ...]
    # Under --profile messages, the fields of the records. Otherwise empty.
    record_columns: dict[str, Shape]

    @property
    def shard_count(self) -> int:
        return sum(len(it.shards) for it in self.sections.values())

    @property
    def record_schema(self) -> pa.Schema:
        """The columns of a shard under --profile messages."""
        types = {name: TYPES[shape] for name, shape in self.record_columns.items()}
        if IMAGES in self.optional_columns:
            # JSONL has them as data URLs.
            types[IMAGES.name] = pa.list_(pa.string())
        if self.settings.provenance:
            types |= zip(PROVENANCE, (pa.string(), pa.string(), pa.int64()), strict=True)
        return pa.schema(types | {it.column: pa.type_for_alias(it.type) for it in self.carried})

    def partition(self, assignment: Assignment) -> pa.Table:
        """The assignment's rows, each with its shard and its position in the split."""
        settings, unit = self.settings, assignment.unit
        metadata = settings.metadata(unit)
        portions = read_table(settings.storage, settings.url(PORTIONS, unit.number))
        sizes = settings.sizes(metadata)
        of_runs = []
        for run in assignment.runs:
            rows = np.flatnonzero(portions[run.portion.name])
            of_runs.append((np.tile(rows, run.copies), *self._destinations(run, sizes[rows])))
        rows, shards, positions = (np.concatenate(it) for it in zip(*of_runs, strict=True))
        order = np.argsort(shards, kind="stable")
        shard = settings.storage.read(unit.shard_url)
        table = encode_rows(shard, settings.format, settings.task, self.optional_columns)
        for name, column in self._extra_columns(unit, metadata):
            table = table.append_column(name, column)
        table = table.take(rows[order]).append_column(_POSITION, [positions[order]])
        return table.append_column(RECEIVER, [shards[order]])

    def write(self, shard: int, received: pa.Table) -> BuiltShard:
        """Sorts, packs and pads a shard's rows, and applies the profile."""
        settings, storage = self.settings, self.settings.storage
        received = received.take(np.argsort(received[_POSITION].to_numpy()))
        origins = pa.Table.from_struct_array(received[_ORIGIN])
        rows = decode_rows(received.drop_columns([_POSITION, _ORIGIN, RECEIVER]))
        if settings.pack_to:
            packs = self._packing(shard, rows, settings.pack_to)
            rows = packed(rows, packs, settings.task)
            numbers = np.repeat(np.arange(len(packs), dtype=np.int32), [len(it) for it in packs])
            origins = origins.take(np.concatenate(packs)).append_column("row", [numbers])
        if length := settings.padding.length:
            rows = padded(rows, length, settings.padding.id, settings.task)
        if self.record_columns:
            rows = with_record_columns(rows, self.record_columns)
        rows = to_profile(rows, settings.profile, settings.task, settings.padding)
        written = write_shard(rows, settings.format, storage, settings.url(SHARDS, shard))
        return shard, written, write_origins(origins, storage, settings.url(ORIGINS, shard))

    def _destinations(self, run: RowRun, sizes: Ints) -> tuple[Ints, Ints]:
        """Shards and positions. Shuffled shards are even in rows, and others in tokens."""
        section = self.sections[run.section]
        shards, whole = section.shards, section.extent
        copies = np.arange(run.copies)[:, None]
        positions = (run.start.rows + copies * run.stride.rows + np.arange(len(sizes))).ravel()
        if section.shuffled:
            positions = permuted(positions, whole.rows, self.settings.seed, "shuffle")
            return shards.start + positions * len(shards) // whole.rows, positions
        starts = (run.start.size + copies * run.stride.size + offsets_of(sizes)[:-1]).ravel()
        return shards.start + starts // -(-whole.size // len(shards)), positions

    def _extra_columns(
        self, unit: StoredUnit, metadata: pa.Table
    ) -> Iterator[tuple[str, pa.Array]]:
        inputs = pa.array(np.full(len(metadata), unit.input, np.int32))
        origins = metadata.select(["line", "truncated", *RECORD_HASH])
        yield _ORIGIN, origins.append_column("input", inputs).to_struct_array()
        if self.settings.provenance:
            lines = metadata["line"].to_numpy()
            numbers = lines >> FILE_SHIFT if len(unit.files) > 1 else np.zeros_like(lines)
            files = pa.array(unit.files).take(numbers)
            sources = pa.repeat(unit.source, len(lines)) if unit.source else files
            columns = sources, files, pa.array(lines - (numbers << FILE_SHIFT))
            yield from zip(PROVENANCE, columns, strict=True)
        if self.carried:
            yield from carried_columns(
                self.settings.carried(unit), metadata["record"], self.carried
            )

    def _packing(self, shard: int, rows: pa.Table, capacity: int) -> list[list[int]]:
        """The examples of each packed row."""
        lengths = padded_lengths(ragged(rows["input_ids"]).lengths, self.settings.padding.multiple)
        # Megatron's padding can pass the capacity by the one token that its shift takes off.
        packs = best_fit_decreasing(np.minimum(lengths, capacity).tolist(), capacity)
        if not any(it.shuffled and shard in it.shards for it in self.sections.values()):
            return packs
        # In the order of their first examples, rows of many short ones would come early.
        order = permuted(np.arange(len(packs)), len(packs), self.settings.seed, "pack", shard)
        return [packs[number] for number in order]
