"""Chooses where a run's jobs go."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tokenloom.pipeline.runners.cores import usable_cores
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.runners.local.runner import LocalRunner
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.transforms.core.suffixes import is_plain_text
from tokenloom.transforms.units import Input

# The local engine imports this package, and has no use for the options.
if TYPE_CHECKING:
    from tokenloom.pipeline.options.recipe import Recipe

_LOCAL_RUNNERS = {"direct", "fnapi", "switchingdirect", "bundlebaseddirect"}
# How many times its size any other file may hold, since it may be compressed.
_GROWTH = 20


def choose_runner(recipe: "Recipe", inputs: Sequence[Input], progress: Progress) -> Runner:
    workers = recipe.workers
    if recipe.beam_options:
        from tokenloom.pipeline.runners import beam_flags

        options = beam_flags.parse(recipe.beam_options)
        name = (options.runner or "direct").rpartition(".")[2].lower().removesuffix("runner")
        if name not in _LOCAL_RUNNERS:
            from tokenloom.pipeline.runners.remote import RemoteRunner

            return RemoteRunner(recipe, inputs, progress)
        if any(flag.startswith("--direct_num_workers") for flag in recipe.beam_options):
            workers = workers or options.direct_num_workers or usable_cores()

    def workers_for(job: Job) -> int:
        from tokenloom.pipeline.options.recipe import wants_postprocess

        # The workers of the first job stay for the postprocess stage, which takes every unit.
        whole = job.reads is None or wants_postprocess(recipe)
        # Only the job's own inputs, which come from the plan, tell which name images.
        asked = (inputs if whole else (), job.reads or ())
        return max(count_workers(each, recipe.unit_size, workers) for each in asked)

    # With fewer workers than cores, the encoder's own threads use the rest.
    threads = 1 if workers else usable_cores() // count_workers(inputs, recipe.unit_size, None)
    return LocalRunner(workers_for, threads, recipe.beam_options, progress)


def largest_size(input: Input) -> int:
    """How many bytes of text it may hold."""
    growth = 1 if is_plain_text(input.file.url) else _GROWTH
    return growth * sum(file.size for file in input.files)


def count_workers(inputs: Sequence[Input], unit_size: int, asked: int | None) -> int:
    """Never more than there can be units. Unless asked, one for each half unit or 100 files."""
    units = size = files = 0
    for input in inputs:
        own = input.unit_size(unit_size)
        units += 1 if input.further_files else -(-largest_size(input) // own)
        size += sum(file.size for file in input.files) * unit_size // own
        files += len(input.files)
    worthwhile = min(usable_cores(), 1 + 2 * size // unit_size + files // 100)
    return max(1, min(asked or worthwhile, units))
