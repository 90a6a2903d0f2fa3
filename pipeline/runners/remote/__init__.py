"""Runs jobs on any runner that Beam's options name."""

import contextlib
import logging
import re
import tempfile
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Future

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, SetupOptions
from apache_beam.runners.runner import PipelineResult, PipelineState

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.workspace import PRIVATE
from tokenloom.pipeline.runners.job import Job, JobResults
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.pipeline.runners.remote.failures import in_one_line, quiet_beam
from tokenloom.pipeline.runners.remote.pipeline import RemotePipeline
from tokenloom.pipeline.runners.remote.target import Target, secret_in
from tokenloom.pipeline.runners.remote.wheel import write_wheel
from tokenloom.pipeline.runners.remote.worker_setup import WorkerSetup
from tokenloom.transforms.core.errors import TokenloomError, UsageError, debugging
from tokenloom.transforms.storage import Storage, canonical_url, join
from tokenloom.transforms.units import Input

_log = logging.getLogger("tokenloom")


class RemoteRunner:
    is_local = False

    def __init__(self, recipe: Recipe, inputs: Sequence[Input], progress: Progress) -> None:
        self._flags = list(recipe.beam_options)
        self._progress = progress
        self._target = Target(self._flags)
        output = canonical_url(recipe.output)
        self._scratch = JobResults(join(output, PRIVATE, "work"), Storage(recipe.storage_options))
        urls = [output, *(file.url for input in inputs for file in input.files)]
        with quiet_beam():
            self._target.check(urls)
            self._target.patch_beam()
        self._target.reach_job_server()
        if secret := secret_in(recipe.storage_options, urls):
            _log.warning(
                f"{secret} travels inside the job's graph, where anyone who can read the job on "
                f"{self._target.name} can read it. Give the workers a role or environment "
                "variables instead."
            )

    def warm_up(self) -> None:
        pass

    def run(self, job: Job) -> None:
        with quiet_beam(), tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
            setup = WorkerSetup.of_this_driver(self._target.hub_token_secret)
            runner = self._target.runner(folder)
            try:
                pipeline = RemotePipeline(self._options(job, folder), self._scratch, setup, runner)
            except ValueError as error:
                raise UsageError(" ".join(str(error).split())) from None
            job.graph(pipeline, None)
            try:
                self._run_to_the_end(pipeline, job.title)
            except Exception as error:
                if debugging() or isinstance(error, TokenloomError):
                    raise
                raise TokenloomError(in_one_line(error, self._target.name)) from None

    def diagnose(self) -> str:
        with quiet_beam():
            found = self._target.diagnose()
        return (
            f"{found} Only a job shows whether its workers start, "
            "and may read the input and write the output."
        )

    def close(self) -> None:
        pass

    def _options(self, job: Job, folder: str) -> PipelineOptions:
        options = PipelineOptions([*self._target.implied_flags, *self._flags])
        cloud, setup = options.view_as(GoogleCloudOptions), options.view_as(SetupOptions)
        title = re.sub("[^a-z0-9]+", "-", job.title.lower())
        cloud.job_name = cloud.job_name or f"tokenloom-{title}-{uuid.uuid4().hex[:6]}"
        if self._target.needs_our_package:
            wheel = write_wheel(folder, with_requirements=not self._target.has_own_image)
            setup.extra_packages = [*(setup.extra_packages or []), wheel]
        return options

    def _run_to_the_end(self, pipeline: beam.Pipeline, title: str) -> None:
        name, engine = pipeline.options.view_as(GoogleCloudOptions).job_name, self._target.name
        if self._target.flink:
            self._target.flink.warn_of_waiting(is_submitted=False)
        submitted: Future[PipelineResult] = Future()
        try:
            # In a thread, since an interrupt in the middle would lose the handle of the job.
            threading.Thread(target=_submit, args=(pipeline, submitted), daemon=True).start()
            result = submitted.result()
            with self._progress.showing(f"{title} on {engine}, as the job {name}"):
                state = _wait_for(result)
        except BaseException:
            self._cancel(submitted, name)
            raise
        if state != PipelineState.DONE:
            end = "was cancelled" if state == PipelineState.CANCELLED else f"ended as {state}"
            raise TokenloomError(
                f"The job {name} {end} on {engine}. Run it again: finished units are reused."
            )

    def _cancel(self, submitted: Future[PipelineResult], name: str) -> None:
        """Cancels a job that has not ended: without its driver it would publish nothing."""
        try:
            if not submitted.done():
                _log.warning(f"Cancelling the job {name} once it is submitted. Ctrl-C leaves now.")
            if not submitted.exception():
                result = submitted.result()
                if not PipelineState.is_terminal(result.state):
                    result.cancel()
        except (Exception, KeyboardInterrupt):
            _log.warning(
                f"The job {name} could not be cancelled. Check on {self._target.name} that it ends."
            )


def _submit(pipeline: beam.Pipeline, submitted: Future[PipelineResult]) -> None:
    try:
        submitted.set_result(pipeline.run())
    except BaseException as error:
        submitted.set_exception(error)


def _wait_for(result: PipelineResult) -> str:
    """The state in which a job ends. Beam raises also for a cancelled one, with no cause."""
    try:
        return str(result.wait_until_finish())
    except Exception:
        with contextlib.suppress(Exception):
            if result.state == PipelineState.CANCELLED:
                return str(PipelineState.CANCELLED)
        raise
