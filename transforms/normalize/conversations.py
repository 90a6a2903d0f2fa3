"""Puts a conversation together from its turns and the record's `system` and `tools`."""

from typing import Any

from msgspec.structs import replace

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import Conversation, Message, own_keys
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Fields, Names, Raw, Reading
from tokenloom.transforms.normalize.messages import holds_messages, read_messages
from tokenloom.transforms.normalize.messages.content import read_content
from tokenloom.transforms.normalize.messages.tool_use import with_tool_use_fitted
from tokenloom.transforms.normalize.messages.tools import read_tools
from tokenloom.transforms.normalize.values import (
    as_answer,
    as_optional_text,
    as_prompt,
    folded_keys,
    is_blank,
    quoted,
    unpacked,
)

SYSTEM_AND_TOOLS: Names = {
    Role.SYSTEM: ("system", "system_prompt", "system_instruction", "systeminstruction"),
    Role.TOOLS: ("tools", "functions", "tool_config", "toolconfig"),
}


def answers_in(messages: list[Message]) -> frozenset[int]:
    return frozenset(at for at, message in enumerate(messages) if message["role"] == "assistant")


def read_prompt(value: Any, field: str, reading: Reading) -> list[Message]:
    """A prompt's messages. Text becomes a user turn."""
    if holds_messages(value):
        return read_messages(value, field, reading).messages
    return [{"role": "user", "content": as_prompt(value, field)}]


def read_answer(value: Any, field: str, reading: Reading) -> Conversation:
    """An answer's messages. Text becomes an assistant turn."""
    if holds_messages(value):
        return read_messages(value, field, reading)
    return Conversation([{"role": "assistant", "content": as_answer(value, field)}])


def repeats_prompt(prompt: list[Message], answer: list[Message]) -> bool:
    """Whether the answer's field holds the whole conversation, prompt included."""
    return (
        bool(prompt and answer)
        and answer[0]["role"] in ("system", "user")
        and (prompt[-1]["role"] == "user" or answer[: len(prompt)] == prompt)
    )


def joined(first: Conversation, second: Conversation) -> Conversation:
    """The turns of both, each with its marks. The tools and arguments are those of `second`."""
    shift = len(first.messages)
    untrained, ranges = first.untrained, first.untrained_ranges
    if second.untrained or second.untrained_ranges:
        untrained = untrained.union(at + shift for at in second.untrained)
        ranges += tuple((at + shift, start, end) for at, start, end in second.untrained_ranges)
    messages = first.messages + second.messages
    chat = Conversation(messages, second.tools, untrained, ranges, second.template_arguments)
    if not (first.weights or second.weights):
        return chat
    shifted = (it._replace(message=it.message + shift) for it in second.weights)
    return chat.with_weights([*first.weights, *shifted])


def after(prompt: list[Message], answer: Conversation) -> Conversation:
    """The prompt and then the answer. The prompt's own assistant turns are not trained."""
    return joined(Conversation(prompt, None, answers_in(prompt)), answer)


def trained_from(chat: Conversation, start: int) -> Conversation:
    """The chat with the turns before position `start` as untrained context."""
    if start == 1 and chat.messages[0]["role"] != "assistant":
        return chat
    context = answers_in(chat.messages[:start])
    ranges = chat.untrained_ranges and tuple(it for it in chat.untrained_ranges if it[0] >= start)
    return replace(chat, untrained=chat.untrained | context, untrained_ranges=ranges)


def with_system(chat: Conversation, system: str) -> Conversation:
    return joined(Conversation([{"role": "system", "content": system}]), chat)


def before_last_answer(messages: list[Message]) -> list[Message]:
    end = len(messages)
    while end and messages[end - 1]["role"] == "assistant":
        end -= 1
    return messages[:end]


def conversation_of(chat: Conversation, field: str, record: Raw, fields: Fields) -> Conversation:
    """The whole conversation of a record, with its system turn and tools.

    Checks that there is something to train. `field` is where the answers came from.
    """
    _check_answers(chat, field)
    chat = with_system_and_tools(chat, record, fields)
    messages = chat.messages
    if len(messages) == 1 or (len(messages) == 2 and is_blank(messages[0]["content"])):
        raise Rejected(Reason.EMPTY_PROMPT, f"Nothing comes before the answer in {quoted(field)}.")
    return chat


def with_system_and_tools(chat: Conversation, record: Raw, fields: Fields) -> Conversation:
    if fields.system and (system := read_system(record, fields)):
        if not chat.messages or chat.messages[0]["role"] != "system":
            chat = with_system(chat, system)
        elif chat.messages[0]["content"] != system:
            fields.reading.unused.add(fields.system)
    if fields.tools and (tools := read_tools(record[fields.tools], fields.tools, fields.reading)):
        chat = replace(chat, tools=tools)
    return with_tool_use_fitted(chat, fields.reading)


def read_system(record: Raw, fields: Fields) -> str:
    """Text, Anthropic's list of parts, or Gemini's object with "parts"."""
    if not (field := fields.system):
        return ""
    value = record[field]
    if isinstance(value, str) and value.startswith(("[", "{")) and _is_parts(unpacked(value)):
        value = unpacked(value)
    if isinstance(value, dict) and "parts" in value:
        keys = folded_keys(value)
        keys.pop("role", None)
        value = keys.pop("parts", None)
        fields.reading.unused.add_leftovers(keys, field)
        field += ".parts"
    if isinstance(value, list):
        value = read_content(value, "system", field, fields.reading).text
    return as_optional_text(value, field)


def _is_parts(value: Any) -> bool:
    """Whether a CSV cell holds text parts. A system prompt of other JSON stays text."""
    if isinstance(value, dict):
        return value.keys() <= {"role", "parts"} and isinstance(value.get("parts"), list)
    return isinstance(value, list) and any(
        isinstance(part, dict) and (part.get("type") == "text" or part.keys() == {"text"})
        for part in value[:1]
    )


def check_ends_with_answer(messages: list[Message], field: str) -> None:
    if not messages:
        detail = f"{quoted(field)} has no messages, so there is nothing to train on."
        raise Rejected(Reason.NOTHING_TO_TRAIN, detail)
    if (role := messages[-1]["role"]) != "assistant":
        detail = f"{quoted(field)} ends with a {role} turn, so there is nothing to train on."
        raise Rejected(Reason.NOTHING_TO_TRAIN, detail)


def _check_answers(chat: Conversation, field: str) -> None:
    found, untrained = False, chat.untrained
    for at, message in enumerate(chat.messages):
        if message["role"] == "assistant" and at not in untrained:
            found = True
            content = message["content"]
            is_empty = not content or content.isspace()
            if is_empty and "tool_calls" not in message and not own_keys(message):
                detail = f"An assistant turn in {quoted(field)} is empty and calls no tool."
                raise Rejected(Reason.EMPTY_ANSWER, detail)
    if not found:
        check_ends_with_answer(chat.messages, field)
        detail = f"Every answer in {quoted(field)} is marked as not trained, so nothing is."
        raise Rejected(Reason.NOTHING_TO_TRAIN, detail)
