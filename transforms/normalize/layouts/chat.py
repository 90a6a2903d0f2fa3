"""OpenAI's {"messages": [...]} and ShareGPT's {"conversations": [...]}"""

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.normalize.conversations import (
    SYSTEM_AND_TOOLS,
    after,
    conversation_of,
    read_answer,
    with_system_and_tools,
)
from tokenloom.transforms.normalize.layout import ANSWER_TASKS, Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.messages import read_messages
from tokenloom.transforms.normalize.values import is_blank

MESSAGES: Names = {Role.MESSAGES: ("messages", "conversations", "conversation")}
# Some files keep the last answer apart from the messages that lead to it.
_LAST_ANSWER: Names = {Role.OUTPUT: ("completion", "response", "output", "answer")}


def build(record: Raw, fields: Fields) -> Conversation:
    chat = read_messages(record[fields.messages], fields.messages, fields.reading)
    if fields.output and not is_blank(answer := record[fields.output]):
        if chat.messages and chat.messages[-1]["role"] != "assistant":
            chat = after(chat.messages, read_answer(answer, fields.output, fields.reading))
            return conversation_of(chat, fields.output, record, fields)
        fields.reading.unused.add(fields.output)
    return conversation_of(chat, fields.messages, record, fields)


def _build_prompt(record: Raw, fields: Fields) -> Conversation:
    chat = read_messages(record[fields.messages], fields.messages, fields.reading)
    return with_system_and_tools(chat, record, fields)


LAYOUT = Layout(ANSWER_TASKS, MESSAGES, {**_LAST_ANSWER, **SYSTEM_AND_TOOLS}, build, _build_prompt)
