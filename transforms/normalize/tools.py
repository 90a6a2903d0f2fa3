"""Tool definitions and tool calls, in the spelling that chat templates take."""

from typing import Any

from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.values import as_structure, is_blank, kind_of, listed, quoted


def read_tools(value: Any, field: str) -> list[dict[str, Any]] | None:
    """
    >>> read_tools('[{"name": "add"}]', "tools")
    [{'type': 'function', 'function': {'name': 'add'}}]
    """
    if is_blank(value):
        return None
    tools = []
    for tool in _objects(value, field, Reason.INVALID_FIELD):
        if isinstance(tool.get("function"), dict) or "name" not in tool:
            tools.append(tool)
        else:
            function = {key: item for key, item in tool.items() if (key, item) != _FUNCTION_TYPE}
            tools.append({"type": "function", "function": function})
    return tools or None


def read_calls(value: Any, field: str) -> list[dict[str, Any]]:
    """One call or several. Arguments become an object, so no template encodes them twice.

    >>> read_calls({"name": "add", "arguments": '{"a": 1}'}, "messages")
    [{'type': 'function', 'function': {'name': 'add', 'arguments': {'a': 1}}}]
    """
    if is_blank(value):
        return []
    return [_read_call(call, field) for call in _objects(value, field, Reason.INVALID_TOOL_CALL)]


_FUNCTION_TYPE = ("type", "function")
_ARGUMENTS = ("arguments", "parameters", "args", "input")
_BOOKKEEPING = frozenset({"name", "function", "type", "id", "call_id", "index", "status"})


def _objects(value: Any, field: str, reason: Reason) -> list[dict[str, Any]]:
    value = as_structure(value, field, reason)
    if value is None:
        return []
    items = value if isinstance(value, list) else [value]
    objects = [as_structure(item, field, reason) for item in items]
    for item in objects:
        if not isinstance(item, dict):
            detail = f"A tool or a call in {quoted(field)} is {kind_of(item)}, not an object."
            raise Rejected(reason, detail)
    return objects


def _read_call(call: dict[str, Any], field: str) -> dict[str, Any]:
    function = as_structure(call.get("function") or call, field, Reason.INVALID_TOOL_CALL)
    name = function.get("name") if isinstance(function, dict) else None
    if not isinstance(name, str) or is_blank(name):
        raise Rejected(Reason.INVALID_TOOL_CALL, f'A tool call in {quoted(field)} has no "name".')
    identity = {} if is_blank(call.get("id")) else {"id": str(call["id"])}
    arguments = _read_arguments(call | function, name)
    return {**identity, "type": "function", "function": {"name": name, "arguments": arguments}}


def _read_arguments(call: dict[str, Any], name: str) -> dict[str, Any]:
    if call.keys().isdisjoint(_ARGUMENTS):
        others = [key for key in call if key not in _BOOKKEEPING and not is_blank(call[key])]
        if others:
            detail = f'The call of {quoted(name)} has {listed(others)}, but no "arguments".'
            raise Rejected(Reason.INVALID_TOOL_CALL, detail)
    given = (call.get(key) for key in _ARGUMENTS)
    arguments: Any = next((value for value in given if not is_blank(value)), {})
    arguments = as_structure(arguments, "arguments", Reason.INVALID_TOOL_CALL)
    if not isinstance(arguments, dict):
        detail = f"The arguments of {quoted(name)} are {kind_of(arguments)}, and must be an object."
        raise Rejected(Reason.INVALID_TOOL_CALL, detail)
    return arguments
