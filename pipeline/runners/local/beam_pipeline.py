"""The Beam pipeline of one local job."""

import functools
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tokenloom.pipeline.runners.job import Job


class _Options(PipelineOptions):
    """Options that keep their views, all of which share one set of values.

    Beam asks for a view hundreds of times in a graph, and would build a parser of flags for each.
    """

    @functools.lru_cache(maxsize=32)  # noqa: B019
    def view_as(self, cls: type) -> Any:
        return super().view_as(cls)


def run_pipeline(job: Job, beam_options: Sequence[str], workers: int) -> None:
    """Uses the FnApiRunner by name, since the DirectRunner would first try to download Prism."""
    options = _Options(
        list(beam_options),
        direct_num_workers=workers,
        direct_running_mode="multi_processing" if workers > 1 else "in_memory",
        save_main_session=False,
    )
    pipeline = beam.Pipeline(FnApiRunner(), options)
    job.graph(pipeline, workers)
    pipeline.run()
