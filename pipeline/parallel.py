"""A thread pool's `map`, for the driver's own requests and checksums."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tokenloom.pipeline.spilled import batched

T = TypeVar("T")
U = TypeVar("U")
_THREADS = 16


def in_parallel(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    return list(streamed(function, items))


def streamed(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """The results in order, with only a few of them held at a time."""
    with ThreadPoolExecutor(_THREADS) as pool:
        for batch in batched(items, 4 * _THREADS):
            yield from pool.map(function, batch)
