"""Chooses where a run's jobs go."""

import os
from collections.abc import Sequence

from tokenloom.pipeline.options import beam_flags
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.runners.job import Runner
from tokenloom.pipeline.runners.local.runner import LocalRunner
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.transforms.core.units import Input

_LOCAL_RUNNERS = {"direct", "fnapi", "switchingdirect", "bundlebaseddirect"}


def choose_runner(recipe: Recipe, inputs: Sequence[Input], progress: Progress) -> Runner:
    workers = recipe.workers
    if recipe.beam_options:
        options = beam_flags.parse(recipe.beam_options)
        name = (options.runner or "direct").rpartition(".")[2].lower().removesuffix("runner")
        if name not in _LOCAL_RUNNERS:
            from tokenloom.pipeline.runners.remote import RemoteRunner

            return RemoteRunner(recipe, inputs, progress)
        if any(flag.startswith("--direct_num_workers") for flag in recipe.beam_options):
            workers = workers or options.direct_num_workers or _cores()
    if workers:
        return LocalRunner(workers, 1, recipe.beam_options, progress)
    # Half a unit, since a compressed file holds more than its size says. With fewer workers than
    # cores, the encoder's own threads use the rest.
    size = sum(input.file.size for input in inputs)
    workers = min(_cores(), 1 + 2 * size // recipe.unit_size + len(inputs) // 100)
    return LocalRunner(workers, _cores() // workers, recipe.beam_options, progress)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
