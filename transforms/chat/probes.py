"""The shape of a conversation, and a probe: a conversation of that shape with placeholder texts.

Templates decide by roles and by which keys a message has. So what one does to a probe, whose every
string is unique and easy to find, it does to every conversation of that shape.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

from tokenloom.transforms.core.records import Message, own_keys

# One kind a message: its role, and then words such as "reasoning" or "calls".
ChatShape = tuple[str, ...]

PLACEHOLDER = re.compile(r"zq[a-z]+[0-9]+qz")
ARGUMENT = "zqkey0qz"
OWN_KEYS = "own"
_TOOL = "zqtool0qz"
_SEEN_NEIGHBOURS = 4


def shape_of(messages: Sequence[Message], untrained: Collection[int]) -> ChatShape:
    """
    >>> shape_of([{"role": "user", "content": ""}, {"role": "assistant", "content": "Yes?"}], {1})
    ('user empty', 'assistant untrained')
    """
    kinds = [
        message["role"] if len(message) == 2 and message["content"].strip() else _kind(message)
        for message in messages
    ]
    for position in untrained:
        kinds[position] += " untrained"
    return tuple(kinds)


def _kind(message: Message) -> str:
    kind = message["role"] if message["content"].strip() else f"{message['role']} empty"
    if "reasoning_content" in message:
        kind += " reasoning"
    if calls := message.get("tool_calls", ()):
        kind += " call" if len(calls) == 1 else " calls"
    if "tool_call_id" in message or any("id" in call for call in calls):
        kind += " id"
    if "name" in message:
        kind += " name"
    return f"{kind} {OWN_KEYS}" if own_keys(message) else kind


def shortened(shape: ChatShape) -> ChatShape:
    """Leaves out stretches that only repeat, and keeps every neighbourhood that occurs.

    >>> len(shortened(("system",) + ("user", "assistant") * 500))
    7
    """
    kept: list[str] = []
    seen: set[ChatShape] = set()
    since_new: dict[ChatShape, int] = {}
    for kind in shape:
        kept.append(kind)
        neighbourhood = tuple(kept[-_SEEN_NEIGHBOURS - 1 :])
        if neighbourhood not in seen:
            seen.add(neighbourhood)
            since_new.clear()
        length = since_new.setdefault(neighbourhood[1:], len(kept))
        if length < len(kept):
            del kept[length:]
            since_new = {key: at for key, at in since_new.items() if at <= length}
    return tuple(kept)


def placeholder(name: str, position: int) -> str:
    return f"zq{name}{position}qz"


def probe_messages(shape: ChatShape, padded: bool = False) -> list[Message]:
    """A made-up chat of this shape, with placeholders as texts.

    `padded` puts white space around each text, which templates trim in many ways.
    """
    pattern = "\n {} \n" if padded else "{}"
    messages: list[Message] = []
    unanswered: list[dict[str, Any]] = []
    for position, kind in enumerate(shape):
        role, *traits = kind.split()
        text = "" if "empty" in traits else pattern.format(placeholder("text", position))
        message: Message = {"role": role, "content": text}
        if "reasoning" in traits:
            message["reasoning_content"] = pattern.format(placeholder("thought", position))
        if count := ("call" in traits) + 2 * ("calls" in traits):
            message["tool_calls"] = [_call(2 * position + n, "id" in traits) for n in range(count)]
            unanswered = list(message["tool_calls"])
        elif "id" in traits:
            call = unanswered.pop(0) if unanswered else {}
            message["tool_call_id"] = call.get("id", "unmatched")
        if "name" in traits:
            message["name"] = _TOOL
        messages.append(message)
    return messages


def _call(number: int, has_id: bool) -> dict[str, Any]:
    # Some templates insist on ids of nine characters.
    identity = {"id": f"zqi{number:04}qz"} if has_id else {}
    function = {"name": _TOOL, "arguments": {ARGUMENT: placeholder("value", number)}}
    return {**identity, "type": "function", "function": function}


def probe_tools() -> list[dict[str, Any]]:
    argument = {"type": "string", "description": "Any text."}
    parameters = {"type": "object", "properties": {ARGUMENT: argument}, "required": [ARGUMENT]}
    return [
        {
            "type": "function",
            "function": {"name": name, "description": "A tool.", "parameters": parameters},
        }
        # The second is never called, so only its definition can put its name in the text.
        for name in (_TOOL, placeholder("tool", 1))
    ]
