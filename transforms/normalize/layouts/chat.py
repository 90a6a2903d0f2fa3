"""OpenAI's {"messages": [...]} and ShareGPT's {"conversations": [...]}"""

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.normalize.conversations import (
    SETTING,
    after,
    conversation_of,
    read_answer,
)
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.messages import read_messages
from tokenloom.transforms.normalize.values import is_blank

MESSAGES: Names = {Role.MESSAGES: ("messages", "conversations", "conversation")}
# Some files keep the last answer apart from the messages that lead to it.
_LAST_ANSWER: Names = {Role.OUTPUT: ("completion", "response")}


def build(record: Raw, fields: Fields) -> Conversation:
    turns = read_messages(record[fields.messages], fields.messages, fields)
    if fields.output and not is_blank(answer := record[fields.output]):
        if turns[0] and turns[0][-1]["role"] != "assistant":
            turns = after(turns[0], read_answer(answer, fields.output, fields))
            return conversation_of(turns, fields.output, record, fields)
        fields.unused.add(fields.output)
    return conversation_of(turns, fields.messages, record, fields)


LAYOUT = Layout((Task.SFT, Task.SEQ2SEQ), MESSAGES, {**_LAST_ANSWER, **SETTING}, build)
