"""Jinja's sandbox as `--where` and `--set` have it: what a missing value does, and what prints."""

import json
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Undefined
from jinja2.ext import loopcontrols
from jinja2.runtime import Context

from tokenloom.transforms.chat.sandbox.limits import BoundedSandbox
from tokenloom.transforms.core.numbers import SpelledFloat
from tokenloom.transforms.normalize.values import quoted, unpacked
from tokenloom.transforms.shaping import patterns
from tokenloom.transforms.shaping.cells import ScalarCell, StructureCell, typed, value_of


class Missing(StrictUndefined):
    """A value that is absent or null, which Parquet and CSV cannot tell apart.

    It is false and equals `none`. To print it or compute with it is an error.
    """

    __slots__ = ()

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return _is_missing(other)

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not _is_missing(other)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(None)

    def __float__(self) -> NoReturn:
        """The error that makes the filters `int` and `float` give their default, as for `none`."""
        raise TypeError(self._undefined_message)

    __int__ = __float__


def missing(name: object) -> Missing:
    return Missing(f"{quoted(name)} is missing or null")


def to_text(value: Any) -> str:
    """What `{{ value }}` prints. A number from the data keeps its spelling."""
    if type(value) is str:
        return value
    if value is None:
        raise ValueError("a null value cannot be printed")
    return value.spelling if isinstance(value, SpelledFloat) else str(to_data(value))


def to_data(value: Any) -> Any:
    """A result as the plain value that a record can hold. A cell is its text again."""
    if isinstance(value, str | StructureCell | Undefined):
        return str(value)
    if value is None or isinstance(value, int | float | bytes):
        return value
    if isinstance(value, dict):
        return {to_text(key): to_data(item) for key, item in value.items()}
    if isinstance(value, Iterable):
        return [to_data(item) for item in value]
    raise TypeError(f"a {type(value).__name__} is not data")


def _is_missing(value: Any) -> bool:
    return value_of(value) is None or isinstance(value, Undefined)


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if _is_missing(value) or (boolean and not value) else value


def _to_json(value: Any, indent: int | None = None) -> str:
    """The `tojson` filter. Jinja's own would escape for HTML and sort the keys."""
    data = value if isinstance(value, StructureCell) else to_data(value_of(value))
    return json.dumps(data, ensure_ascii=False, indent=indent)


def _on_value(test: Any) -> Callable[..., bool]:
    return lambda *values: test(*map(value_of, values))


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(value: Any, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            raise TypeError(f"a pattern takes no {min(keywords)}. Begin it with (?i) or (?m)")
        return function(to_text(value), *map(to_text, arguments))

    return call


def _spellings(value: Any) -> tuple[Any, ...]:
    """An id as it is, and as the number or the text that another file may have for it.

    >>> _spellings("13"), _spellings(13.0), _spellings("u13")
    (('13', 13), (13.0, '13'), ('u13',))
    """
    if isinstance(value, str):
        number = value_of(typed(str(value)))
        return (value, number) if type(number) in (int, float) else (value,)
    is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    return (value, str(int(value))) if is_whole else (value,)


def _same_id(value: Any, other: Any) -> bool:
    if isinstance(value, str) and isinstance(other, str):
        return bool(value == other)
    return any(it in _spellings(other) for it in _spellings(value))


def _among_ids(value: Any, others: Any) -> bool:
    if isinstance(others, frozenset) and not isinstance(value, Hashable):
        return False
    if isinstance(others, list | tuple | dict | frozenset | range):
        return any(it in others for it in _spellings(value))
    return value in others


def _key_in(mapping: dict[Any, Any], key: Any) -> Any:
    """The key to look up. For a cell that is its text if `mapping` has it, else its value."""
    return key.value if isinstance(key, ScalarCell) and key not in mapping else key


class RecordSandbox(BoundedSandbox):
    def __init__(self) -> None:
        filters: dict[str, Callable[..., Any]] = {
            "default": _default,
            "d": _default,
            "join": self.join,
            "string": to_text,
            "tojson": _to_json,
            **{name: _on_text(function) for name, function in patterns.FILTERS.items()},
        }
        super().__init__(
            filters, undefined=Missing, keep_trailing_newline=True, extensions=[loopcontrols]
        )
        # The same record must always give the same row.
        del self.filters["random"]
        self.functions = {name: self.globals[name] for name in ("range", "dict", "namespace")}
        self.globals.clear()
        for name in (
            "number",
            "integer",
            "float",
            "boolean",
            "true",
            "false",
            "odd",
            "even",
            "divisibleby",
        ):
            self.tests[name] = _on_value(self.tests[name])
        self.tests |= {
            "none": _is_missing,
            "undefined": _is_missing,
            "defined": lambda value: not _is_missing(value),
            **{name: _on_text(function) for name, function in patterns.TESTS.items()},
            # --exclude puts these in place of == and `in`.
            "_same_id": _same_id,
            "_other_id": lambda value, other: not _same_id(value, other),
            "_among_ids": _among_ids,
        }

    def getitem(self, obj: Any, argument: Any) -> Any:
        """`obj[argument]`, and never an attribute: `order.items` is not the method of a dict."""
        if isinstance(argument, Undefined):
            argument._fail_with_undefined_error()
        if isinstance(obj, str) and isinstance(argument, str):
            # A key leads into JSON in a string, as a path of --column does.
            obj = unpacked(obj)
        if isinstance(obj, dict):
            found = obj.get(_key_in(obj, argument))
        elif isinstance(obj, str | list | tuple):
            try:
                found = obj[argument]
            except (TypeError, IndexError):
                found = None
        elif isinstance(obj, Undefined):
            return obj
        else:
            return super().getitem(obj, argument)
        return missing(argument) if found is None else found

    def getattr(self, obj: Any, attribute: str) -> Any:
        """The method in a call such as `text.lower()`. Any other `a.b` goes to `getitem`."""
        if isinstance(obj, dict) and attribute == "get":
            return lambda key, default=None: _default(self.getitem(obj, key), default)
        if isinstance(obj, StructureCell) and not hasattr(obj, attribute):
            obj = obj.text
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """`*`, `**` or `%`, with a cell as its number, so that the limits apply to it."""
        left = value_of(left)
        is_formatting = operator == "%" and isinstance(left, str)
        return super().call_binop(
            context, operator, left, right if is_formatting else value_of(right)
        )

    def join(self, items: Iterable[Any], d: str = "", attribute: Any = None) -> str:
        for key in () if attribute is None else str(attribute).split("."):
            items = [self.getitem(item, int(key) if key.isdecimal() else key) for item in items]
        return to_text(d).join(map(to_text, items))
