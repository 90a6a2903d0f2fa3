"""`preview`, of a finished output or of input: what the command and the Python function share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokenloom.pipeline.options.recipe import Recipe, declarations, flag_of
from tokenloom.pipeline.output.folder import NoOutput, Output
from tokenloom.pipeline.plan.in_memory import InMemory, listed_inputs
from tokenloom.pipeline.preview.selection import Selection
from tokenloom.pipeline.preview.stored import preview_output
from tokenloom.pipeline.preview.view import View
from tokenloom.pipeline.sample_run import preview_input
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage


def views_of(
    recipes: Sequence[Recipe],
    selection: Selection,
    given: dict[str, Any],
    data: dict[str, InMemory],
) -> list[View]:
    """One for each of `recipes`, which differ in their tokenizer, or one of a finished output.

    `given` are the options that the user gave outside a recipe file.
    """
    storage = Storage(recipes[0].storage_options)
    if not data and (output := _finished_output(recipes[0], storage)):
        unused = [it for it in given if it != "inputs" and not declarations()[it].secret]
        flags = ", ".join(map(flag_of, unused))
        notes = [f"A finished output is shown as it was made, without {flags}."] if flags else []
        return [preview_output(output, selection, notes)]
    with listed_inputs(replace(recipes[0], beam_options=()), data, storage) as inputs:
        return [preview_input(each, inputs, storage, selection) for each in recipes]


def _finished_output(recipe: Recipe, storage: Storage) -> Output | None:
    if len(recipe.inputs) != 1:
        return None
    try:
        return Output.open(recipe.inputs[0], storage)
    except (NoOutput, OSError):
        return None
    except TokenloomError:
        # A folder of raw input can have a manifest.json of its own.
        if recipe.tokenizer:
            return None
        raise
