"""Turns the options that shape records into the `Shaping` that workers apply."""

import contextlib
import sys
from dataclasses import replace

from tokenloom.pipeline.options.recipe import Condition, MapFunction, Recipe
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.storage import Storage, canonical_url


def shaping_of(recipe: Recipe, storage: Storage) -> Shaping:
    """The options of a recipe that change a record. For a source, `recipe` is what
    `Recipe.of_source` gives.

    An expression that does not compile, or a map file that does not import, fails here.
    """
    return _with_used_fields(
        Shaping(
            exclude=_condition(recipe.exclude, "exclude", storage),
            map=_packed(recipe.map, "map", storage),
            where=_condition(recipe.where, "where", storage),
            set=tuple(recipe.set.items()),
            ignored_fields=recipe.ignore_field,
            system=recipe.system,
            tools=_tools(recipe.tools, storage),
            prompt_format=recipe.prompt_format,
            pairs=recipe.pairs,
            min_margin=recipe.min_margin,
            image_root=recipe.image_root and canonical_url(recipe.image_root),
            fetch_images=recipe.fetch_images,
            allow_private_addresses=recipe.allow_private_addresses,
        )
    )


def _with_used_fields(shaping: Shaping) -> Shaping:
    if not (shaping.exclude or shaping.where or shaping.set):
        return shaping
    from tokenloom.transforms.shaping import expressions_of
    from tokenloom.transforms.shaping.exclusion import exclusion

    paths = [path for it in expressions_of(shaping.where, shaping.set) for path in it.paths]
    paths += exclusion(shaping.exclude).paths if isinstance(shaping.exclude, str) else []
    return replace(shaping, used_fields=tuple(sorted({".".join(path) for path in paths if path})))


def _tools(file: str | None, storage: Storage) -> str | None:
    if not file:
        return None
    from tokenloom.pipeline.plan.tools import load_tools

    return load_tools(file, storage)


def _condition(given: Condition | None, option: str, storage: Storage) -> str | bytes | None:
    return _packed(given, option, storage) if callable(given) else given or None


def _packed(function: MapFunction | None, option: str, storage: Storage) -> bytes | None:
    if not function:
        return None
    from tokenloom.transforms.shaping.map_function import pack_callable, pack_file, unpack

    packed = pack_callable(function, option) if callable(function) else pack_file(function, storage)
    # An earlier run in this process may have loaded it, with data that has changed since.
    unpack.cache_clear()
    # Standard output is the command's own, and may be JSON.
    with contextlib.redirect_stdout(sys.stderr):
        unpack(packed)
    return packed
