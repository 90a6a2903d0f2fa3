"""Checks the entries of the options that are mappings, such as `--column`."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tokenloom.transforms.core.choices import Kind, Role
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.rules import ALL_KINDS

Entries = list[tuple[Any, Any]]


def columns(entries: Entries) -> dict[Role, str]:
    """The field of each role. An empty field switches its role off."""
    roles = [role.value for role in Role]
    for role, _ in entries:
        if role not in roles:
            raise UsageError(f'--column has no role "{role}". The roles: {", ".join(roles)}.')
    return {Role(role): "" if name is None else str(name) for role, name in entries}


def templates(entries: Entries) -> dict[str, str]:
    for field, template in entries:
        if template is None or isinstance(template, Mapping | list):
            raise UsageError(f'set: the template of "{field}" must be text. In YAML, quote it.')
    return {str(field).strip(): str(template) for field, template in entries}


def splits(entries: Entries) -> dict[str, tuple[Any, ...]]:
    """The inputs of each split. A name that is given again gets further inputs."""
    found: dict[str, tuple[Any, ...]] = {}
    for name, inputs in entries:
        # What `datasets` allows, and it becomes part of file names.
        if not re.fullmatch(r"\w+", str(name), re.ASCII) or str(name).lower() == "all":
            raise UsageError(f'A split cannot be named "{name}". Use letters, digits and _.')
        found[str(name)] = (*found.get(str(name), ()), *as_list(inputs))
    return found


def loss_weights(entries: Entries) -> dict[str, float]:
    """The weight of each kind that is named. A bare weight is a factor for all.

    >>> loss_weights([("answer", "2"), (None, 0.5)])
    {'all': 0.5, 'answer': 2.0}
    """
    kinds, found = [*(kind.value for kind in Kind), ALL_KINDS], {}
    for kind, value in entries:
        if kind is not None and kind not in kinds:
            raise UsageError(f'--loss-weight has no kind "{kind}". The kinds: {", ".join(kinds)}.')
        try:
            weight = found[kind or ALL_KINDS] = float(value)
        except (TypeError, ValueError, OverflowError):
            weight = math.nan
        if not 0 <= weight < math.inf:
            raise UsageError(
                f'--loss-weight takes KIND=W, as in reasoning=0.5, and "{value}" is no weight. '
                "Give a finite number of at least 0."
            )
    return dict(sorted(found.items()))


def settings(entries: Entries) -> dict[str, Any]:
    """A value that is JSON is read as that, since a flag can give only text.

    >>> settings([("max_pixels", "50176"), ("do_resize", "False"), ("strategy", "full")])
    {'max_pixels': 50176, 'do_resize': False, 'strategy': 'full'}
    """
    found = {}
    for key, value in entries:
        with contextlib.suppress(TypeError, ValueError):
            value = json.loads(value.lower() if value in ("True", "False") else value)
        found[str(key)] = value
    return found


def as_list(value: Any) -> list[Any]:
    """One value or several as a list, with paths as text."""
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    items = value if several else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
