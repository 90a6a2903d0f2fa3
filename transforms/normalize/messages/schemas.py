"""Removes the nulls that a table pads into tool definitions and into the arguments of calls.

Arrow gives every object of a column the keys of all, so after `datasets` has saved a file, each
tool has every other tool's properties as null.
"""

from typing import Any

import msgspec

# Null is a value of its own only under these keywords.
_MAY_BE_NULL = frozenset({"default", "const"})
_HOLD_VALUES = _MAY_BE_NULL | {"enum", "examples"}


def unpadded_tool(tool: dict[str, Any]) -> dict[str, Any]:
    function = tool.get("function")
    if not isinstance(function, dict):
        return tool
    if (schema := _unpadded(function.get("parameters"))) == function.get("parameters"):
        return tool
    kept = {key: value for key, value in function.items() if value is not None}
    return {**tool, "function": {**kept, "parameters": schema}}


def may_hold_null(value: Any) -> bool:
    """Many times faster than a walk, which few records then need."""
    try:
        return b":null" in msgspec.json.encode(value)
    except (TypeError, ValueError, OverflowError):
        return True


def _unpadded(schema: Any, of_names: bool = False) -> Any:
    """A schema without the nulls that a table padded into it. `of_names` says that the keys are the
    names of properties, and not keywords.

    >>> _unpadded({"properties": {"a": {"enum": None, "default": None}, "default": None}})
    {'properties': {'a': {'default': None}}}
    """
    if isinstance(schema, list):
        return list(map(_unpadded, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, item in schema.items():
        is_keyword = not of_names
        if item is not None or (is_keyword and key in _MAY_BE_NULL):
            is_data = is_keyword and key in _HOLD_VALUES
            kept[key] = item if is_data else _unpadded(item, is_keyword and key == "properties")
    return kept


def unpadded_arguments(value: Any, schema: Any) -> Any:
    """Arguments without the nulls under names that the tool lacks. Any other null is meant.

    >>> unpadded_arguments({"port": None, "hill": None}, {"properties": {"port": {}}})
    {'port': None}
    """
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [unpadded_arguments(item, schema.get("items")) for item in value]
    if not isinstance(value, dict) or not isinstance(known := schema.get("properties"), dict):
        return value
    return {
        name: unpadded_arguments(item, known.get(name))
        for name, item in value.items()
        if item is not None or name in known or schema.get("additionalProperties")
    }
