"""A job, the runner that takes it, and the folder through which its results come back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

import msgspec

from tokenloom.pipeline.parallel import streamed
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.storage import Storage, join
from tokenloom.transforms.units import Input

if TYPE_CHECKING:
    from apache_beam import Pipeline

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """One Beam pipeline to run. It is pickled, so its functions are top-level ones or partials."""

    # What the progress display calls it.
    title: str
    # A function of `pipeline/graph.py`. Its second argument is the number of local workers, or
    # None on a runner that balances the work itself.
    graph: Callable[["Pipeline", int | None], None]
    # Fills a local worker's caches while Beam is still building the graph.
    preload: Callable[[], object] | None = None
    # Where it reads only some of the run's inputs: a local runner starts workers for these alone.
    reads: Sequence[Input] | None = None


class Runner(Protocol):
    # False where workers cannot see this machine's files.
    is_local: bool

    def warm_up(self) -> None:
        """Starts what a job will need and takes time, without waiting for it."""

    def run(self, job: Job) -> None:
        """Returns when the job is done, or raises TokenloomError."""

    def diagnose(self) -> str:
        """For `tokenloom doctor`: checks what it can for free, and says what it found."""

    def close(self) -> None:
        """Ends whatever still runs."""


@dataclass(frozen=True)
class JobResults:
    """The folder in which a job saves collections for the driver."""

    folder: str
    storage: Storage

    def url(self, name: str) -> str:
        return join(self.folder, name)

    def read(self, name: str, kind: type[T]) -> T:
        """A saved collection. It is a list, which `kind` may also take as a set."""
        return msgspec.msgpack.decode(self.storage.read(self.url(name)), type=kind)

    def stream(self, name: str, kind: type[T]) -> Iterator[T]:
        """The elements of a collection that was saved `InParts`, in no order."""
        decoder = msgspec.msgpack.Decoder(list[kind])  # type: ignore[valid-type]
        for part in streamed(self.storage.read, self.read(name, list[str])):
            yield from decoder.decode(part)

    def statistics(self, name: str) -> dict[str | None, Statistics]:
        """By source."""
        return dict(self.read(name, list[tuple[str | None, Statistics]]))
