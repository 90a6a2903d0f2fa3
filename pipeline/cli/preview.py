"""`tokenloom preview`."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokenloom.pipeline.options.loading import load_recipe
from tokenloom.pipeline.options.recipe import Recipe, flag_of
from tokenloom.pipeline.output.folder import NoOutput, Output
from tokenloom.pipeline.plan.inputs import list_recipe_inputs
from tokenloom.pipeline.plan.rules import resolve_tokenizer
from tokenloom.pipeline.preview.raw import preview_input
from tokenloom.pipeline.preview.screen import Screen
from tokenloom.pipeline.preview.stored import preview_output
from tokenloom.pipeline.preview.tokens import TokenizedText, split_text
from tokenloom.pipeline.preview.view import View
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import Storage


def main(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    if arguments.rows < 1:
        raise UsageError(f"--rows must be 1 or more, not {arguments.rows}.")
    if arguments.text is not None and "inputs" in options:
        raise UsageError("Give either an input or --text, not both.")
    recipe = load_recipe(arguments.recipe, options)
    recipes = [replace(recipe, tokenizer=name) for name in arguments.tokenizers or ()] or [recipe]
    storage = Storage(recipe.storage_options)
    if arguments.text is not None:
        staged = (resolve_tokenizer(each, storage) for each in recipes)
        texts = [split_text(arguments.text, each, storage) for each in staged]
        _print_json(texts) if arguments.json else Screen(arguments.ids).show_texts(texts)
        return 0
    if output := _finished_output(recipes[0], storage):
        given = [*options, *(["tokenizer"] if arguments.tokenizers else [])]
        flags = ", ".join(flag_of(name) for name in given if name != "inputs")
        notes = [f"A finished output is shown as it was made, without {flags}."] if flags else []
        views = [preview_output(output, arguments.rows, notes)]
    else:
        inputs = list_recipe_inputs(recipe, storage).files
        views = [preview_input(each, inputs, storage, arguments.rows) for each in recipes]
    _print_json(views) if arguments.json else Screen(arguments.ids).show_views(views)
    return 0 if all(view.rows for view in views) else 1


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


def _print_json(found: Sequence[View | TokenizedText]) -> None:
    """An object, or for several tokenizers a list of them."""
    values = [each.as_json() for each in found]
    print(json.dumps(values if len(values) > 1 else values[0]))
