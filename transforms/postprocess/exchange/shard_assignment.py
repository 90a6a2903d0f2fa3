"""Plans the output's shards on the driver, from a few sums for each unit.

Before any shuffle, a split holds source after source: each whole pass, and then the remainder.
A row's position in its split is thus known without looking at any other unit's rows.

A unit that stays as it is keeps its own shard, and divides its split into sections of new shards.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import msgspec

from tokenloom.transforms.core.statistics import Counts
from tokenloom.transforms.postprocess.selection import Extent, Portion, Selection
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.postprocess.split import VALIDATION


class Section(NamedTuple):
    """The rows of a split that follow so many of its unchanged units."""

    split: str
    unchanged_before: int


@dataclass(frozen=True)
class RowRun:
    """One portion of a unit, written `copies` times, each copy a `stride` after the last."""

    portion: Portion
    section: Section
    # Within the section.
    start: Extent
    stride: Extent
    copies: int


@dataclass(frozen=True)
class Assignment:
    """The rows that a worker sends at once: about a shard at most, however often they repeat."""

    number: int
    unit: StoredUnit
    runs: tuple[RowRun, ...]


@dataclass(frozen=True)
class SectionShards:
    extent: Extent
    # Numbered across all splits.
    shards: range
    shuffled: bool


@dataclass(frozen=True)
class ShardPlan:
    # In the order of the output.
    sections: dict[Section, SectionShards]
    # They are made as they are read, once.
    assignments: Iterator[Assignment]
    # The number of the unchanged unit that comes right after a section.
    followed_by: dict[Section, int]


def plan_shards(
    selected: Sequence[tuple[StoredUnit, Selection]],
    unchanged: Collection[int],
    settings: PostprocessSettings,
    shard_size: int,
) -> ShardPlan:
    """Which rows go into which shard.

    `shard_size` is in tokens. The `unchanged` units have each of their rows once.
    """
    runs: dict[int, list[RowRun]] = {unit.number: [] for unit, _ in selected}
    # For each split, the extent of each section so far.
    ends = {split: [Extent()] for split in settings.splits}
    followed_by = {}

    def append(split: str, selections: list[Selection], portion: Portion, copies: int = 1) -> None:
        stride = sum((selection.extents[portion] for selection in selections), Extent())
        extents = ends[split]
        for selection in selections:
            extent, section = selection.extents[portion], Section(split, len(extents) - 1)
            if extent.rows and selection.unit in unchanged:
                followed_by[section] = selection.unit
                extents.append(Extent())
            elif extent.rows:
                at_once, start = max(1, shard_size // extent.size), extents[-1]
                runs[selection.unit] += [
                    RowRun(portion, section, start + stride * n, stride, min(at_once, copies - n))
                    for n in range(0, copies, at_once)
                ]
                extents[-1] += extent
        extents[-1] += stride * (copies - 1)

    for (split, _), of_source in groupby(selected, key=lambda it: (it[0].split, it[0].source)):
        selections = _without_counts(of_source)
        append(split, selections, Portion.EVERY_PASS, selections[0].passes)
        append(split, selections, Portion.REMAINDER)
    if settings.validation_fraction:
        append(VALIDATION, _without_counts(selected), Portion.HELD_OUT)

    batches = (
        (unit, batch)
        for unit, selection in selected
        for batch in _batched(runs.pop(unit.number), selection, shard_size)
    )
    assignments = (Assignment(number, *it) for number, it in enumerate(batches))
    return ShardPlan(dict(_number_shards(ends, settings, shard_size)), assignments, followed_by)


def _without_counts(selected: Iterable[tuple[StoredUnit, Selection]]) -> list[Selection]:
    """The selections, less what takes most of their memory."""
    nothing = Counts()
    return [msgspec.structs.replace(selection, counts=nothing) for _, selection in selected]


def _batched(
    runs: Sequence[RowRun], selection: Selection, shard_size: int
) -> Iterator[tuple[RowRun, ...]]:
    """Groups runs of rows into batches of about a shard.

    A unit that is not repeated stays in one batch, so that it is read once.
    """
    most = max(shard_size, sum(extent.size for extent in selection.extents))
    batch: list[RowRun] = []
    total = 0
    for run in runs:
        size = selection.extents[run.portion].size * run.copies
        if batch and total + size > most:
            yield tuple(batch)
            batch, total = [], 0
        batch.append(run)
        total += size
    if batch:
        yield tuple(batch)


def _number_shards(
    extents: dict[str, list[Extent]], settings: PostprocessSettings, shard_size: int
) -> Iterator[tuple[Section, SectionShards]]:
    first = 0
    for split, of_sections in extents.items():
        for number, extent in enumerate(of_sections):
            count = min(extent.rows, -(-extent.size // shard_size))
            shards = SectionShards(extent, range(first, first + count), settings.shuffles(split))
            yield Section(split, number), shards
            first += count
