"""Another model's template, whose control strings are plain text in this vocabulary."""

import msgspec
import pytest

from tests.models import SMOL
from tests.templates import source
from tests.transforms.chat import chats
from tests.transforms.chat.chats import TOOLS, assistant, call, chat, result, trained_texts, user
from tests.transforms.tokenize.running import staged
from tokenloom.transforms.chat import ChatRenderer

CALLING = chat(
    user("Rain?"),
    assistant("", tool_calls=[call(city="Oslo")]),
    result("Dry."),
    assistant("No."),
    tools=TOOLS,
)


def trained_under(name, conversation):
    plain = msgspec.structs.replace(staged(SMOL), chat_templates={"default": source(name)})
    rows = ChatRenderer(plain, chats.rules()).render(conversation)
    return [text for row in trained_texts(rows) for text in row]


@pytest.mark.parametrize(("name", "stop"), [("gptoss", "<|call|>"), ("gemma4", "<|tool_response>")])
def test_a_call_may_end_with_a_tag_that_is_no_token(name, stop):
    called, answered = trained_under(name, CALLING)
    assert "Oslo" in called
    assert called.endswith(stop)
    assert "No." in answered


def test_a_header_after_the_last_turn_is_not_trained():
    assert trained_under("llama3_1_v2", chats.CHAT) == ["Plum.<|eot_id|>"]
