"""What the layouts' names say about a set of fields. The readers find records and headers by it."""

from collections.abc import Iterable

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.normalize.layout import Names, Reading
from tokenloom.transforms.normalize.layouts import LAYOUTS, tree
from tokenloom.transforms.normalize.roles import matches
from tokenloom.transforms.normalize.values import fold

# A tree's fields are those of a turn.
_OF_RECORDS = [layout for layout in LAYOUTS if layout not in tree.LAYOUTS]


def _names(parts: Iterable[Names], *roles: Role) -> frozenset[str]:
    return frozenset(name for it in parts for role in roles or it for name in it.get(role, ()))


_REQUIRED = [layout.required for layout in _OF_RECORDS]
_OPTIONAL = [layout.optional for layout in _OF_RECORDS]
_FAMILIAR = _names(_REQUIRED + _OPTIONAL)
_TOOLS = _names(_OPTIONAL, Role.TOOLS)
_ADDITIONS = _names(_OPTIONAL)
_LISTS = _names((it.required for it in _OF_RECORDS if not it.fits), Role.MESSAGES) | _names(
    _REQUIRED, Role.CANDIDATES
)


def count_familiar(names: Iterable[str], with_tools: bool = True) -> int:
    """How many are names of a layout's fields.

    >>> count_familiar(["id", " Query", "responses"])
    2
    """
    return len(set(map(fold, names)) & (_FAMILIAR if with_tools else _FAMILIAR - _TOOLS))


def is_optional(name: str) -> bool:
    """Whether it adds to a record, as "system" does."""
    return fold(name) in _ADDITIONS


def may_list_records(name: str) -> bool:
    """Names such as "conversations" and "responses" suit a record's field and a list of records."""
    return fold(name) in _LISTS


def fit_a_layout(names: Iterable[str]) -> bool:
    return bool(matches(tuple(names), {}, Reading(Task.AUTO)))
