"""Turns the options that shape records into the `Shaping` that workers apply."""

import contextlib
import sys
from dataclasses import replace

from tokenloom.pipeline.options.recipe import MapFunction, Recipe, Source
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.storage import Storage


def shaping_of(recipe: Recipe, source: Source, storage: Storage) -> Shaping:
    """A source's own option wins over the recipe's, and its `set` is added to the recipe's.

    An expression that does not compile, or a map file that does not import, fails here.
    """
    shaping = Shaping(
        where=source.where or recipe.where or None,
        set=tuple((recipe.set | source.set).items()),
        ignored_fields=recipe.ignore_field,
        system=source.system or recipe.system,
        prompt_format=recipe.prompt_format,
        pairs=recipe.pairs,
        min_margin=recipe.min_margin,
    )
    try:
        return _with_map(_with_used_fields(shaping), source.map or recipe.map, storage)
    except UsageError as error:
        name = next((name for name, it in recipe.sources.items() if it is source), None)
        is_own = name is not None and (source.map or source.where or source.set)
        raise UsageError(f"source {name}: {error}" if is_own else str(error)) from None


def _with_used_fields(shaping: Shaping) -> Shaping:
    if not (shaping.where or shaping.set):
        return shaping
    from tokenloom.transforms.shaping import expressions_of

    expressions = expressions_of(shaping.where, shaping.set)
    used = {path[0] for expression in expressions for path in expression.paths if path}
    return replace(shaping, used_fields=tuple(sorted(used)))


def _with_map(shaping: Shaping, function: MapFunction | None, storage: Storage) -> Shaping:
    if not function:
        return shaping
    from tokenloom.transforms.shaping.map_function import pack_callable, pack_file, unpack

    packed = pack_file(function, storage) if isinstance(function, str) else pack_callable(function)
    # Standard output is the command's own, and may be JSON.
    with contextlib.redirect_stdout(sys.stderr):
        unpack(packed.data)
    return replace(shaping, map=packed.data, map_key=packed.key)
