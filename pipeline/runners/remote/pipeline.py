"""The Beam pipeline that a graph is built into for a remote engine."""

from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from tokenloom.pipeline.runners.job import JobResults
from tokenloom.pipeline.runners.long_lists import MOST_IN_THE_GRAPH, StoredValue, store_in_chunks
from tokenloom.pipeline.runners.remote.worker_setup import WorkerSetup


class RemotePipeline(beam.Pipeline):  # type: ignore[misc]
    """Keeps long lists out of the graph, and gives each of our steps the `WorkerSetup`."""

    def __init__(
        self, options: PipelineOptions, scratch: JobResults, setup: WorkerSetup, runner: Any = None
    ) -> None:
        super().__init__(runner, options)
        self._scratch = scratch
        self._worker_setup = setup

    def apply(self, transform: Any, pvalueish: Any = None, label: str | None = None) -> Any:
        if isinstance(transform, beam.Create) and len(transform.values) > MOST_IN_THE_GRAPH:
            chunks = store_in_chunks(transform.values, self._scratch)
            transform = transform.label >> _CreateFromStorage(chunks, self._scratch)
        elif isinstance(transform, beam.ParDo) and transform.fn.__module__.startswith("tokenloom."):
            transform.fn.worker_setup = self._worker_setup
        return super().apply(transform, pvalueish, label)


class _CreateFromStorage(beam.PTransform):  # type: ignore[misc]
    def __init__(self, chunks: StoredValue, scratch: JobResults) -> None:
        super().__init__()
        self._chunks = chunks
        self._scratch = scratch

    def expand(self, begin: Any) -> Any:
        return (
            begin
            | beam.Create([self._chunks])
            | "List chunks" >> beam.FlatMap(StoredValue.read, self._scratch)
            | "Spread chunks" >> beam.Reshuffle()
            | "Read chunks" >> beam.FlatMap(StoredValue.read, self._scratch)
            | "Spread values" >> beam.Reshuffle()
        )
