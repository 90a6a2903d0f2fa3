"""From the options that shape records, as given, to the value that workers apply."""

from tokenloom.pipeline.options.recipe import Recipe, Source
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.storage import Storage


def shaping_of(recipe: Recipe, source: Source, storage: Storage) -> Shaping:
    """A source's own option wins over the recipe's. Its `set` is added to the recipe's."""
    return Shaping(
        where=source.where or recipe.where,
        set=tuple((recipe.set | source.set).items()),
        ignored_fields=recipe.ignore_field,
        system=source.system or recipe.system,
        prompt_format=recipe.prompt_format,
        pairs=recipe.pairs,
        min_margin=recipe.min_margin,
    )
