"""Where in the output each unit's rows go. It takes only a few sums from each unit.

Unshuffled, a split holds source after source: each whole pass over it, and then its rest.

Deals a unit's rows out to the output's shards, and makes a shard of what it was dealt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Ints, offsets_of, ragged
from tokenloom.transforms.core.units import FILE_SHIFT
from tokenloom.transforms.postprocess.exchange.encoding import decode_rows, encode_rows
from tokenloom.transforms.postprocess.exchange.tables import TO, read_table
from tokenloom.transforms.postprocess.pack import best_fit_decreasing, packed
from tokenloom.transforms.postprocess.pad import padded
from tokenloom.transforms.postprocess.selection import PARTS, Extent, Portion, Selection
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.postprocess.shuffle import permuted
from tokenloom.transforms.postprocess.sidecars import Carried, carried_columns
from tokenloom.transforms.profiles import to_profile
from tokenloom.transforms.writers.shards import WrittenShard, write_shard


@dataclass(frozen=True)
class RowRun:
    """The rows of one part of a unit, `copies` times, each copy a `stride` after the last."""

    part: Portion
    start: Extent
    stride: Extent
    copies: int


@dataclass(frozen=True)
class Assignment:
    """What one worker deals out at a time: about a shard at most, however often rows repeat."""

    number: int
    unit: StoredUnit
    runs: tuple[RowRun, ...]


@dataclass(frozen=True)
class SplitShards:
    extent: Extent
    # Numbered across both splits.
    shards: range


@dataclass(frozen=True)
class ShardPlan:
    train: SplitShards
    validation: SplitShards

    def split_of(self, part: Portion) -> SplitShards:
        return self.validation if part is Portion.VALIDATION else self.train


def lay_out(
    chosen: Sequence[tuple[StoredUnit, Selection]], shard_size: int
) -> tuple[ShardPlan, list[Assignment]]:
    runs: dict[int, list[RowRun]] = {unit.number: [] for unit, _ in chosen}

    def place(
        choices: Sequence[Selection], part: Portion, start: Extent, copies: int = 1
    ) -> Extent:
        stride = sum((choice.extents[part] for choice in choices), Extent())
        offset = start
        for choice in choices:
            extent = choice.extents[part]
            if extent.rows:
                at_a_time = max(1, shard_size // extent.size)
                runs[choice.unit] += [
                    RowRun(part, offset + stride * done, stride, min(at_a_time, copies - done))
                    for done in range(0, copies, at_a_time)
                ]
            offset += extent
        return start + stride * copies

    train = Extent()
    for _, of_source in groupby(chosen, key=lambda pair: pair[0].source):
        choices = [choice for _, choice in of_source]
        train = place(choices, Portion.WHOLE, train, choices[0].passes)
        train = place(choices, Portion.REST, train)
    validation = place([choice for _, choice in chosen], Portion.VALIDATION, Extent())

    hands: list[Assignment] = []
    for unit, choice in chosen:
        for held in _handfuls(runs[unit.number], choice, shard_size):
            hands.append(Assignment(len(hands), unit, held))
    first = _split(train, 0, shard_size)
    return ShardPlan(first, _split(validation, first.shards.stop, shard_size)), hands


def _handfuls(
    runs: Sequence[RowRun], choice: Selection, shard_size: int
) -> Iterator[tuple[RowRun, ...]]:
    once = sum(extent.size for extent in choice.extents)
    held: list[RowRun] = []
    total = 0
    for run in runs:
        size = choice.extents[run.part].size * run.copies
        if held and total + size > max(shard_size, once):
            yield tuple(held)
            held, total = [], 0
        held.append(run)
        total += size
    if held:
        yield tuple(held)


def _split(extent: Extent, first_shard: int, shard_size: int) -> SplitShards:
    count = min(extent.rows, -(-extent.size // shard_size))
    return SplitShards(extent, range(first_shard, first_shard + count))


PROVENANCE = ("source", "file", "line")
# The step of `PostprocessSettings.url` under which the shards are written.
SHARDS = "shards"
_PLACE = "tokenloom:place"


@dataclass(frozen=True)
class ShardAssigner:
    settings: PostprocessSettings
    layout: ShardPlan
    carried: tuple[Carried, ...]

    def deal(self, hand: Assignment) -> pa.Table:
        """The rows, each with its shard and its place in the split."""
        settings, unit = self.settings, hand.unit
        metadata = settings.metadata(unit)
        parts = read_table(settings.storage, settings.url(PARTS, unit.number))
        sizes = settings.sizes(metadata)
        dealt = []
        for run in hand.runs:
            rows = np.flatnonzero(parts[run.part.name])
            dealt.append((np.tile(rows, run.copies), *self._destinations(run, sizes[rows])))
        rows, shards, places = (np.concatenate(column) for column in zip(*dealt, strict=True))
        order = np.argsort(shards, kind="stable")
        table = self._freight(unit, metadata).take(rows[order])
        return table.append_column(_PLACE, [places[order]]).append_column(TO, [shards[order]])

    def write(self, shard: int, dealt: pa.Table) -> WrittenShard:
        settings = self.settings
        order = np.argsort(dealt[_PLACE].to_numpy())
        rows = decode_rows(dealt.drop_columns([_PLACE, TO]).take(order))
        if settings.pack_to:
            rows = packed(rows, self._packing(shard, rows, settings.pack_to))
        if settings.pad_to and settings.pad_id is not None:
            rows = padded(rows, settings.pad_to, settings.pad_id)
        rows = to_profile(rows, settings.profile, settings.task)
        url = settings.url(SHARDS, shard)
        return write_shard(rows, settings.format, settings.storage, url)

    def _destinations(self, run: RowRun, sizes: Ints) -> tuple[Ints, Ints]:
        """Shuffled shards are even in rows. Others are even in size, as lengths can drift."""
        split = self.layout.split_of(run.part)
        shards, whole = split.shards, split.extent
        copies = np.arange(run.copies)[:, None]
        places = (run.start.rows + copies * run.stride.rows + np.arange(len(sizes))).ravel()
        if self.settings.shuffle:
            places = permuted(places, whole.rows, self.settings.seed, "shuffle")
            return shards.start + places * len(shards) // whole.rows, places
        starts = (run.start.size + copies * run.stride.size + offsets_of(sizes)[:-1]).ravel()
        return shards.start + starts // -(-whole.size // len(shards)), places

    def _freight(self, unit: StoredUnit, metadata: pa.Table) -> pa.Table:
        settings = self.settings
        rows = encode_rows(settings.storage.read(unit.shard_url), settings.format)
        for name, column in self._extra_columns(unit, metadata):
            rows = rows.append_column(name, column)
        return rows

    def _extra_columns(
        self, unit: StoredUnit, metadata: pa.Table
    ) -> Iterator[tuple[str, pa.Array]]:
        if self.settings.provenance:
            lines = metadata["line"].to_numpy()
            numbers = lines >> FILE_SHIFT if len(unit.files) > 1 else np.zeros_like(lines)
            files = pa.array(unit.files).take(numbers)
            sources = pa.repeat(unit.source, len(lines)) if unit.source else files
            columns = sources, files, pa.array(lines - (numbers << FILE_SHIFT))
            yield from zip(PROVENANCE, columns, strict=True)
        if kind := self.settings.sidecars.carried:
            texts = self.settings.stored(unit, kind).take(metadata["record"])
            yield from carried_columns(texts, self.carried)

    def _packing(self, shard: int, rows: pa.Table, capacity: int) -> list[list[int]]:
        lengths = ragged(rows["input_ids"]).lengths
        packs = best_fit_decreasing(lengths.tolist(), capacity)
        if not self.settings.shuffle:
            return packs
        # In the order of their first examples, rows of many short ones would come early.
        places = permuted(np.arange(len(packs)), len(packs), self.settings.seed, "pack", shard)
        return [packs[place] for place in places]
