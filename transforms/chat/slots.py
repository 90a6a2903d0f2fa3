"""Takes a chat apart into its structure and the values in its slots: texts, names, ids, arguments.

Chats of one structure differ only in those values, and in their lists of tools.
"""

from collections.abc import Hashable
from itertools import count
from typing import Any

from tokenloom.transforms.chat.probes import placeholder
from tokenloom.transforms.core.records import Message

_TEXT_KEYS = ("content", "reasoning_content", "name", "tool_call_id")
_KNOWN_KEYS = frozenset({"role", "tool_calls", *_TEXT_KEYS})


def take_apart(messages: list[Message]) -> tuple[tuple[Hashable, ...], list[Any]] | None:
    """An empty value belongs to the structure. None if a message has images, or keys of its own.

    >>> call = {"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
    >>> take_apart([{"role": "assistant", "content": "", "tool_calls": [call]}])[1]
    ['f', {'a': 1}]
    """
    structure: list[Hashable] = []
    values: list[Any] = []
    for message in messages:
        if len(message) == 2 and message["content"]:
            structure.append(message["role"])
            values.append(message["content"])
            continue
        if not _KNOWN_KEYS.issuperset(message):
            return None
        own = [message.get(key) for key in _TEXT_KEYS]
        for call in message.get("tool_calls", ()):
            own += call.get("id"), call["function"]["name"], call["function"]["arguments"]
        structure.append((message["role"], *message, *map(bool, own)))
        values += filter(None, own)
    return tuple(structure), values


def with_placeholders(messages: list[Message], arguments: Any) -> list[Message]:
    """The same structure, whose nth value is `placeholder("text", n)`. Where that is a call's
    arguments, it is what the function `arguments` makes of that placeholder."""
    numbers = count()

    def slot(value: Any) -> Any:
        text = placeholder("text", next(numbers)) if value else value
        return arguments(text) if value and isinstance(value, dict) else text

    def in_call(call: dict[str, Any]) -> dict[str, Any]:
        identity = {"id": slot(call["id"])} if "id" in call else {}
        function = {key: slot(call["function"][key]) for key in ("name", "arguments")}
        return {**call, **identity, "function": function}

    probes: list[Any] = []
    for message in messages:
        probes.append({**message, **{k: slot(message.get(k)) for k in _TEXT_KEYS if k in message}})
        if "tool_calls" in message:
            probes[-1]["tool_calls"] = list(map(in_call, message["tool_calls"]))
    return probes
