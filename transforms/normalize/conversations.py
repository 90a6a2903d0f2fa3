"""Puts a conversation together from its turns and the record's `system` and `tools`."""

from typing import Any

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.content import read_content
from tokenloom.transforms.normalize.layout import Fields, Names, Raw
from tokenloom.transforms.normalize.messages import Turns, holds_messages, read_messages
from tokenloom.transforms.normalize.tools import read_tools
from tokenloom.transforms.normalize.values import (
    as_answer,
    as_optional_text,
    as_prompt,
    is_blank,
    quoted,
)

SETTING: Names = {Role.SYSTEM: ("system", "system_prompt"), Role.TOOLS: ("tools", "functions")}


def answers_in(messages: list[Message]) -> frozenset[int]:
    return frozenset(at for at, message in enumerate(messages) if message["role"] == "assistant")


def read_prompt(value: Any, field: str, fields: Fields) -> list[Message]:
    """Text becomes a user turn."""
    if holds_messages(value):
        return read_messages(value, field, fields)[0]
    return [{"role": "user", "content": as_prompt(value, field)}]


def read_answer(value: Any, field: str, fields: Fields) -> Turns:
    """Text becomes an assistant turn."""
    if holds_messages(value):
        return read_messages(value, field, fields)
    return [{"role": "assistant", "content": as_answer(value, field)}], frozenset()


def repeats_prompt(prompt: list[Message], answer: list[Message]) -> bool:
    """Many files hold the whole conversation in the answer's field, beside a copy of its prompt."""
    return (
        bool(prompt and answer)
        and answer[0]["role"] in ("system", "user")
        and (prompt[-1]["role"] == "user" or answer[: len(prompt)] == prompt)
    )


def after(prompt: list[Message], answer: Turns) -> Turns:
    """Both as one list, in which the prompt's own assistant turns are not trained."""
    messages, untrained = answer
    return prompt + messages, answers_in(prompt) | {len(prompt) + at for at in untrained}


def conversation_of(turns: Turns, field: str, record: Raw, fields: Fields) -> Conversation:
    """`field` is where the answers came from."""
    messages, untrained = turns
    _check_answers(messages, untrained, field)
    if fields.system and (system := _read_system(record[fields.system], fields.system)):
        if messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system}, *messages]
            untrained = frozenset(at + 1 for at in untrained)
        elif messages[0]["content"] != system:
            fields.unused.add(fields.system)
    if len(messages) == 1 or (len(messages) == 2 and is_blank(messages[0]["content"])):
        raise Rejected(Reason.EMPTY_PROMPT, f"Nothing comes before the answer in {quoted(field)}.")
    tools = read_tools(record[fields.tools], fields.tools) if fields.tools else None
    return Conversation(messages, tools, untrained)


def _read_system(value: Any, field: str) -> str:
    """Anthropic's and Bedrock's formats give it as text parts."""
    text = read_content(value, field).text if isinstance(value, list) else value
    return as_optional_text(text, field)


def check_ends_with_answer(messages: list[Message], field: str) -> None:
    if not messages:
        detail = f"{quoted(field)} has no messages, so there is nothing to train on."
        raise Rejected(Reason.NOTHING_TO_TRAIN, detail)
    if (role := messages[-1]["role"]) != "assistant":
        detail = f"{quoted(field)} ends with a {role} turn, so there is nothing to train on."
        raise Rejected(Reason.NOTHING_TO_TRAIN, detail)


def _check_answers(messages: list[Message], untrained: frozenset[int], field: str) -> None:
    found = False
    for at, message in enumerate(messages):
        if message["role"] == "assistant" and at not in untrained:
            found = True
            content = message["content"]
            if (not content or content.isspace()) and "tool_calls" not in message:
                detail = f"An assistant turn in {quoted(field)} is empty and calls no tool."
                raise Rejected(Reason.EMPTY_ANSWER, detail)
    if not found:
        check_ends_with_answer(messages, field)
        detail = f"{quoted(field)} has no answer with a weight above 0, so nothing is trained."
        raise Rejected(Reason.NOTHING_TO_TRAIN, detail)
