"""What a profile consists of."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.writers import Format


@dataclass(frozen=True)
class ProfileRequest:
    task: Task
    format: Format
    packed: bool
    padded: bool
    extra_columns: bool


@dataclass(frozen=True)
class ProfileSpec:
    tasks: tuple[Task, ...]
    # Why the trainer cannot take such rows and what to do, or None.
    objection: Callable[[ProfileRequest], str | None]
    apply: Callable[[pa.Table, Task], pa.Table]
    undo: Callable[[pa.Table, Task], pa.Table]
    # Sets of columns that only this profile writes.
    marks: tuple[set[str], ...]


def exchange(rows: pa.Table, old: Iterable[str], new: Mapping[str, pa.Array]) -> pa.Table:
    """The new columns, then those of `rows` that are not old."""
    rest = rows.drop_columns(list(old))
    if clashes := [name for name in new if name in rest.column_names]:
        raise UsageError(
            f'The profile writes a column "{clashes[0]}" of its own. Leave it out of --carry.'
        )
    return pa.table({**new, **dict(zip(rest.column_names, rest.columns, strict=True))})
