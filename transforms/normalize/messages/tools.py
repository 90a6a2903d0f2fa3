"""Tool definitions and tool calls, in the spelling that chat templates take."""

from typing import Any

from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Reading
from tokenloom.transforms.normalize.messages.marks import MARKS, take_weight
from tokenloom.transforms.normalize.messages.schemas import may_hold_null, unpadded_tool
from tokenloom.transforms.normalize.values import (
    as_structure,
    is_blank,
    kind_of,
    listed,
    quoted,
    unpacked,
)

# What Anthropic, MCP, Bedrock and Gemini call a tool's "parameters".
_SCHEMAS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_GEMINI_TYPES = ("OBJECT", "ARRAY", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "NULL")
_ARGUMENTS = ("arguments", "parameters", "args", "input")
# Where a call has both, its result names the "call_id".
_IDS = ("call_id", "id", "toolUseId", "tool_use_id", "tool_call_id")
# A stream's notes on a call, each a number or one word.
_PROGRESS = ("index", "status")
_BOOKKEEPING = frozenset({"name", "function", "type", *_IDS, *_PROGRESS})
_CALL_KEYS = _BOOKKEEPING.difference(_PROGRESS) | {"arguments"}


def read_tools(value: Any, field: str, reading: Reading) -> list[dict[str, Any]] | None:
    """Each becomes {"type": "function", "function": {"name": ..., "parameters": ...}}."""
    if is_blank(value):
        return None
    tools = []
    given = _objects(value, field, Reason.INVALID_FIELD)
    if "config" in field.lower() and len(given) == 1:
        # Bedrock's "toolConfig" holds the tools. Gemini's holds only a choice among them.
        config = dict(given[0])
        given = _objects(config.pop("tools", None), f"{field}.tools", Reason.INVALID_FIELD)
        reading.unused.add_leftovers(config, field)
    for tool in given:
        if isinstance(function := tool.get("function"), dict):
            is_plain = function.keys().isdisjoint(_SCHEMAS)
            tools.append(tool if is_plain else _wrapped(function, f"{field}[].function", reading))
        elif "name" in tool:
            tools.append(_wrapped(tool, f"{field}[]", reading))
        elif key := next((key for key in _DECLARATIONS if tool.get(key) is not None), None):
            declared = _objects(tool[key], field, Reason.INVALID_FIELD)
            tools += [_wrapped(_json_types(it), f"{field}[].{key}[]", reading) for it in declared]
            others = {
                name: it or True for name, it in tool.items() if name != key and it is not None
            }
            reading.unused.add_leftovers(others, f"{field}[]")
        elif isinstance(specification := tool.get("toolSpec"), dict):
            tools.append(_wrapped(specification, f"{field}[].toolSpec", reading))
        elif tool.get("cachePoint") is None:
            tools.append(tool)
    return (list(map(unpadded_tool, tools)) if may_hold_null(tools) else tools) or None


def _wrapped(tool: dict[str, Any], path: str, reading: Reading) -> dict[str, Any]:
    function = {}
    for key, item in tool.items():
        if key in _SCHEMAS:
            if item is not None:
                if isinstance(item, dict) and item.keys() == {"json"}:
                    item = item["json"]
                function["parameters"] = as_structure(item, f"{path}.{key}")
        elif key == "cache_control":
            reading.unused.add_leftovers({key: item}, path)
        elif key != "type" or item not in ("function", "custom"):
            function.setdefault(key, item)
    return {"type": "function", "function": function}


def _json_types(schema: Any) -> Any:
    """Gemini spells JSON Schema's types in capitals.

    >>> _json_types({"type": "ARRAY", "items": {"type": "STRING", "enum": ["NULL"]}})
    {'type': 'array', 'items': {'type': 'string', 'enum': ['NULL']}}
    """
    if isinstance(schema, list):
        return list(map(_json_types, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        key: item.lower() if key == "type" and item in _GEMINI_TYPES else _json_types(item)
        for key, item in schema.items()
    }


def read_calls(
    value: Any, path: str, reading: Reading
) -> tuple[list[dict[str, Any]], dict[int, float]]:
    """One call or several, and by their numbers the weights that some may have.

    Arguments become an object, so no template encodes them twice.
    """
    if is_blank(value):
        return [], {}
    calls, weights = [], {}
    place = f"{path}[]" if isinstance(value, list) else path
    for number, call in enumerate(_objects(value, path, Reason.INVALID_TOOL_CALL)):
        # With its arguments beside its name, a call's "weight" would be one of them.
        if not MARKS.isdisjoint(call) and not call.keys().isdisjoint(("function", *_ARGUMENTS)):
            call = dict(call)
            weights[number] = take_weight(call, "assistant", place, reading)
        calls.append(_read_call(call, place, reading))
    return calls, weights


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


def _read_call(call: dict[str, Any], path: str, reading: Reading) -> dict[str, Any]:
    function = as_structure(call.get("function") or call, path, Reason.INVALID_TOOL_CALL)
    name = function.get("name") if isinstance(function, dict) else None
    if not isinstance(name, str) or is_blank(name):
        raise Rejected(Reason.INVALID_TOOL_CALL, f'A tool call in {quoted(path)} has no "name".')
    id = next((call[key] for key in _IDS if not is_blank(call.get(key))), None)
    identity = {} if id is None else {"id": str(id)}
    keys = call | function
    arguments = _read_arguments(keys, name)
    if not _CALL_KEYS.issuperset(keys):
        taken = next((key for key in _ARGUMENTS if not is_blank(keys.get(key))), None)
        for key in sorted(keys.keys() - _CALL_KEYS - {taken}, key=str):
            if key in _PROGRESS and " " not in str(keys[key]):
                continue
            parent = path if key in call else f"{path}.function"
            reading.unused.add_leftovers({str(key): keys[key]}, parent)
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
    if isinstance(arguments, str):  # An export has encoded the JSON string once more.
        arguments = unpacked(arguments)
    if not isinstance(arguments, dict):
        detail = f"The arguments of {quoted(name)} are {kind_of(arguments)}, and must be an object."
        raise Rejected(Reason.INVALID_TOOL_CALL, detail)
    return arguments
