"""The files that a recipe names."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenloom.pipeline.options.recipe import Recipe, Source
from tokenloom.pipeline.plan.shaping import shaping_of
from tokenloom.pipeline.plan.small_files import group_small_files
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.units import TRAIN, Input
from tokenloom.transforms.storage import Storage, canonical_url
from tokenloom.transforms.storage.listing import list_inputs


@dataclass(frozen=True)
class Inputs:
    # One for each file, in input order.
    files: list[Input]
    # As the workers get them, with small files in groups. `Input.position` counts within this list.
    grouped: list[Input]
    # What folders and globs held that is not data.
    skipped: list[str]


def list_recipe_inputs(recipe: Recipe, storage: Storage) -> Inputs:
    if not (recipe.inputs or recipe.sources or recipe.splits):
        raise UsageError("Name the input: a file, a folder or a glob.")
    output = canonical_url(recipe.output) if recipe.output else None
    files: list[Input] = []
    skipped: list[str] = []
    for name, split, source in _sources(recipe):
        listing = list_inputs(source.inputs, storage, exclude=output)
        columns, shaping = recipe.column | source.column, shaping_of(recipe, source, storage)
        numbered = enumerate(listing.files, start=len(files))
        files += [Input(at, file, columns, name, split, shaping) for at, file in numbered]
        skipped += listing.skipped
    return Inputs(files, group_small_files(files, recipe.unit_size), skipped)


def _sources(recipe: Recipe) -> Iterator[tuple[str | None, str, Source]]:
    """Each with its name and its split. Those for training come first."""
    yield from ((name, TRAIN, source) for name, source in recipe.sources.items())
    if training := (*recipe.inputs, *recipe.splits.get(TRAIN, ())):
        yield None, TRAIN, Source(training)
    yield from ((None, name, Source(it)) for name, it in recipe.splits.items() if name != TRAIN)
