"""`tokenloom preview`."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokenloom.pipeline.options.loading import load_recipe
from tokenloom.pipeline.plan.rules import resolve_tokenizer
from tokenloom.pipeline.preview.screen import Screen
from tokenloom.pipeline.preview.selection import Selection
from tokenloom.pipeline.preview.tokens import TokenizedText, split_text
from tokenloom.pipeline.preview.view import View
from tokenloom.pipeline.previewing import views_of
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage import Storage


def main(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    if arguments.text is not None and "inputs" in options:
        raise UsageError("Give either an input or --text, not both.")
    # As an option of run, --split takes NAME=INPUT. With a name alone it chooses the rows to show.
    splits = options.get("splits", [])
    split = options.pop("splits")[0] if len(splits) == 1 and "=" not in splits[0] else None
    chosen = {name: getattr(arguments, name) for name in ("rows", "source", "row", "cut", "grep")}
    selection = Selection(split=split, **chosen)
    recipe = load_recipe(arguments.recipe, options)
    recipes = [replace(recipe, tokenizer=name) for name in arguments.tokenizers or ()] or [recipe]
    if arguments.text is not None:
        storage = Storage(recipe.storage_options)
        staged = (resolve_tokenizer(each, storage) for each in recipes)
        texts = [split_text(arguments.text, each, storage) for each in staged]
        _print_json(texts) if arguments.json else Screen(arguments.ids).show_texts(texts)
        return 0
    given = options | ({"tokenizer": arguments.tokenizers} if arguments.tokenizers else {})
    views = views_of(recipes, selection, given, {})
    _print_json(views) if arguments.json else Screen(arguments.ids).show_views(views)
    return 0 if all(view.rows or (view.from_output and view.rejects) for view in views) else 1


def _print_json(found: Sequence[View | TokenizedText]) -> None:
    """An object, or for several tokenizers a list of them."""
    values = [each.as_json() for each in found]
    print(json.dumps(values if len(values) > 1 else values[0]))
