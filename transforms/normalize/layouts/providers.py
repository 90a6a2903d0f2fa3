"""Gemini's {"contents": [...]} and the Responses API's {"input": [...], "output": [...]}

Anthropic's records have "messages", so they are plain chats. Parts, calls and tools of all three
are read in `messages/`.
"""

from dataclasses import replace
from typing import Any

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.normalize.conversations import (
    SYSTEM_AND_TOOLS,
    after,
    conversation_of,
    joined,
    read_answer,
    read_prompt,
    with_system_and_tools,
)
from tokenloom.transforms.normalize.layout import ANSWER_TASKS, Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.layouts import chat
from tokenloom.transforms.normalize.messages import read_messages
from tokenloom.transforms.normalize.values import is_blank, unpacked

_ITEM_TYPES = ("message", "function_call", "reasoning")


def _is_items(value: Any) -> bool:
    items = unpacked(value)
    first, *rest = items if isinstance(items, list) and items else [items]
    if not isinstance(first, dict):
        return False
    if "parts" in first or _is_message(first) or first.get("type") in _ITEM_TYPES:
        return True
    # A response may begin with the call of a provider's own tool, such as a search.
    return "type" in first and any(map(_is_message, rest))


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and "role" in item and "content" in item


def _is_response(record: Raw, fields: Fields) -> bool:
    return _is_items(record[fields.messages]) or _has_output_items(record, fields)


def _has_output_items(record: Raw, fields: Fields) -> bool:
    output = unpacked(record[fields.output]) if fields.output else None
    return isinstance(output, list) and _is_items(output)


def _read_input(record: Raw, fields: Fields) -> Conversation:
    value, field = record[fields.messages], fields.messages
    if _is_items(value):
        return read_messages(value, field, fields.reading)
    return Conversation(read_prompt(value, field, fields.reading))


def _build_response(record: Raw, fields: Fields) -> Conversation:
    """One conversation from the items in and out, with all of its answers trained."""
    turns = _read_input(record, fields)
    if not fields.output or is_blank(output := record[fields.output]):
        return conversation_of(turns, fields.messages, record, fields)
    if _has_output_items(record, fields):
        turns = joined(turns, read_messages(output, fields.output, fields.reading))
    else:
        turns = after(turns.messages, read_answer(output, fields.output, fields.reading))
    return conversation_of(turns, fields.output, record, fields)


GEMINI = replace(
    chat.LAYOUT,
    required={Role.MESSAGES: ("contents",)},
    fits=lambda record, fields: _is_items(record[fields.messages]),
)

_OF_A_RESPONSE: Names = {
    **SYSTEM_AND_TOOLS,
    Role.SYSTEM: ("instructions", *SYSTEM_AND_TOOLS[Role.SYSTEM]),
    Role.OUTPUT: ("output",),
}
RESPONSES = Layout(
    ANSWER_TASKS,
    {Role.MESSAGES: ("input",)},
    _OF_A_RESPONSE,
    _build_response,
    lambda record, fields: with_system_and_tools(_read_input(record, fields), record, fields),
    _is_response,
)
