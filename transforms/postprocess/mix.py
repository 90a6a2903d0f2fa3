"""How often each source is gone through, and which of its records fill the rest of its share.

The seed deals each record of a source a different *draw*. A source is repeated whole while that
fits, and then gives its lowest draws. A higher weight therefore only adds records.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import MixBy
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.ragged import Ints, offsets_of
from tokenloom.transforms.postprocess.exchange.tables import run_starts
from tokenloom.transforms.postprocess.settings import StoredUnit
from tokenloom.transforms.postprocess.shuffle import permuted

# Draws are kept to this many leading bits, so a table of them hardly grows with the source.
_DRAW_BITS = 15


@dataclass(frozen=True)
class Ask:
    """With neither, the source is taken as it is, or shares a total by its own size."""

    weight: float | None
    budget: int | None
    # How many of its records gave rows.
    records: int


@dataclass(frozen=True)
class Mix:
    by: MixBy
    total: int | None
    sources: dict[str | None, Ask]


@dataclass(frozen=True)
class Quota:
    asked: int = 0
    passes: int = 1
    # Records with a draw below this are taken once more.
    cutoff: int = 0


def amounts_of(metadata: pa.Table, by: MixBy) -> Ints:
    if by is MixBy.ROWS:
        return np.ones(len(metadata), np.int64)
    amounts: Ints = metadata[by.value].to_numpy().astype(np.int64)
    return amounts


def draws_of(unit: StoredUnit, metadata: pa.Table, mix: Mix, seed: int) -> Ints:
    """For each row, its record's draw."""
    places = unit.records_before + np.arange(unit.records)
    ranks = permuted(places, mix.sources[unit.source].records, seed, "mix", unit.source)
    return coarse(ranks).take(np.cumsum(run_starts(metadata["record"].to_numpy())) - 1)


def coarse(ranks: Ints) -> Ints:
    """Counts on without gaps, in steps that double whenever the ranks do.

    >>> coarse(np.array([5, 32767, 32768, 32769, 32770, 65536])).tolist()
    [5, 32767, 32768, 32768, 32769, 49152]
    """
    dropped = np.maximum(np.frexp(ranks)[1] - _DRAW_BITS, 0).astype(np.int64)
    draws: Ints = (dropped << (_DRAW_BITS - 1)) + (ranks >> dropped)
    return draws


def quotas_of(mix: Mix, holdings: Mapping[str | None, Ints]) -> dict[str | None, Quota]:
    """`holdings` has, for each source, the amount that it holds at each draw."""
    below = {name: offsets_of(holdings.get(name, np.arange(0))) for name in mix.sources}
    held = {name: int(below[name][-1]) for name in mix.sources}
    for name, ask in mix.sources.items():
        if (ask.weight or ask.budget) and not held[name]:
            raise TokenloomError(
                f"The source {name} has no {mix.by} left for training, so it cannot fill its "
                "share. Check its input, or give it a weight or budget of 0."
            )
    return {
        name: _quota(asked, below[name], at_most=mix.sources[name].budget is not None)
        for name, asked in _asked(mix, held).items()
    }


def _asked(mix: Mix, held: Mapping[str | None, int]) -> dict[str | None, int]:
    budgets = {name: ask.budget for name, ask in mix.sources.items() if ask.budget is not None}
    weights = {
        name: Fraction(held[name] if ask.weight is None else ask.weight)
        for name, ask in mix.sources.items()
        if name not in budgets
    }
    if mix.total is None:
        shared = sum(held[name] for name in weights if weights[name])
    else:
        shared = mix.total - sum(budgets.values())
    whole = sum(weights.values()) or 1
    return budgets | {name: round(shared * weights[name] / whole) for name in weights}


def _quota(asked: int, below: Ints, at_most: bool) -> Quota:
    """`below` is the amount below each draw."""
    passes, rest = divmod(asked, int(below[-1]) or 1)
    if not rest:
        return Quota(asked, passes)
    cutoff = int(np.searchsorted(below, rest, side="right")) - 1
    if not at_most and below[cutoff + 1] - rest < rest - below[cutoff]:
        cutoff += 1
    return Quota(asked, passes, cutoff)
