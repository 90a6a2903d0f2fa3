"""Each unit's results to files of its own, and a job's results to the driver."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import msgspec

from tokenloom.transforms.beam.steps import LoadedUnit, once_with, step
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.rows import Tokenized
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.core.units import UnitFile, UnitId, UnitResult, UnitStore
from tokenloom.transforms.storage import Storage, join
from tokenloom.transforms.writers import Format
from tokenloom.transforms.writers.shards import write_shard


class WriteShards(beam.PTransform):
    """One shard for each unit that has rows. Gives every unit's place and result."""

    def __init__(self, store: UnitStore, format: Format) -> None:
        super().__init__()
        self._store = store
        self._format = format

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
