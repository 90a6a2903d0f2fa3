"""{"instruction": ..., "input": ..., "output": ...} and {"question": ..., "answer": ...}"""

from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import SETTING, conversation_of
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.messages import Turns, read_messages
from tokenloom.transforms.normalize.values import (
    as_answer,
    as_optional_text,
    as_structure,
    as_text,
    is_blank,
    quoted,
)

INSTRUCTION: Names = {Role.INSTRUCTION: ("instruction", "question")}
CONTEXT: Names = {Role.INPUT: ("input", "context"), Role.HISTORY: ("history",), **SETTING}


def build(record: Raw, fields: Fields) -> Conversation:
    request = read_request(record, fields)
    answer: Message = {
        "role": "assistant",
        "content": as_answer(record[fields.output], fields.output),
    }
    if not (fields.history or fields.system or fields.tools):
        return Conversation([request, answer])
    history, untrained = read_history(record, fields)
    return conversation_of(([*history, request, answer], untrained), fields.output, record, fields)


def read_request(record: Raw, fields: Fields) -> Message:
    """The instruction, then a blank line and the input if there is one."""
    text = as_optional_text(record[fields.instruction], fields.instruction)
    if fields.input and (given := as_optional_text(record[fields.input], fields.input)):
        text = f"{text}\n\n{given}" if text else given
    if not text:
        raise Rejected(Reason.EMPTY_PROMPT, f"{quoted(fields.instruction)} is empty.")
    return {"role": "user", "content": text}


def read_history(record: Raw, fields: Fields) -> Turns:
    """Earlier turns, as [request, answer] pairs or as messages."""
    field = fields.history
    history = None if not field or is_blank(record[field]) else as_structure(record[field], field)
    if is_blank(history):
        return [], frozenset()
    if not isinstance(history, list) or isinstance(history[0], dict):
        return read_messages(history, field, fields)
    return [message for pair in history for message in _read_pair(pair, field)], frozenset()


def _read_pair(pair: Any, field: str) -> list[Message]:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        detail = f"{quoted(field)} must be a list of [request, answer] pairs, or of messages."
        raise Rejected(Reason.INVALID_FIELD, detail)
    return [
        {"role": "user", "content": as_text(pair[0], field)},
        {"role": "assistant", "content": as_answer(pair[1], field)},
    ]


LAYOUT = Layout(
    (Task.SFT, Task.SEQ2SEQ),
    {**INSTRUCTION, Role.OUTPUT: ("output", "response", "answer", "completion")},
    CONTEXT,
    build,
)
