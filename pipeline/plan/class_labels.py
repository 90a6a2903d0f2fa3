"""The label names that `datasets` keeps in a Parquet or Arrow file, as a `ClassLabel`."""

from tokenloom.pipeline.parallel import in_parallel
from tokenloom.transforms import readers
from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.normalize.roles import find_key
from tokenloom.transforms.storage import Storage


def stated_labels(inputs: list[Input], storage: Storage, limits: readers.Limits) -> tuple[str, ...]:
    """In the order of their ids. Empty where the first file of no source or split states any."""

    def names_in(input: Input) -> tuple[str, ...]:
        field = input.columns.get(Role.LABEL, "label")
        # A label that the user computes need not mean what the file's own did.
        if input.shaping.map or field in dict(input.shaping.set):
            return ()
        by_column = readers.class_names(input.file, storage, limits)
        return by_column.get(find_key(by_column, field) or "", ())

    filled = [input for input in inputs if input.file.size]
    firsts = {(input.source, input.split): input for input in reversed(filled)}
    if not any(map(names_in, firsts.values())):
        return ()
    files: dict[tuple[str, ...], str] = {}
    for input, names in zip(filled, in_parallel(names_in, filled), strict=True):
        if names:
            files.setdefault(names, input.names[0])
    if len(files) > 1:
        first, second, *_ = files.values()
        raise TokenloomError(
            f"{first} and {second} give their label ids different names, so one id would mean two "
            "classes. Cast them to one ClassLabel, or list label_names in the recipe if the ids "
            "do mean the same."
        )
    return next(iter(files))
