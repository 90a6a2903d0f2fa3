"""Each unit's results to files of its own, and a job's results to the driver."""

import hashlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import msgspec

from tokenloom.transforms.beam.steps import LoadedUnit, once_with, step
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.rows import Tokenized
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.storage import Storage, join
from tokenloom.transforms.units import UnitFile, UnitId, UnitResult, UnitStore
from tokenloom.transforms.writers import Format
from tokenloom.transforms.writers.shards import write_shard

_PART_LENGTH = 32


class WriteShards(beam.PTransform):
    """One shard for each unit that has rows. Gives every unit's place and result."""

    def __init__(self, store: UnitStore, format: Format) -> None:
        super().__init__()
        self._store = store
        self._format = format.of_units

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        store, format = self._store, self._format

        def write(
            unit: LoadedUnit[tuple[Tokenized, Statistics]],
        ) -> Iterator[tuple[UnitId, UnitResult]]:
            tokenized, statistics = unit.content
            key, shard = unit.id.key, None
            if len(tokenized.rows):
                shard = write_shard(
                    tokenized.rows, format, store.storage, store.url(key, UnitFile.SHARD)
                )
            yield unit.id, store.save(key, unit.line_count, tokenized, statistics, shard)

        return rows | step(write)


class WriteRejects(beam.PTransform):
    def __init__(self, store: UnitStore) -> None:
        super().__init__()
        self._store = store

    def expand(self, rejects: beam.PCollection) -> beam.PCollection:
        store = self._store

        def write(unit: LoadedUnit[list[Reject]]) -> None:
            store.write(unit.id.key, UnitFile.REJECTS, unit.content)

        return rejects | step(write)


class InParts(beam.PTransform):
    """Writes a long collection as files of a few elements each, and gives their URLs to `Save`.

    No worker holds the whole. A file that a failed bundle wrote is never named, so it is not read.
    """

    def __init__(self, storage: Storage, folder: str) -> None:
        super().__init__()
        self._storage = storage
        self._folder = folder

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        storage, folder = self._storage, self._folder

        def write(part: list[Any]) -> Iterator[str]:
            data = msgspec.msgpack.encode(part)
            storage.write(url := join(folder, "parts", hashlib.sha256(data).hexdigest()[:32]), data)
            yield url

        return elements | beam.BatchElements(_PART_LENGTH, _PART_LENGTH) | step(write)


class Save(beam.PTransform):
    """Writes each of some named collections as a MessagePack list, for the driver to read.

    As side inputs they need no combining, whose many steps are slow to build for a short job.
    """

    def __init__(self, storage: Storage, folder: str) -> None:
        super().__init__()
        self._storage = storage
        self._folder = folder

    def expand(self, named: Any) -> beam.PCollection:
        storage, urls = self._storage, [join(self._folder, name) for name in named]

        def write(*collections: list[Any]) -> None:
            for url, elements in zip(urls, collections, strict=True):
                storage.write(url, msgspec.msgpack.encode(elements))

        return once_with(write, *named.values())
