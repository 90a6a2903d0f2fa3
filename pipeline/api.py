"""The Python entry points. They raise TokenloomError, or UsageError for a wrong option."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tokenloom.pipeline.options.loading import load_recipe
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.in_memory import InMemory, listed_inputs, take_data
from tokenloom.pipeline.plan.tokenizer.in_memory import with_saved_tokenizer
from tokenloom.pipeline.runners import choose_runner
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.transforms.core.errors import TokenloomError, UsageError, describe
from tokenloom.transforms.storage import Storage, canonical_url

if TYPE_CHECKING:
    from tokenloom.pipeline.preview.notebook import Preview
    from tokenloom.pipeline.result import Result

Path = str | os.PathLike[str]


def run(
    inputs: Path | Iterable[Path] | InMemory | None = None,
    *,
    recipe: Path | None = None,
    **options: Any,
) -> "Result":
    """Tokenizes files, or data in memory, into shards. The options are a recipe's keys.

    Data in memory is a `datasets.Dataset` or `DatasetDict`, a pandas or polars DataFrame, an Arrow
    table, or an iterable of dicts.
    """
    return _run(recipe, {"inputs": inputs, **options}, versioned=False)


def refresh(recipe: Path | None = None, **options: Any) -> "Result":
    """Like `run`, into a new dated version under `output`, and only if something changed."""
    return _run(recipe, options, versioned=True)


def preview(
    inputs: Path | Iterable[Path] | InMemory | None = None,
    *,
    recipe: Path | None = None,
    rows: int = 3,
    source: str | None = None,
    split: str | None = None,
    row: int | None = None,
    cut: bool = False,
    grep: str | None = None,
    **options: Any,
) -> "Preview":
    """Shows rows token by token: those that `run` would make, or those of a finished output.

    It takes the options of `run`, and the others choose rows as the command's flags do.
    """
    from tokenloom.pipeline.preview.notebook import Preview
    from tokenloom.pipeline.preview.selection import Selection
    from tokenloom.pipeline.previewing import views_of

    selection = Selection(rows=rows, source=source, split=split, row=row, cut=cut, grep=grep)
    loaded, data = _load(recipe, {"inputs": inputs, **options})
    try:
        return Preview(views_of([loaded], selection, options, data)[0])
    except OSError as error:
        raise TokenloomError(describe(error)) from error


def _run(recipe: Path | None, options: dict[str, Any], versioned: bool) -> "Result":
    loaded, data = _load(recipe, options)
    return run_recipe(loaded, Progress(), versioned, data)


def _load(recipe: Path | None, options: dict[str, Any]) -> tuple[Recipe, dict[str, InMemory]]:
    options, data = take_data(with_saved_tokenizer(options))
    return load_recipe(os.fspath(recipe) if recipe else None, options), data


def run_recipe(
    recipe: Recipe,
    progress: Progress,
    versioned: bool = False,
    data: dict[str, InMemory] | None = None,
) -> "Result":
    """Starts the runner, and only then imports the driver, so that their start-ups overlap.

    `data` has those inputs of the recipe that are in memory, by their names.
    """
    if not recipe.output or not recipe.tokenizer:
        missing = "--output DIR" if recipe.tokenizer else "--tokenizer NAME_OR_PATH"
        raise UsageError(f"{missing} is needed, as a flag or in the recipe.")
    started, storage = time.monotonic(), Storage(recipe.storage_options)
    try:
        workspace = Workspace(canonical_url(recipe.output), storage, versioned)
        if recipe.dry_run:
            from tokenloom.pipeline.dry_run import dry_run

            # Without Beam's options, data in memory is not copied into the output.
            with listed_inputs(replace(recipe, beam_options=()), data or {}, storage) as inputs:
                result = dry_run(recipe, inputs, workspace)
        else:
            with (
                listed_inputs(recipe, data or {}, storage) as inputs,
                contextlib.closing(choose_runner(recipe, inputs.grouped, progress)) as runner,
            ):
                if not workspace.reuse_index.knows(inputs.grouped):
                    runner.warm_up()
                from tokenloom.pipeline.run import run as drive

                result = drive(recipe, inputs, workspace, runner)
    except OSError as error:
        raise TokenloomError(describe(error)) from error
    return replace(result, seconds=round(time.monotonic() - started, 2))
