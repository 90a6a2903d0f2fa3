"""What our DoFns share: failing with one line, the unit as an element, and spreading work."""

import heapq
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

import apache_beam as beam

from tokenloom.transforms.beam.events import announcing_failure
from tokenloom.transforms.units import Input, UnitId


class Step(beam.DoFn):
    """A FlatMap whose failure reaches the user at once, as one line."""

    def __init__(self, function: Callable[..., Iterable[Any] | None]) -> None:
        self._function = function

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        with announcing_failure():
            yield from self._function(element, *side_inputs) or ()


def step(function: Callable[..., Iterable[Any] | None], *side_inputs: Any) -> beam.ParDo:
    return beam.ParDo(Step(function), *side_inputs)


def once_with(
    function: Callable[..., Iterable[Any] | None], *collections: beam.PCollection
) -> beam.PCollection:
    """One step, called once, that gets each of these small collections as a list."""

    def call(_: bytes, *lists: list[Any]) -> Iterable[Any] | None:
        return function(*lists)

    lists = map(beam.pvalue.AsList, collections)
    return collections[0].pipeline | beam.Impulse() | step(call, *lists)


T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class LoadedUnit(Generic[T]):
    """The element that flows between the steps: one whole unit.

    Beam costs more for an element than tokenizing a row does. And a step that sees all of a unit at
    once is right however a runner fuses, splits or retries its bundles.
    """

    id: UnitId
    input: Input
    size: int
    line_count: int
    content: T

    def holding(self, content: U) -> "LoadedUnit[U]":
        return LoadedUnit(self.id, self.input, self.size, self.line_count, content)


class _UnitCoder(beam.coders.Coder):
    """A coder that knows a unit's size. Beam would pickle one between fused steps to learn it."""

    def encode(self, value: LoadedUnit[Any]) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: LoadedUnit[Any]) -> int:
        return value.size


beam.coders.registry.register_coder(LoadedUnit, _UnitCoder)


def of_units(collection: beam.PCollection) -> beam.PCollection:
    collection.element_type = LoadedUnit
    return collection


class Spread(beam.PTransform):
    """A Reshuffle. Beam's local runner deals elements out by count and never rebalances, so for
    it the work is first packed by size into one bin for each of its `local_workers`."""

    def __init__(self, size_of: Callable[[Any], int], local_workers: int | None) -> None:
        super().__init__()
        self._size_of = size_of
        self._local_workers = local_workers

    def expand(self, work: beam.PCollection) -> beam.PCollection:
        if self._local_workers is None:
            return work | beam.Reshuffle()
        size_of, count = self._size_of, self._local_workers
        return (
            once_with(lambda items: enumerate(fill_bins(items, size_of, count)), work)
            | beam.GroupByKey()
            | "Unpack" >> step(lambda numbered: chain.from_iterable(numbered[1]))
        )


def fill_bins(work: Sequence[T], size_of: Callable[[T], int], count: int) -> list[list[T]]:
    """Largest first, each into the emptiest bin.

    >>> fill_bins([1, 5, 2, 2], int, 2)
    [[5], [2, 2, 1]]
    """
    bins: list[list[T]] = [[] for _ in range(count)]
    loads = [(0, number) for number in range(count)]
    for item in sorted(work, key=size_of, reverse=True):
        load, number = loads[0]
        bins[number].append(item)
        heapq.heapreplace(loads, (load + size_of(item), number))
    return bins
