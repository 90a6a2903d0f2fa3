"""Finds the strings in a raw or a canonical record."""

from typing import Any

import msgspec


def strings_in(value: Any, keys: bool = False) -> list[str]:
    """Those at any depth, the outer ones first. With `keys`, the keys of objects too.

    >>> strings_in({"turns": [{"text": "Hi."}], "id": "a"})
    ['a', 'Hi.']
    """
    strings, values = [], [value]
    for value in values:
        if isinstance(value, str):
            strings.append(value)
        elif isinstance(value, dict):
            values += value.values()
            if keys:
                values += value
        elif isinstance(value, (list, tuple)):
            values += value
        elif isinstance(value, msgspec.Struct):
            values += msgspec.structs.astuple(value)
    return strings
