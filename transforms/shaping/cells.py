"""The cells of a table without types, such as CSV, as expressions see them.

A cell prints as it was written, and otherwise acts as the value that JSON would hold.

>>> score = typed("1.50")
>>> score > 1, score + 1, score == "1.50", f"{score}"
(True, 2.5, True, '1.50')
>>> typed('["a", "b"]')[1], bool(typed("FALSE")), typed("007") == 7
('b', False, True)
"""

import operator
import re
from collections.abc import Callable
from typing import Any

from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.normalize.values import as_structure

# The exponent is short, so that a hash such as 12e45678 stays text.
_SCALAR = re.compile(
    r"""\ *(?:
          (?P<int> [-+]?[0-9]{1,300} )
        | (?P<float> [-+]?(?:[0-9]{1,300}+\.?[0-9]{0,300}|\.[0-9]{1,300})(?:e[-+]?[0-9]{1,2})? )
        | (?P<bool> true|false )
    )\ *""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_PARSERS: dict[str | None, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "bool": lambda text: text.strip().lower() == "true",
}


def _binary(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    """An operator for a cell, which uses its text if the other operand is text, else its value."""

    def method(cell: "ScalarCell", other: Any) -> Any:
        own: Any = cell.value
        if isinstance(other, ScalarCell):
            other = other.value
        elif isinstance(other, str):
            own = str(cell)
        return operation(other, own) if reflected else operation(own, other)

    return method


def _of_value(operation: Callable[..., Any]) -> Any:
    return lambda cell, *arguments: operation(cell.value, *arguments)


class ScalarCell(str):
    """A number, a boolean, or an empty cell, whose value is None.

    The sandbox itself takes care of `*`, `**` and `%`.
    """

    value: int | float | bool | None

    __hash__ = str.__hash__
    __eq__, __ne__ = _binary(operator.eq), _binary(operator.ne)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __add__, __radd__ = _binary(operator.add), _binary(operator.add, True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _binary(operator.floordiv, True)
    __bool__, __int__, __float__ = _of_value(bool), _of_value(int), _of_value(float)
    __neg__, __abs__, __round__ = _of_value(operator.neg), _of_value(abs), _of_value(round)
    __index__ = _of_value(operator.index)

    def lower(self) -> str:
        """The text in lower case, as Jinja's `max`, `min` and `sort` ask for. A number stays
        one."""
        lowered = super().lower()
        return self if lowered == str(self) else lowered


class StructureCell:
    """A list or an object that a cell holds as JSON."""

    text: str

    def __str__(self) -> str:
        return self.text


class _ListCell(StructureCell, list[Any]):
    pass


class _DictCell(StructureCell, dict[str, Any]):
    pass


def typed(text: Any) -> Any:
    """A cell as the number, boolean or structure that it spells. Anything else is unchanged."""
    if type(text) is not str:
        return text
    if not text or (match := _SCALAR.fullmatch(text)):
        scalar = ScalarCell(text)
        scalar.value = _PARSERS[match.lastgroup](text) if text and match else None
        return scalar
    if text[0] not in "[{" or text[-1] not in "]}":
        return text
    try:
        value = as_structure(text, "")
    except Rejected:
        return text
    structure = _ListCell(value) if isinstance(value, list) else _DictCell(value)
    structure.text = text
    return structure


def value_of(value: Any) -> Any:
    return value.value if isinstance(value, ScalarCell) else value
