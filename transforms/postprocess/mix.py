"""Mixing: how many whole passes each source gets, and which records fill the rest of its share.

The seed gives each record of a source a random rank. A source is repeated whole while that fits,
and its lowest ranks fill the remainder. A higher weight therefore only adds records.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import MixBy
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.ragged import Ints, offsets_of
from tokenloom.transforms.postprocess.shuffle import permuted

# A rank is binned by this many leading bits, so a histogram hardly grows with the source.
_RANK_BITS = 15


@dataclass(frozen=True)
class MixSource:
    """A source's part in a mix.

    Without a weight or a budget it is taken as it is, or shares a total by its own size.
    """

    weight: float | None
    budget: int | None
    # How many of its records gave rows.
    records: int
    # Instead of a weight or a budget: it is taken whole, this many times.
    repeat: int | None = None


@dataclass(frozen=True)
class Mix:
    by: MixBy
    total: int | None
    # Plain inputs are the source None.
    sources: dict[str | None, MixSource]


@dataclass(frozen=True)
class Quota:
    """What the mix takes of one source. The default takes every record once."""

    # In the units of `Mix.by`.
    target: int = 0
    passes: int = 1
    # Records in a rank bin below this are taken once more.
    cutoff: int = 0
    # How much the source holds for training, in the units of the target.
    available: int = 0


def amounts_of(metadata: pa.Table, by: MixBy) -> Ints:
    """How much each row counts in the mix."""
    if by is MixBy.ROWS:
        return np.ones(len(metadata), np.int64)
    amounts: Ints = metadata[by.value].to_numpy().astype(np.int64)
    return amounts


def rank_bins(positions: Ints, mix: Mix, source: str | None, seed: int) -> Ints:
    """The bin of each record's rank, from its position within its source."""
    return binned(permuted(positions, mix.sources[source].records, seed, "mix", source))


def binned(ranks: Ints) -> Ints:
    """Low ranks get a bin each. After that, bins double in width whenever the ranks double.

    >>> binned(np.array([5, 32767, 32768, 32769, 32770, 65536])).tolist()
    [5, 32767, 32768, 32768, 32769, 49152]
    """
    dropped = np.maximum(np.frexp(ranks)[1] - _RANK_BITS, 0).astype(np.int64)
    bins: Ints = (dropped << (_RANK_BITS - 1)) + (ranks >> dropped)
    return bins


def quotas_of(mix: Mix, histograms: Mapping[str | None, Ints]) -> dict[str | None, Quota]:
    """How much to take of each source.

    `histograms` has, for each source, the amount in each of its rank bins.
    """
    below = {name: offsets_of(histograms.get(name, np.arange(0))) for name in mix.sources}
    sizes = {name: int(below[name][-1]) for name in mix.sources}
    return {
        name: _quota(target, below[name], at_most=mix.sources[name].budget is not None)
        for name, target in _targets(mix, sizes).items()
    }


def _targets(mix: Mix, sizes: Mapping[str | None, int]) -> dict[str | None, int]:
    """Budgets and repeats come first, and the weights share what is left."""
    budgets = {name: it.budget for name, it in mix.sources.items() if it.budget is not None}
    budgets |= {name: it.repeat * sizes[name] for name, it in mix.sources.items() if it.repeat}
    weights = {
        name: Fraction(source.weight if source.weight is not None and sizes[name] else sizes[name])
        for name, source in mix.sources.items()
        if name not in budgets
    }
    if mix.total is None:
        shared = sum(sizes[name] for name in weights if weights[name])
    elif (shared := mix.total - sum(budgets.values())) < 0:
        raise UsageError(
            f"The budgets and the sources with a repeat add up to {sum(budgets.values()):,}, "
            "which is more than mix_total. Raise it, or leave it out."
        )
    whole = sum(weights.values()) or 1
    return budgets | {name: round(shared * weights[name] / whole) for name in weights}


def _quota(target: int, below: Ints, at_most: bool) -> Quota:
    """The whole passes and the remainder that come nearest to `target`.

    `below` is the amount below each rank bin.
    """
    if not (available := int(below[-1])):
        return Quota(target, passes=0)
    passes, rest = divmod(target, available)
    if not rest:
        return Quota(target, passes, 0, available)
    cutoff = int(np.searchsorted(below, rest, side="right")) - 1
    if not at_most and below[cutoff + 1] - rest < rest - below[cutoff]:
        cutoff += 1
    return Quota(target, passes, cutoff, available)
