"""Which layout a set of field names has.

Finds the fields that `--column` names, also inside other fields.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping
from tokenloom.transforms.normalize.content import MEDIA
from tokenloom.transforms.normalize.layout import Fields, Layout, Raw
from tokenloom.transforms.normalize.layouts import LAYOUTS
from tokenloom.transforms.normalize.layouts.chat import MESSAGES
from tokenloom.transforms.normalize.values import as_structure, fold, listed, quoted

# The field that plays each role. Empty where the role is switched off.
Columns = Mapping[Role, str]

# Two words for the answer: either names it in a layout that uses the other.
_TWIN = {Role.COMPLETION: Role.OUTPUT, Role.OUTPUT: Role.COMPLETION}


@dataclass(frozen=True, slots=True)
class Match:
    layout: Layout
    fields: Fields
    # Fields such as "images", without which the example would make no sense.
    media: tuple[str, ...]


def paths_of(columns: Columns) -> list[str]:
    return [path for path in columns.values() if path]


def is_read(
    field: str, columns: Columns, shaping: Shaping = NO_SHAPING, has_keys: bool = False
) -> bool:
    """False where a top-level field's value cannot matter, so a reader may put None there.

    `has_keys` says that the value holds objects, whose keys may name media or a loss mark.

    >>> is_read("Prompt", {}), is_read("id", {}), is_read("qa", {Role.OUTPUT: "qa.0.answer"})
    (True, False, True)
    """
    name = fold(field)
    known = (names for it in LAYOUTS for names in (*it.required.values(), *it.optional.values()))
    return bool(
        has_keys
        or shaping.map
        or shaping.where
        or shaping.set
        or MEDIA.fullmatch(name)
        or any(name in names for names in known)
        or any(f"{fold(path)}.".startswith(f"{name}.") for path in paths_of(columns))
    )


def match(keys: Sequence[str], columns: Columns, task: Task) -> Match | None:
    """Of the layouts that fit, the first of those that use most of `columns`."""
    named = {find_key(keys, name) for name in paths_of(columns)}
    bound = [(layout, _bind(layout, keys, columns)) for layout in _serving(task)]
    fitting = [(layout, roles) for layout, roles in bound if roles.keys() >= layout.required.keys()]
    if not fitting:
        return None
    layout, roles = max(fitting, key=lambda fit: len(named.intersection(fit[1].values())))
    unused = {str(key) for key in keys if key not in roles.values()}
    fields = Fields(**{role.value: key for role, key in roles.items()}, unused=unused)
    if fields.text or Role.MEDIA in columns:
        return Match(layout, fields, (fields.media,) if fields.media else ())
    return Match(layout, fields, tuple(sorted(key for key in unused if MEDIA.fullmatch(fold(key)))))


def mismatch(keys: Sequence[str], columns: Columns, task: Task) -> Rejected:
    """Why `match` found nothing."""
    found = f"Its fields are {listed(keys)}." if keys else "It has no fields."
    if other := match(keys, columns, Task.AUTO):
        detail = f"This is a {other.layout.tasks[0]} record, and the task is {task}. {found}"
        return Rejected(Reason.WRONG_TASK, detail)
    layout, roles = nearest(keys, columns, task)
    missing = [role for role in layout.required if role not in roles]
    if len(missing) == len(layout.required):
        return Rejected(Reason.UNKNOWN_LAYOUT, f"The record has no known layout. {found}")
    name = _named(missing[0], columns) or layout.required[missing[0]][0]
    return Rejected(Reason.MISSING_FIELD, f"The record has no {quoted(name)}. {found}")


def nearest(keys: Sequence[str], columns: Columns, task: Task) -> tuple[Layout, dict[Role, str]]:
    """The layout with most of its required fields present, and then with fewest missing."""

    def closeness(fit: tuple[Layout, dict[Role, str]]) -> tuple[int, int, int]:
        required, roles = fit[0].required.keys(), fit[1].keys()
        return len(required & roles), -len(required - roles), len(roles)

    return max(((layout, _bind(layout, keys, columns)) for layout in _serving(task)), key=closeness)


def _serving(task: Task) -> list[Layout]:
    return [layout for layout in LAYOUTS if task is Task.AUTO or task in layout.tasks]


def _named(role: Role, columns: Columns) -> str | None:
    """None where the role is left to the usual names."""
    twin = columns.get(_TWIN.get(role, role))
    return columns.get(role) or twin or columns.get(role, twin)


def _bind(layout: Layout, keys: Sequence[str], columns: Columns) -> dict[Role, str]:
    """A role that `--column` names takes that field or none, and no other role takes that field."""
    # With `input=`, a field called "input" must not become a pair's instruction instead.
    taken = {find_key(keys, name or role.value) for role, name in columns.items()}
    free = [key for key in keys if key not in taken]
    roles = {}
    for role, names in {**layout.required, **layout.optional, Role.MEDIA: ()}.items():
        if (named := _named(role, columns)) == "":
            continue
        candidates = [find_key(keys, named)] if named else [find_key(free, name) for name in names]
        if key := next(filter(None, candidates), None):
            roles[role] = key
    return roles


def find_key(keys: Collection[str], name: str) -> str | None:
    """The key spelled exactly so, or else the first that differs only in case and spaces."""
    if name in keys:
        return name
    folded = fold(name)
    return next((key for key in keys if fold(key) == folded), None)


def lift_nested(record: Raw, paths: Iterable[str]) -> Raw:
    """Opens each field that a path leads through, so that what was not asked for keeps a name.

    >>> lift_nested({"id": 1, "qa": [{"q": "Why?", "votes": 2}]}, ["qa.0.q"])
    {'id': 1, 'qa.0.q': 'Why?', 'qa.0.votes': 2}
    """
    lifted = dict(record)
    opened: set[str] = set()
    for path in paths:
        while find_key(lifted, path) is None:
            parent = _longest_parent(lifted, path)
            if parent is None or parent in opened:
                break
            opened.add(parent)
            for key, value in _children(lifted[parent], parent):
                lifted.setdefault(f"{parent}.{key}", value)
    wanted = {find_key(lifted, path) for path in paths}
    # Messages still play their own role when a path picks, say, a label out of them.
    whole = [key for key in opened if fold(key) in MESSAGES[Role.MESSAGES]]
    wanted.update(whole)
    inside_whole = tuple(f"{key}." for key in whole)
    return {
        key: value
        for key, value in lifted.items()
        if key in wanted or not (key in opened or key.startswith(inside_whole))
    }


def _longest_parent(record: Raw, path: str) -> str | None:
    while "." in path:
        path = path.rpartition(".")[0]
        if (key := find_key(record, path)) is not None:
            return key
    return None


def _children(value: Any, field: str) -> Iterable[tuple[object, Any]]:
    try:
        structure = as_structure(value, field)
    except Rejected:
        return ()
    if isinstance(structure, dict):
        return structure.items()
    return enumerate(structure) if isinstance(structure, list) else ()
