"""Checks expressions against sampled records: a field that none has, or one of another type."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.normalize.remedies import spelled
from tokenloom.transforms.normalize.values import fold, listed, quoted, unpacked
from tokenloom.transforms.readers.format import UntypedRecord
from tokenloom.transforms.shaping import expressions_of
from tokenloom.transforms.shaping.cells import ScalarCell, typed
from tokenloom.transforms.shaping.expressions import Expression, FieldPath

_MOST_NAMES = 1000


def check_fields(shaping: Shaping, records: Iterable[dict[str, Any]], file_name: str) -> None:
    """Raises if an expression reads a field that no record has. It stops once each has occurred.

    A field with a `default` or an `is defined` may be absent, unless its name looks misspelt.
    """
    unseen = dict(_read_paths(shaping))
    # For each path that is unseen: how many of its keys were found, and what stood there instead.
    nearest: dict[FieldPath, tuple[int, dict[str, None]]] = {}
    for record in records:
        for path in list(unseen):
            depth, last = _follow(path, record)
            keys = last if isinstance(last, dict) else ()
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
            message += f" Did you mean {spelled((*path[:depth], close))}?"
        if names:
            owner = f" of {quoted('.'.join(path[:depth]))}" if depth else ""
            message += f" The fields{owner} are {listed(names)}."
        if not (close or depth or expression.field):
            message += f" If it is text, quote it: {quoted(path[0])}. A null is written none."
        raise TokenloomError(printable(message))


def value_at(path: FieldPath, record: dict[str, Any]) -> Any:
    """The value of a field, or None where it is absent, null or an empty cell."""
    depth, value = _follow(path, record)
    is_empty = isinstance(value, ScalarCell) and value.value is None
    return None if depth < len(path) or is_empty else value


def never_equal(where: str, records: Sequence[dict[str, Any]]) -> Iterator[tuple[str, bool]]:
    """Each field that `where` compares with a number though it holds text, or the reverse, and
    whether it holds text.

    >>> list(never_equal("user != 7 and lang == 'en'", [{"user": "8", "lang": "en"}]))
    [('user', True)]
    """
    for path, constants in expressions_of(where, ())[0].compared.items():
        values = (value_at(path, record) for record in records)
        kinds = {isinstance(constant, str) for constant in constants}
        # A cell equals both its text and its number.
        unfit = (it for it in values if type(it) in (str, int) and isinstance(it, str) not in kinds)
        if (value := next(unfit, None)) is not None:
            yield spelled(path), isinstance(value, str)


def _read_paths(shaping: Shaping) -> Iterator[tuple[FieldPath, Expression]]:
    """The fields that the expressions read, without those that an earlier `--set` makes."""
    made = set()
    for expression in expressions_of(shaping.where, shaping.set):
        yield from ((it, expression) for it in sorted(expression.paths) if it and it[0] not in made)
        made.add(expression.field)


def _follow(path: FieldPath, record: dict[str, Any]) -> tuple[int, Any]:
    """How many keys of the path the record has, and the value that they lead to."""
    value: Any = record
    for depth, key in enumerate(path):
        value = unpacked(value)
        if not isinstance(value, dict) or key not in value:
            return depth, value
        value = typed(value[key]) if isinstance(value, UntypedRecord) else value[key]
    return len(path), value


def _closest(name: str, names: Sequence[str], cutoff: float) -> str | None:
    by_folded = {fold(each): each for each in names}
    found = difflib.get_close_matches(fold(name), by_folded, 1, cutoff)
    return by_folded[found[0]] if found else None
