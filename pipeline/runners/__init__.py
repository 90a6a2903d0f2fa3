"""Chooses where a run's jobs go."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.runners.local.runner import LocalRunner
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.transforms.core.units import Input

# The local engine imports this package, and has no use for the options.
if TYPE_CHECKING:
    from tokenloom.pipeline.options.recipe import Recipe

_LOCAL_RUNNERS = {"direct", "fnapi", "switchingdirect", "bundlebaseddirect"}
_PLAIN_TEXT = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")
# How many times its size any other file may hold, since it may be compressed.
_GROWTH = 20


def choose_runner(recipe: "Recipe", inputs: Sequence[Input], progress: Progress) -> Runner:
    workers = recipe.workers
    if recipe.beam_options:
        from tokenloom.pipeline.options import beam_flags

        options = beam_flags.parse(recipe.beam_options)
        name = (options.runner or "direct").rpartition(".")[2].lower().removesuffix("runner")
        if name not in _LOCAL_RUNNERS:
            from tokenloom.pipeline.runners.remote import RemoteRunner

            return RemoteRunner(recipe, inputs, progress)
        if any(flag.startswith("--direct_num_workers") for flag in recipe.beam_options):
            workers = workers or options.direct_num_workers or _cores()

    def workers_for(job: Job) -> int:
        from tokenloom.pipeline.plan.postprocess_checks import wants_postprocess

        # The workers of the first job stay for the postprocess stage, which takes every unit.
        whole = job.reads is None or wants_postprocess(recipe)
        return count_workers(inputs if whole else job.reads or (), recipe.unit_size, workers)

    # With fewer workers than cores, the encoder's own threads use the rest.
    threads = 1 if workers else _cores() // count_workers(inputs, recipe.unit_size, None)
    return LocalRunner(workers_for, threads, recipe.beam_options, progress)


def count_workers(inputs: Sequence[Input], unit_size: int, asked: int | None) -> int:
    """Never more than there can be units. Unless asked, one for each half unit or 100 files."""
    units = size = files = 0
    for input in inputs:
        bytes_ = sum(file.size for file in input.files)
        growth = 1 if input.file.url.lower().endswith(_PLAIN_TEXT) else _GROWTH
        units += 1 if input.further_files else -(-bytes_ * growth // unit_size)
        size, files = size + bytes_, files + len(input.files)
    worthwhile = min(_cores(), 1 + 2 * size // unit_size + files // 100)
    return max(1, min(asked or worthwhile, units))


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
