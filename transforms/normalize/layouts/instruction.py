"""{"instruction": ..., "input": ..., "output": ...} and {"question": ..., "answer": ...}"""

from dataclasses import replace

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import (
    SYSTEM_AND_TOOLS,
    conversation_of,
    joined,
    with_system_and_tools,
)
from tokenloom.transforms.normalize.layout import ANSWER_TASKS, Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.messages import are_role_tuples, read_messages
from tokenloom.transforms.normalize.shapes import is_turns
from tokenloom.transforms.normalize.values import (
    as_answer,
    as_optional_text,
    as_structure,
    as_text,
    is_blank,
    is_missing,
    quoted,
)

INSTRUCTION: Names = {Role.INSTRUCTION: ("instruction", "question")}
OUTPUT: Names = {Role.OUTPUT: ("output", "response", "answer", "completion")}
HISTORY: Names = {Role.HISTORY: ("history",), **SYSTEM_AND_TOOLS}
CONTEXT: Names = {Role.INPUT: ("input", "context"), **HISTORY}


def build(record: Raw, fields: Fields) -> Conversation:
    request = read_request(record, fields)
    answer: Message = {
        "role": "assistant",
        "content": as_answer(record[fields.output], fields.output),
    }
    chat = Conversation([request, answer])
    if fields.history:
        chat = joined(read_history(record, fields), chat)
    elif not (fields.system or fields.tools or fields.reading.shaping.tools):
        return chat
    return conversation_of(chat, fields.output, record, fields)


def build_prompt(record: Raw, fields: Fields) -> Conversation:
    """The request alone. Its field may hold turns in some records, and text in others."""
    given, messages = record[fields.instruction], read_history(record, fields).messages
    if is_turns(given) and not fields.input:
        messages += read_messages(given, fields.instruction, fields.reading).messages
    else:
        messages.append(read_request(record, fields))
    return with_system_and_tools(Conversation(messages), record, fields)


def read_request(record: Raw, fields: Fields) -> Message:
    """The instruction, then a blank line and the input if there is one."""
    text = as_optional_text(record[fields.instruction], fields.instruction)
    if fields.input and (given := as_optional_text(record[fields.input], fields.input)):
        text = f"{text}\n\n{given}" if text else given
    if not text:
        raise Rejected(Reason.EMPTY_PROMPT, f"{quoted(fields.instruction)} is empty.")
    return {"role": "user", "content": text}


def read_history(record: Raw, fields: Fields) -> Conversation:
    """Earlier turns, as [request, answer] pairs or as messages."""
    field = fields.history
    history = None if not field or is_missing(record[field]) else as_structure(record[field], field)
    if is_blank(history):
        return Conversation([])
    if not isinstance(history, list) or isinstance(history[0], dict) or are_role_tuples(history):
        return read_messages(history, field, fields.reading)
    messages: list[Message] = []
    for pair in history:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            detail = f"{quoted(field)} must be a list of [request, answer] pairs, or of messages."
            raise Rejected(Reason.INVALID_FIELD, detail)
        messages.append({"role": "user", "content": as_text(pair[0], field)})
        messages.append({"role": "assistant", "content": as_answer(pair[1], field)})
    return Conversation(messages)


LAYOUT = Layout(ANSWER_TASKS, {**INSTRUCTION, **OUTPUT}, CONTEXT, build, build_prompt)
# A "query" is often metadata, so it counts only where no prompt and no messages stand beside it.
WITH_QUERY = replace(LAYOUT, required={Role.INSTRUCTION: ("query",), **OUTPUT})
# With no instruction, the input is the whole request.
WITH_INPUT = replace(
    LAYOUT,
    required={Role.INSTRUCTION: ("input",), **OUTPUT},
    optional={Role.INPUT: ("context",), **HISTORY},
)
