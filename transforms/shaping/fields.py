"""Finds a field that `--where` or `--set` reads and no sampled record has."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.normalize.values import fold, listed, quoted
from tokenloom.transforms.readers.format import UntypedRecord
from tokenloom.transforms.shaping import expressions_of
from tokenloom.transforms.shaping.cells import typed
from tokenloom.transforms.shaping.expressions import Expression, FieldPath

_MOST_NAMES = 1000


def check_fields(shaping: Shaping, records: Iterable[dict[str, Any]], file_name: str) -> None:
    """Takes records until each field has occurred, and raises if they run out first.

    A field with a `default` or an `is defined` may be absent, unless its name looks misspelt.
    """
    unseen = dict(_read_paths(shaping))
    # For each path that is unseen: how many of its keys were found, and what stood there instead.
    nearest: dict[FieldPath, tuple[int, dict[str, None]]] = {}
    for record in records:
        for path in list(unseen):
            depth, keys = _follow(path, record)
            if depth == len(path):
                del unseen[path]
            elif path not in nearest or depth > nearest[path][0]:
                nearest[path] = depth, dict.fromkeys(keys)
            elif depth == nearest[path][0] and len(nearest[path][1]) < _MOST_NAMES:
                nearest[path][1].update(dict.fromkeys(keys))
        if not unseen:
            return
    for path, expression in unseen.items() if nearest else ():
        depth, names = nearest[path][0], list(nearest[path][1])
        may_be_absent = path in expression.optional
        close = _closest(path[depth], names, 0.85 if may_be_absent else 0.6)
        if may_be_absent and not close:
            continue
        message = (
            f"{expression.option} reads {quoted('.'.join(path))}, which is in no record "
            f"sampled from {file_name}."
        )
        if close:
            message += f" Did you mean {_spelled((*path[:depth], close))}?"
        if names:
            owner = f" of {quoted('.'.join(path[:depth]))}" if depth else ""
            message += f" The fields{owner} are {listed(names)}."
        if not (close or depth or expression.field):
            message += f" If it is text, quote it: {quoted(path[0])}. A null is written none."
        raise TokenloomError(printable(message))


def _read_paths(shaping: Shaping) -> Iterator[tuple[FieldPath, Expression]]:
    """Without those that an earlier `--set` makes."""
    made = set()
    for expression in expressions_of(shaping.where, shaping.set):
        yield from ((it, expression) for it in sorted(expression.paths) if it and it[0] not in made)
        made.add(expression.field)


def _follow(path: FieldPath, record: dict[str, Any]) -> tuple[int, Iterable[str]]:
    value: Any = record
    for depth, key in enumerate(path):
        if not isinstance(value, dict) or key not in value:
            return depth, value if isinstance(value, dict) else ()
        value = typed(value[key]) if isinstance(value, UntypedRecord) else value[key]
    return len(path), ()


def _closest(name: str, names: Sequence[str], cutoff: float) -> str | None:
    by_folded = {fold(each): each for each in names}
    found = difflib.get_close_matches(fold(name), by_folded, 1, cutoff)
    return by_folded[found[0]] if found else None


def _spelled(path: FieldPath) -> str:
    """
    >>> _spelled(("meta", "score")), _spelled(("First Name",))
    ('meta.score', 'record["First Name"]')
    """
    steps = (f".{key}" if re.fullmatch(r"[^\W\d]\w*", key) else f'["{key}"]' for key in path)
    return f"record{''.join(steps)}".removeprefix("record.")
