"""The files that a recipe names, each with its source and its split."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from tokenloom.pipeline.options.recipe import Recipe, Source
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.plan import hub
from tokenloom.pipeline.plan.shaping import shaping_of
from tokenloom.pipeline.plan.small_files import group_small_files
from tokenloom.pipeline.plan.split_names import (
    plain_purpose_of,
    purpose_of,
    splits_by_names,
)
from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.errors import TokenloomError, UsageError, naming_source, printable
from tokenloom.transforms.core.suffixes import COLUMNAR, formats_named_by
from tokenloom.transforms.storage import Storage, canonical_url, join
from tokenloom.transforms.storage.listing import Listing, file_key, list_input, merged
from tokenloom.transforms.storage.listing.patterns import Pattern
from tokenloom.transforms.storage.store import shown
from tokenloom.transforms.units import TRAIN, Input

if TYPE_CHECKING:
    from tokenloom.transforms.readers import Limits

_FEW_UNITS = 8
_SUBSET_NEEDS_A_DATASET = "--subset needs a whole dataset as an input: hf://datasets/OWNER/NAME"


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
    sources = list(_sources(recipe))
    urls: Iterator[str] = (canonical_url(url) for *_, source in sources for url in source.inputs)
    if recipe.subset and not any(map(hub.is_dataset, urls)):
        raise UsageError(_SUBSET_NEEDS_A_DATASET)
    if recipe.from_split and not (recipe.inputs or TRAIN in recipe.splits):
        raise UsageError("--from-split is for plain inputs. In a source, the key is split.")
    plain: list[Input] = []
    named: list[Input] = []
    skipped: list[str] = []
    for name, split, source in sources:
        own = recipe.of_source(name)
        with naming_source(name):
            urls = map(canonical_url, source.inputs)
            if "subset" in source.options and not any(map(hub.is_dataset, urls)):
                raise UsageError(_SUBSET_NEEDS_A_DATASET)
            listing = merged([_list(url, split, source, own, storage) for url in source.inputs])
        with naming_source(name if source.options else None):
            columns, shaping = own.column, shaping_of(own, storage)
        # A unit size that the user chose stays.
        units = sum(file.size for file in listing.files) / recipe.unit_size
        few = recipe.unit_size == Recipe.unit_size and 1 < units < _FEW_UNITS
        (plain if split == TRAIN else named).extend(
            Input(
                0,
                file,
                columns,
                name,
                listing.splits.get(file.url, split),
                shaping,
                has_few_units=few,
            )
            for file in listing.files
        )
        skipped += listing.skipped
    files = _by_split(plain, named)
    return Inputs(files, group_small_files(files, recipe.unit_size), list(dict.fromkeys(skipped)))


def _sources(recipe: Recipe) -> Iterator[tuple[str | None, str, Source]]:
    """Each with its name and its split. Those for training come first."""
    yield from ((name, TRAIN, source) for name, source in recipe.sources.items())
    if training := (*recipe.inputs, *recipe.splits.get(TRAIN, ())):
        yield None, TRAIN, Source(training, split=recipe.from_split)
    yield from ((None, name, Source(it)) for name, it in recipe.splits.items() if name != TRAIN)


def _list(name: str, split: str, source: Source, recipe: Recipe, storage: Storage) -> Listing:
    """A dataset brings all its splits, unless `--split NAME=` or the source asks for one."""
    if hub.is_dataset(url := canonical_url(name)):
        listing = hub.list_dataset(url, recipe.subset, storage)
    else:
        listing = list_input(url, storage, exclude=recipe.output)
    splits = listing.splits or (_splits_by_names(url, listing) if source.split else {})
    own, wanted = list(dict.fromkeys(splits.values())), source.split or split
    if len(own) < 2 and not source.split:
        return replace(listing, splits={})
    if wanted not in own:
        is_plain = name in (*recipe.inputs, *recipe.splits.get(TRAIN, ()))
        raise _no_such_split(url, wanted, own, split, is_plain)
    if not source.split and name not in recipe.splits.get(split, ()):
        return listing
    of_no_split = [it.url for it in listing.files if it.url not in splits]
    return Listing([it for it in listing.files if splits.get(it.url) == wanted], of_no_split)


def _splits_by_names(name: str, listing: Listing) -> dict[str, str]:
    """By URL, for a folder or a glob that holds train/ and test/, say."""
    folders = join(name, ""), Pattern.parse(name).prefix
    urls = {
        file.url.removeprefix(folder): file.url
        for file in listing.files
        if (folder := next(filter(file.url.startswith, folders), None))
    }
    found = {path: split for split, paths in splits_by_names(list(urls)).items() for path in paths}
    # `datasets` knows neither "Train" nor "split=train".
    found = found or {path: split for path in urls if (split := plain_purpose_of(path))}
    return {urls[path]: split for path, split in found.items()}


def _no_such_split(url: str, wanted: str, own: list[str], split: str, is_plain: bool) -> UsageError:
    """The error for a split that a dataset lacks.

    `split` is the one of the output that the records were to go to.
    """
    if not own:
        return UsageError(
            f'{shown(url)} has no splits to take "{printable(wanted)}" from. Name a dataset or a '
            "folder that has them, or ask for no split."
        )
    alike = [it for it in own if purpose_of(it) == purpose_of(wanted)] or own
    example = shown(next((it for it in alike if "sft" in it), alike[0]))
    if split != TRAIN:
        remedy = f"Give it its own name: --split {shlex.quote(f'{example}={shown(url)}')}"
    elif is_plain:
        remedy = f"Choose one, as with --from-split {example}"
    else:
        remedy = f"Choose one in the source, as with split: {example}"
    return UsageError(
        f'{shown(url)} has no split "{printable(wanted)}", but {shown(", ".join(own))}. {remedy}'
    )


def _by_split(plain: list[Input], named: list[Input]) -> list[Input]:
    """Training first, without any file that another split has, then validation and the rest.

    Those `named` by `--split` lose the split that they have in their dataset.
    """
    moved = {file_key(it.file) for it in named}
    others = [it for it in plain if it.split != TRAIN and file_key(it.file) not in moved] + named
    held_out = {file_key(it.file): it.split for it in others}
    training = [it for it in plain if it.split == TRAIN and file_key(it.file) not in held_out]
    left = {it.source for it in training}
    for input in plain:
        if input.split == TRAIN and input.source not in left:
            raise UsageError(
                f"{shown(input.file.url)} is in the split {held_out[file_key(input.file)]}, which "
                f"leaves {input.source or 'the run'} no file to train on. Name other files."
            )
    others.sort(key=lambda input: (input.split != "validation", input.split))
    return [replace(input, position=at) for at, input in enumerate([*training, *others])]


def class_names(inputs: Sequence[Input], storage: Storage, limits: "Limits") -> tuple[str, ...]:
    """The names of the label ids, from a `ClassLabel` in the metadata of Parquet or Arrow files.

    Empty where no file has them. Files that disagree are an error, since their ids would be mixed.
    """
    # Late, since the runner starts after the inputs are listed and should not wait for NumPy.
    from tokenloom.transforms import readers
    from tokenloom.transforms.normalize.roles import find_key

    def names_in(input: Input) -> tuple[str, ...]:
        field = input.columns.get(Role.LABEL, "label")
        # A label that the user computes has ids of its own.
        if input.shaping.map or find_key(dict(input.shaping.set), field):
            return ()
        by_column = readers.class_names(input.file, storage, limits)
        return by_column.get(find_key(by_column, field) or field, ())

    # A file that is named as another format is not worth opening for metadata.
    tables = [it for it in inputs if set(formats_named_by(it.file.url)[-1:]) <= set(COLUMNAR)]
    found = zip(in_parallel(names_in, tables), tables, strict=True)
    files = {names: shown(input.file.url) for names, input in found if names}
    if len(files) > 1:
        (ours, one), (theirs, other) = list(files.items())[:2]
        id, a, b = next((n, a, b) for n, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b)
        a, b = (f'"{printable(name)}"' if name else "no class" for name in (a, b))
        raise TokenloomError(
            f"The label {id} is {a} in {one}, but {b} in {other}. Give the files the same classes, "
            "or turn each id into its name with --map."
        )
    return next(iter(files), ())
