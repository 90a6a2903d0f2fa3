"""What a profile provides. To add one, write its `ProfileSpec` and list it in `__init__.py`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import OptionalColumn
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.ragged import Array, Flags
from tokenloom.transforms.writers import Format


@dataclass(frozen=True)
class Padding:
    # The token to pad with.
    id: int = 0
    # With --pad-to-max-length, the length that all rows have when they reach the profile.
    length: int | None = None
    # From --pad-to-multiple.
    multiple: int = 1


@dataclass(frozen=True)
class ProfileRequest:
    """The options of a run that decide whether a trainer can take its rows."""

    task: Task
    format: Format
    packed: bool
    padded: bool
    extra_columns: bool


@dataclass(frozen=True)
class ProfileSpec:
    tasks: tuple[Task, ...]
    # Why the trainer cannot take such rows and what to do, or None.
    problem: Callable[[ProfileRequest], str | None]
    apply: Callable[[pa.Table, Task, Padding], pa.Table]
    undo: Callable[[pa.Table, Task], pa.Table]
    # Whether rows with these column names are in this profile.
    recognises: Callable[[set[str]], bool]
    # The optional columns that it passes on. It refuses rows that need another.
    holds: tuple[OptionalColumn, ...] = ()


def replace_columns(rows: pa.Table, old: Iterable[str], new: Mapping[str, pa.Array]) -> pa.Table:
    """The new columns, then those of `rows` that are not old."""
    rest = rows.drop_columns(list(old))
    if clashes := [name for name in new if name in rest.column_names]:
        raise UsageError(
            f'The profile writes a column "{clashes[0]}" of its own. Leave it out of --carry.'
        )
    return pa.table({**new, **dict(zip(rest.column_names, rest.columns, strict=True))})


def scattered(values: Array, where: Flags, filler: int) -> Array:
    """The values at the flagged positions, and the filler at the others.

    >>> scattered(np.array([7, 8]), np.array([True, False, True]), 0).tolist()
    [7, 0, 8]
    """
    result = np.full(len(where), filler, values.dtype)
    result[where] = values
    return result
