"""Reads one field's value as text or as structure, and never guesses a type."""

import ast
import functools
import re
import threading
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.nesting import MAX_NESTING, is_too_deep, too_deep
from tokenloom.transforms.core.numbers import SpelledFloat
from tokenloom.transforms.core.rejects import Reason, Rejected

_decode_json = msgspec.json.Decoder().decode
# Neither `catch_warnings` nor the parser of Python 3.11 may be used by two threads at once.
_PARSING_PYTHON = threading.Lock()
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|-")
_BOOLEANS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Python puts double quotes around a string with an apostrophe, so its lists can start as JSON does.
_PYTHON_LITERAL = re.compile(r"""\s*[\[{][\s\[({]*(?:"(?:[^"\\]|\\.)*+"[\s,\[\]]*+)*+'""")
# NumPy prints no comma between an array's items, and wraps an inner one as array([], dtype=object).
# Strings are matched to be passed over.
_NUMPY_SPELLING = re.compile(
    r"""
      (?P<string> '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" )
    | (?P<gap> (?<=[}\]'"]) \s+ (?=[{\['"]) )
    | \barray(?=\() | ,\s*dtype=object(?=\))
    """,
    re.VERBOSE,
)


def fold(name: object) -> str:
    """A field's or a role's name, without the case and the spaces that people vary.

    >>> fold(" Text Pair")
    'text_pair'
    """
    return "_".join(str(name).casefold().split())


@functools.lru_cache(maxsize=4096, typed=True)
def snake_case(key: object) -> str:
    """
    >>> snake_case("functionCall"), snake_case("fine-grained_score"), snake_case(" FROM")
    ('function_call', 'fine_grained_score', 'from')
    """
    return fold(_WORD_BREAK.sub("_", str(key)))


def quoted(value: object) -> str:
    """The user's data, shortened and made safe for an error message."""
    text = str(value)
    return f'"{printable(text[:60])}{"..." if len(text) > 60 else ""}"'


def listed(names: Iterable[object]) -> str:
    """
    >>> listed(["a", "b", "c"])
    '"a", "b" and "c"'
    """
    words = [quoted(name) for name in names]
    if len(words) > 20:
        words[20:] = [f"{len(words) - 20} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def kind_of(value: object) -> str:
    if value is None:
        return "null"
    kinds = {dict: "an object", list: "a list", str: "text", bytes: "binary", bool: "a boolean"}
    return kinds.get(type(value), "a number")


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or value == {}


def is_missing(value: object) -> bool:
    """Blank, or the NaN that data frames have for null."""
    return is_blank(value) or value != value


def as_boolean(value: object) -> bool | None:
    """The boolean that a value spells, the same for a CSV cell and for JSON. Else None.

    >>> as_boolean(" TRUE"), as_boolean(0), as_boolean("good")
    (True, False, None)
    """
    return _BOOLEANS.get(str(value).strip().lower())


def as_text(value: Any, field: str) -> str:
    """Text as it is, and any other single value as it is spelled.

    >>> [as_text(value, "answer") for value in ("007", 4, 2.5, True)]
    ['007', '4', '2.5', 'true']
    """
    if type(value) is str:
        return value
    if value is None or value != value:  # NaN is how data frames say null.
        raise Rejected(Reason.MISSING_FIELD, f"{quoted(field)} is null, and must be text.")
    if isinstance(value, dict | list | tuple | bytes):
        raise Rejected(
            Reason.INVALID_FIELD,
            f"{quoted(field)} is {kind_of(value)}, and must be text. "
            "--column reaches inside a field, as in ROLE=field.key or ROLE=field.0.",
        )
    if isinstance(value, SpelledFloat):
        return value.spelling
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_optional_text(value: Any, field: str) -> str:
    """Empty for a value that is null or blank."""
    if type(value) is str:
        return "" if value.isspace() else value
    return "" if is_missing(value) else as_text(value, field)


def as_prompt(value: Any, field: str) -> str:
    text = as_text(value, field)
    if not text or text.isspace():
        raise Rejected(
            Reason.EMPTY_PROMPT,
            f"{quoted(field)} is empty. To train on the answers alone, use --task text and name "
            "their field with --column text=FIELD.",
        )
    return text


def as_answer(value: Any, field: str) -> str:
    text = as_text(value, field)
    if not text or text.isspace():
        raise Rejected(
            Reason.EMPTY_ANSWER, f"{quoted(field)} is empty, so there is nothing to train on."
        )
    return text


def as_structure(value: Any, field: str, reason: Reason = Reason.INVALID_FIELD) -> Any:
    """Unpacks a list or an object that was stored in a string, as CSV cells must be.

    >>> as_structure('[{"a": null}]', "tools"), as_structure("[{'a': None}]", "tools")
    ([{'a': None}], [{'a': None}])
    """
    if not isinstance(value, str):
        return value
    try:
        structure = _decode_json(_as_json(value))
    except RecursionError:
        raise too_deep() from None
    except (msgspec.DecodeError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or _has_lone_surrogate(value):
            detail = f"The JSON inside {quoted(field)} holds half of a surrogate pair."
            raise Rejected(Reason.INVALID_TEXT, detail) from None
        detail = f"{quoted(field)} must hold JSON, and holds {quoted(value)} ({error})."
        raise Rejected(reason, detail) from None
    if value.count("[") + value.count("{") > MAX_NESTING and is_too_deep(structure):
        raise too_deep()
    return structure


def as_list(value: Any, field: str) -> list[Any]:
    """The items of a list, however it is stored. A single item is a list of one.

    >>> as_list({"role": ["user", "assistant"]}, "messages")
    [{'role': 'user'}, {'role': 'assistant'}]
    """
    value = as_structure(value, field)
    if not isinstance(value, dict):
        return list(value) if isinstance(value, list | tuple) else [value]
    # Some Arrow files hold a list of objects as an object of lists.
    columns = list(value.values())
    if columns and all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns):
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    return [value]


def unpacked(value: Any) -> Any:
    """The list or object that a string holds. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(Rejected):
            return as_structure(value, "")
    return value


def _as_json(text: str) -> str | bytes:
    """Turns Python's or NumPy's spelling, which pandas writes to CSV, into JSON."""
    if not _PYTHON_LITERAL.match(text):
        return text
    python = _NUMPY_SPELLING.sub(lambda it: "," if it["gap"] else it["string"] or "", text.strip())
    try:
        with _PARSING_PYTHON, warnings.catch_warnings(action="ignore"):
            literal = ast.literal_eval(python)
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return text
    try:
        return msgspec.json.encode(literal)
    except TypeError:
        return text


def _has_lone_surrogate(json_text: str) -> bool:
    """Whether the text would be JSON but for its escaped surrogates."""
    try:
        _decode_json(_ESCAPED_SURROGATE.sub(r"\\u00", json_text))
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def folded_keys(value: dict[Any, Any]) -> dict[str, Any]:
    """A copy with its keys in snake case, and without the null ones that tables add."""
    return {snake_case(key): item for key, item in value.items() if item is not None}


def take(keys: dict[str, Any], *names: str) -> tuple[str, Any]:
    """Removes the first of `names` that has a value, and returns it with its name."""
    for name in names:
        if name in keys and not is_blank(keys[name]):
            return name, keys.pop(name)
    return names[0], keys.pop(names[0], None)
