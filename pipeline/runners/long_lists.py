"""Long lists reach the workers through storage, because a job's graph has a size limit.

Dataflow's is some megabytes, and a run can have a million inputs, units or reusable keys.
"""

import functools
import hashlib
import pickle
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.runners.job import JobResults
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import redact

# A list up to this long stays in the graph. A group of small files can take 30 kB of it.
MOST_IN_THE_GRAPH = 100
_CHUNK = 2000


@dataclass(frozen=True)
class StoredValue:
    """A pickle in a job's folder. The graph holds its checksum, so a worker loads no other."""

    url: str
    sha256: str

    @classmethod
    def write(cls, value: object, results: JobResults) -> "StoredValue":
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        sha256 = hashlib.sha256(data).hexdigest()
        results.storage.write(url := results.url(f"lists/{sha256}"), data)
        return cls(url, sha256)

    def read(self, results: JobResults) -> Any:
        data = results.storage.read(self.url)
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise TokenloomError(f"{redact(self.url)} was changed while the job ran. Run again.")
        return pickle.loads(data)


def store_in_chunks(values: Sequence[Any], results: JobResults) -> StoredValue:
    """The list of the chunks, each of which is a stored list of some of the values."""

    def write(start: int) -> StoredValue:
        return StoredValue.write(values[start : start + _CHUNK], results)

    return StoredValue.write(in_parallel(write, range(0, len(values), _CHUNK)), results)


def keys_for_workers(keys: Collection[str], results: JobResults) -> Container[str]:
    """A set of unit keys that adds little to a graph, however many they are."""
    if len(keys) <= MOST_IN_THE_GRAPH:
        return frozenset(keys)
    return _StoredKeys(StoredValue.write(np.sort(np.array(list(keys), "S")), results), results)


@dataclass(frozen=True)
class _StoredKeys:
    stored: StoredValue
    results: JobResults

    def __contains__(self, key: object) -> bool:
        keys, wanted = _sorted_keys(self), str(key).encode()
        return bool(keys.searchsorted(wanted, "left") < keys.searchsorted(wanted, "right"))

    def __hash__(self) -> int:
        return hash(self.stored)


@functools.lru_cache(maxsize=1)
def _sorted_keys(keys: _StoredKeys) -> Any:
    """Read once by each worker process, although each of its threads has a copy of the step."""
    return keys.stored.read(keys.results)
