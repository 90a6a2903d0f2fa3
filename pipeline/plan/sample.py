"""The task and some records of the input, read before any worker starts."""

from dataclasses import dataclass, fields

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.transforms import readers
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import Record, Records
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.normalize import detect_task, named_fields, normalize
from tokenloom.transforms.storage import Storage, redact

_FILES_SAMPLED_IN_A_SOURCE = 8
_RECORDS_SAMPLED_IN_A_FILE = 100


@dataclass(frozen=True)
class Sample:
    task: Task
    records: Records


def limits_of(recipe: Recipe) -> readers.Limits:
    stated = {field.name: getattr(recipe, field.name, None) for field in fields(readers.Limits)}
    return readers.Limits(**{name: value for name, value in stated.items() if value is not None})


def take_sample(recipe: Recipe, inputs: list[Input], storage: Storage) -> Sample:
    """Reads the heads of a few files from all over each source."""
    tasks: dict[Task, str] = {}
    records: list[Record] = []
    heads = [
        (input, readers.head(input.file, storage, limits_of(recipe), _RECORDS_SAMPLED_IN_A_FILE))
        for input in _spread_over_sources([input for input in inputs if input.file.size])
    ]
    # A --column may serve one file, while the others have a layout of their own.
    named = {field for input, head in heads for field in named_fields(head, input.columns)}
    for input, head in heads:
        name = redact(input.file.url)
        if head.values or head.rejects:
            task = detect_task(head, input.columns, recipe.task, name, named)
            tasks.setdefault(task, name)
            records += normalize(head, input.columns, task).values
    if not tasks:
        raise TokenloomError(f"{redact(inputs[0].file.url)} holds no record. Check the input.")
    if len(tasks) > 1:
        found = ", and ".join(f"{name} holds {task} records" for task, name in tasks.items())
        raise TokenloomError(f"{found}. An output has one task: run them apart.")
    return Sample(next(iter(tasks)), Records(records, list(range(1, len(records) + 1))))


def _spread_over_sources(inputs: list[Input]) -> list[Input]:
    by_source: dict[str | None, list[Input]] = {}
    for input in inputs:
        by_source.setdefault(input.source, []).append(input)
    return [
        input
        for files in by_source.values()
        for input in files[:: -(-len(files) // _FILES_SAMPLED_IN_A_SOURCE)]
    ]
