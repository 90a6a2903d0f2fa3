"""Lists of messages, in the OpenAI and ShareGPT spellings."""

import re
from typing import Any

from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.content import (
    MEDIA,
    MessageContent,
    media_reject,
    read_content,
    read_tool_result,
)
from tokenloom.transforms.normalize.layout import Fields
from tokenloom.transforms.normalize.tools import read_calls
from tokenloom.transforms.normalize.values import (
    as_optional_text,
    as_structure,
    as_text,
    fold,
    folded_keys,
    is_blank,
    kind_of,
    listed,
    quoted,
)

# Messages, and the positions of those that are not trained.
Turns = tuple[list[Message], frozenset[int]]

_ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "ai"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "ipython"), "tool"),
    **dict.fromkeys(("function_response", "tool_response"), "tool"),
}
# ShareGPT gives a call a message of its own.
_CALL_ROLES = frozenset({"function_call", "tool_call"})
# Other trainers' ways to write a weight, as true or false.
_TRAINING_SWITCHES = ("train", "training", "loss")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# A message's own key comes first, or it is a list in which some other key does.
_STORED_MESSAGES = re.compile(
    r"""\s*(\[?\s*\{\s*["'](role|from|content|value)|\[\s*\{.*?["'](content|value))["']\s*:""",
    re.IGNORECASE | re.DOTALL,
)
_NAMES_A_SPEAKER = re.compile(
    rf"""["'](role|from)["']\s*:\s*["']({"|".join([*_ROLES, *_CALL_ROLES])})["']""", re.I
)
_NONE: frozenset[int] = frozenset()


def holds_messages(value: Any) -> bool:
    """For a field that may be plain text or messages, perhaps stored in a string."""
    if type(value) is str:
        return bool(_STORED_MESSAGES.match(value) and _NAMES_A_SPEAKER.search(value))
    return isinstance(value, list | dict)


def read_messages(value: Any, field: str, fields: Fields) -> Turns:
    items = value if type(value) is list else _as_list(value, field)
    messages: list[Message] = []
    try:
        for item in items:
            if "role" in item:
                role, content = item["role"], item["content"]
            else:
                role, content = item["from"], item["value"]
            if len(item) != 2 or type(content) is not str:
                break
            messages.append({"role": _ROLES[role], "content": content})
        else:
            return messages, _NONE
    except (KeyError, TypeError):
        pass
    return _read_any_messages(items, field, fields)


def _as_list(value: Any, field: str) -> list[Any]:
    if is_blank(value):
        raise Rejected(Reason.MISSING_FIELD, f"{quoted(field)} is empty, and must hold messages.")
    value = as_structure(value, field)
    if not isinstance(value, dict):
        return list(value) if isinstance(value, list | tuple) else [value]
    # Some Arrow files hold a list of objects as an object of lists.
    columns = list(value.values())
    if columns and all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns):
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    return [value]


def _read_any_messages(items: list[Any], field: str, fields: Fields) -> Turns:
    messages: list[Message] = []
    untrained = set()
    for item in items:
        keys = _keys_of(item, field)
        speaker = _take_speaker(keys, field)
        is_trained = _take_weight(keys, field)
        message = _take_message(keys, speaker, field)
        _note_leftovers(keys, field, fields)
        last = len(messages) - 1
        follows_answer = last >= 0 and messages[last]["role"] == "assistant"
        if speaker in _CALL_ROLES and follows_answer and is_trained != (last in untrained):
            calls = messages[last].get("tool_calls", [])
            messages[last]["tool_calls"] = calls + message["tool_calls"]
            continue
        if not is_trained and message["role"] == "assistant":
            untrained.add(len(messages))
        messages.append(message)
    return messages, frozenset(untrained)


def _keys_of(item: Any, field: str) -> dict[str, Any]:
    if holds_messages(item):
        item = as_structure(item, field)
    if not isinstance(item, dict):
        raise Rejected(
            Reason.INVALID_FIELD,
            f"{quoted(field)} holds {kind_of(item)} where a message should be: "
            'an object with "role" and "content".',
        )
    return folded_keys(item)


def _take(keys: dict[str, Any], *names: str) -> Any:
    """Removes and returns the first of `names` that has a value."""
    name = next((name for name in names if not is_blank(keys.get(name))), names[0])
    return keys.pop(name, None)


def _take_speaker(keys: dict[str, Any], field: str) -> str:
    given = _take(keys, "role", "from")
    if given is None:
        detail = f'A message in {quoted(field)} has neither "role" nor "from".'
        if keys:
            detail += (
                f" Its keys are {listed(keys)}. If it is no message, name one of them with "
                "--column, as in ROLE=field.key."
            )
        raise Rejected(Reason.MISSING_FIELD, detail)
    speaker = fold(given)
    if speaker not in _ROLES and speaker not in _CALL_ROLES:
        raise Rejected(
            Reason.UNKNOWN_ROLE,
            f"{quoted(field)} has a message from {quoted(given)}. "
            "Rename that role to system, user, assistant or tool.",
        )
    return speaker


def _take_weight(keys: dict[str, Any], field: str) -> bool:
    weight = keys.pop("weight", 1)
    if weight not in (0, 1, "0", "1"):
        detail = f"A message in {quoted(field)} has the weight {quoted(weight)}. Use 0 or 1."
        raise Rejected(Reason.INVALID_FIELD, detail)
    switches = [keys.pop(name) for name in _TRAINING_SWITCHES if isinstance(keys.get(name), bool)]
    return weight in (1, "1") and all(switches)


def _take_message(keys: dict[str, Any], speaker: str, field: str) -> Message:
    role = _ROLES.get(speaker, "assistant")
    content = _take_content(keys, speaker, field)
    calls = content.calls + read_calls(_take(keys, "tool_calls", "function_call"), field)
    reasoning = as_optional_text(_take(keys, *_REASONING_KEYS), field) + content.reasoning
    if role != "assistant" and (calls or reasoning):
        detail = f"A {role} message in {quoted(field)} has tool calls or reasoning."
        raise Rejected(Reason.INVALID_FIELD, f"{detail} Only the assistant's can.")
    message: Message = {"role": role, "content": content.text}
    if not is_blank(reasoning):
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    if not is_blank(call_id := keys.pop("tool_call_id", None)):
        message["tool_call_id"] = as_text(call_id, field)
    if not is_blank(name := keys.pop("name", None)):
        message["name"] = as_text(name, field)
    return message


def _take_content(keys: dict[str, Any], speaker: str, field: str) -> MessageContent:
    role = _ROLES.get(speaker)
    if role not in (None, "assistant") and keys.keys().isdisjoint(("content", "value", "text")):
        detail = f'A {role} message in {quoted(field)} has no "content".'
        raise Rejected(Reason.MISSING_FIELD, detail)
    value = _take(keys, "content", "value", "text", "refusal")
    if role is not None:
        return read_tool_result(value, field) if role == "tool" else read_content(value, field)
    calls = read_calls(value, field)
    if not calls:
        raise Rejected(Reason.INVALID_TOOL_CALL, f"A tool call in {quoted(field)} is empty.")
    return MessageContent("", "", calls)


def _note_leftovers(keys: dict[str, Any], field: str, fields: Fields) -> None:
    for key, value in keys.items():
        if is_blank(value):
            continue
        if MEDIA.fullmatch(key):
            raise media_reject(field, key)
        fields.unused.add(f"{field}[].{key}")
