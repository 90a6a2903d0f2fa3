"""The files that a recipe names."""

from dataclasses import dataclass

from tokenloom.pipeline.options.recipe import Recipe, Source
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.storage import Storage, canonical_url
from tokenloom.transforms.storage.listing import list_inputs


@dataclass(frozen=True)
class Inputs:
    # In input order.
    files: list[Input]
    # What folders and globs held that is not data.
    skipped: list[str]


def list_recipe_inputs(recipe: Recipe, storage: Storage) -> Inputs:
    if not recipe.inputs and not recipe.sources:
        raise UsageError("Name the input: a file, a folder or a glob.")
    sources = recipe.sources or {"": Source(recipe.inputs)}
    output = canonical_url(recipe.output) if recipe.output else None
    inputs: list[Input] = []
    skipped: list[str] = []
    for name, source in sources.items():
        listing = list_inputs(source.inputs, storage, exclude=output)
        columns = recipe.column | source.column
        numbered = enumerate(listing.files, start=len(inputs))
        inputs += [Input(position, file, columns, name or None) for position, file in numbered]
        skipped += listing.skipped
    return Inputs(inputs, skipped)
