"""{"prompt": ..., "completion": ...}, as plain text or as messages"""

from dataclasses import replace

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import Completion, Conversation, Message
from tokenloom.transforms.normalize.conversations import (
    SYSTEM_AND_TOOLS,
    after,
    conversation_of,
    read_answer,
    read_prompt,
    repeats_prompt,
    trained_from,
    with_system_and_tools,
)
from tokenloom.transforms.normalize.layout import ANSWER_TASKS, Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.messages import holds_messages
from tokenloom.transforms.normalize.values import as_answer, as_prompt, is_blank

PROMPT: Names = {Role.PROMPT: ("prompt",)}


def build(record: Raw, fields: Fields) -> Completion | Conversation:
    prompt, answer = record[fields.prompt], record[fields.completion]
    # After a plain prompt, a string that looks like messages is an answer that is written in JSON.
    if not holds_messages(prompt) and not isinstance(answer, list | dict):
        if fields.system or fields.tools:
            note_unused_system_and_tools(record, fields)
        return Completion(as_prompt(prompt, fields.prompt), as_answer(answer, fields.completion))
    history = read_prompt(prompt, fields.prompt, fields.reading)
    return answered(history, fields.prompt, record, fields)


def answered(history: list[Message], field: str, record: Raw, fields: Fields) -> Conversation:
    """The turns of a prompt, which came from `field`, and then the record's completion."""
    chat = read_answer(record[fields.completion], fields.completion, fields.reading)
    if not repeats_prompt(history, chat.messages):
        chat = after(history, chat)
    elif chat.messages[: len(history)] == history:
        chat = trained_from(chat, len(history))
    else:
        fields.reading.unused.add(field)
    return conversation_of(chat, fields.completion, record, fields)


def build_prompt(record: Raw, fields: Fields) -> Completion | Conversation:
    """The prompt alone. A string before an answer of messages is a user turn."""
    prompt, answer = record[fields.prompt], record[fields.completion] if fields.completion else None
    first = answer[0] if isinstance(answer, list) and answer else answer
    if holds_messages(prompt) or (isinstance(first, dict) and first.keys() & {"role", "from"}):
        chat = Conversation(read_prompt(prompt, fields.prompt, fields.reading))
        return with_system_and_tools(chat, record, fields)
    note_unused_system_and_tools(record, fields)
    return Completion(as_prompt(prompt, fields.prompt), "")


def note_unused_system_and_tools(record: Raw, fields: Fields) -> None:
    """Notes the tools beside plain text as unused, and without a prompt format the system too."""
    system = "" if fields.reading.shaping.prompt_format else fields.system
    for field in (system, fields.tools):
        if field and not is_blank(record[field]):
            fields.reading.unused.add(field)


LAYOUT = Layout(
    ANSWER_TASKS,
    {**PROMPT, Role.COMPLETION: ("completion", "response")},
    SYSTEM_AND_TOOLS,
    build,
    build_prompt,
)
# These answers belong to an instruction if there is one. A "prompt" beside it is then often the
# whole example as text, with the answer in it.
WITH_OUTPUT = replace(LAYOUT, required={**PROMPT, Role.COMPLETION: ("output", "answer")})
