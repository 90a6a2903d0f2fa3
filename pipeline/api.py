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
from tokenloom.pipeline.plan.inputs import list_recipe_inputs
from tokenloom.pipeline.runners import choose_runner
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.transforms.core.errors import TokenloomError, UsageError, describe
from tokenloom.transforms.storage import Storage, canonical_url

if TYPE_CHECKING:
    from tokenloom.pipeline.result import Result

Path = str | os.PathLike[str]


def run(
    inputs: Path | Iterable[Path] | None = None, *, recipe: Path | None = None, **options: Any
) -> "Result":
    """Tokenizes files into shards. The options have the names that they have in a recipe file."""
    file = os.fspath(recipe) if recipe else None
    return run_recipe(load_recipe(file, {"inputs": inputs, **options}), Progress())


def refresh(recipe: Path | None = None, **options: Any) -> "Result":
    """Like `run`, into a new dated version under `output`, and only if something changed."""
    file = os.fspath(recipe) if recipe else None
    return run_recipe(load_recipe(file, options), Progress(), versioned=True)


def run_recipe(recipe: Recipe, progress: Progress, versioned: bool = False) -> "Result":
    """Starts the runner, and only then imports the driver, so that their start-ups overlap."""
    if not recipe.output or not recipe.tokenizer:
        missing = "--output DIR" if recipe.tokenizer else "--tokenizer NAME_OR_PATH"
        raise UsageError(f"{missing} is needed, as a flag or in the recipe.")
    started, storage = time.monotonic(), Storage(recipe.storage_options)
    try:
        inputs = list_recipe_inputs(recipe, storage)
        workspace = Workspace(canonical_url(recipe.output), storage, versioned)
        with contextlib.closing(choose_runner(recipe, inputs.files, progress)) as runner:
            if not workspace.reuse_index.knows(inputs.grouped):
                runner.warm_up()
            from tokenloom.pipeline.run import run as drive

            result = drive(recipe, inputs, workspace, runner)
    except OSError as error:
        raise TokenloomError(describe(error)) from error
    return replace(result, seconds=round(time.monotonic() - started, 2))
