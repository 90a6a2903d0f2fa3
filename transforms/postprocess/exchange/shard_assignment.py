"""Plans the output's shards on the driver, from a few sums for each unit.

Before any shuffle, a split holds source after source: each whole pass, and then the remainder.
A row's position in its split is thus known without looking at any other unit's rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from tokenloom.transforms.core.units import TRAIN
from tokenloom.transforms.postprocess.selection import Extent, Portion, Selection
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.postprocess.split import VALIDATION


@dataclass(frozen=True)
class RowRun:
    """One portion of a unit, written `copies` times, each copy a `stride` after the last."""

    portion: Portion
    split: str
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
class SplitShards:
    extent: Extent
    # Numbered across all splits.
    shards: range
    shuffled: bool


def plan_shards(
    selected: Sequence[tuple[StoredUnit, Selection]], settings: PostprocessSettings, shard_size: int
) -> tuple[dict[str, SplitShards], list[Assignment]]:
    """`shard_size` is in tokens."""
    runs: dict[int, list[RowRun]] = {unit.number: [] for unit, _ in selected}
    ends = dict.fromkeys(settings.splits, Extent())

    def append(split: str, selections: list[Selection], portion: Portion, copies: int = 1) -> None:
        stride = sum((selection.extents[portion] for selection in selections), Extent())
        start = ends[split]
        for selection in selections:
            extent = selection.extents[portion]
            if extent.rows:
                at_once = max(1, shard_size // extent.size)
                runs[selection.unit] += [
                    RowRun(portion, split, start + stride * n, stride, min(at_once, copies - n))
                    for n in range(0, copies, at_once)
                ]
            start += extent
        ends[split] += stride * copies

    for (split, _), of_source in groupby(selected, key=lambda it: (it[0].split, it[0].source)):
        selections = [selection for _, selection in of_source]
        append(split, selections, Portion.EVERY_PASS, selections[0].passes)
        append(split, selections, Portion.REMAINDER)
    if settings.validation_fraction:
        append(VALIDATION, [selection for _, selection in selected], Portion.HELD_OUT)

    assignments: list[Assignment] = []
    for unit, selection in selected:
        for batch in _batched(runs[unit.number], selection, shard_size):
            assignments.append(Assignment(len(assignments), unit, batch))
    return dict(_number_shards(ends, settings, shard_size)), assignments


def _batched(
    runs: Sequence[RowRun], selection: Selection, shard_size: int
) -> Iterator[tuple[RowRun, ...]]:
    """A unit that is not repeated stays in one batch, so that it is read once."""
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
    extents: dict[str, Extent], settings: PostprocessSettings, shard_size: int
) -> Iterator[tuple[str, SplitShards]]:
    first = 0
    for split, extent in extents.items():
        count = min(extent.rows, -(-extent.size // shard_size))
        # A split that was given keeps its order, so that predictions line up with its file.
        is_of_train = split == TRAIN or (split == VALIDATION and settings.validation_fraction > 0)
        shuffled = settings.shuffle and is_of_train
        yield split, SplitShards(extent, range(first, first + count), shuffled)
        first += count
