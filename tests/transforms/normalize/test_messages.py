import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.transforms.normalize.reading import ASK, FIG, PLUM, normalized, read, reason
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rejects import Reason

ARGUMENTS = {"city": "Tromsø", "unit": None}
FUNCTION = {"name": "forecast", "arguments": ARGUMENTS}
ENCODED = {"name": "forecast", "arguments": json.dumps(ARGUMENTS)}
CALL = {"type": "function", "function": FUNCTION}
CALLING = {"role": "assistant", "content": "", "tool_calls": [CALL]}


def one(message):
    return read({"messages": [ASK, message, PLUM]}).messages[1]


@pytest.mark.parametrize(
    "messages",
    [
        [{"from": "human", "value": "Name a fruit."}, {"from": "gpt", "value": "Plum."}],
        [{"Role": " User", "Content ": "Name a fruit."}, {"FROM": "GPT", "Value": "Plum."}],
        [ASK | {"name": None, "tool_calls": None}, PLUM | {"weight": 1, "tool_calls": []}],
        [ASK | {"content": [{"type": "text", "text": "Name a ", "image": None}, "fruit."]}, PLUM],
        json.dumps([ASK, PLUM]),
        repr([ASK, PLUM]),
        [json.dumps(ASK), json.dumps(PLUM)],
        {"role": ["user", "assistant"], "content": ["Name a fruit.", "Plum."]},
    ],
)
def test_every_spelling_gives_the_same_messages(messages):
    assert read({"conversations": messages}) == Conversation([ASK, PLUM])


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "assistant", "tool_calls": [{"id": None, "function": ENCODED}]},
        {"role": "assistant", "tool_calls": json.dumps([CALL])},
        {"role": "assistant", "content": None, "function_call": ENCODED},
        {"from": "function_call", "value": json.dumps(FUNCTION)},
        {"from": "function_call", "value": json.dumps([ENCODED])},
        {"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(FUNCTION)}]},
    ],
)
def test_every_spelling_gives_the_same_call_and_a_null_argument_survives(message):
    assert one(message) == CALLING


def test_a_sharegpt_call_joins_the_text_before_it():
    calling = {"from": "function_call", "value": json.dumps(FUNCTION)}
    conversation = read({"conversations": [ASK, PLUM, calling, calling]})
    assert conversation.messages == [ASK, PLUM | {"tool_calls": [CALL, CALL]}]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"from": "observation", "value": "wet"}, {"content": "wet"}),
        ({"role": "function", "name": "f", "content": 7}, {"content": "7", "name": "f"}),
        (
            {"role": "tool", "tool_call_id": "c", "content": {"é": None}},
            {"content": '{"é": null}', "tool_call_id": "c"},
        ),
        ({"role": "tool", "content": [{"type": "text", "value": "wet"}]}, {"content": "wet"}),
        ({"role": "tool", "content": [{"type": "city"}]}, {"content": '[{"type": "city"}]'}),
        ({"role": "tool", "content": [{"type": "photo"}]}, {"content": '[{"type": "photo"}]'}),
        ({"role": "tool", "content": []}, {"content": "[]"}),
    ],
)
def test_a_tool_result_is_text(message, expected):
    assert one(message) == {"role": "tool", **expected}


@pytest.mark.parametrize(
    "more",
    [
        {"reasoning_content": "Hm."},
        {"thinking": "Hm."},
        {"reasoning": "Hm.", "thinking": None},
        {"reasoning": "Hm.", "reasoning_content": "Hm."},
        {"content": [{"type": "reasoning", "value": "Hm."}, {"type": "text", "value": "Plum."}]},
        {"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Plum."}]},
    ],
)
def test_reasoning_has_one_name(more):
    assert one(PLUM | more) == PLUM | {"reasoning_content": "Hm."}


@pytest.mark.parametrize(
    "tools",
    [[{"name": "f"}], '[{"type": "function", "function": {"name": "f"}}]', ['{"name": "f"}']],
)
def test_tools_have_one_spelling(tools):
    expected = [{"type": "function", "function": {"name": "f"}}]
    assert read({"messages": [ASK, PLUM], "tools": tools}).tools == expected


def test_a_weight_of_0_marks_its_turn_also_after_a_system_field():
    record = {"system": "Hi.", "messages": [ASK, FIG | {"weight": 0.0}, ASK | {"weight": 0}, PLUM]}
    assert read(record).untrained == {2}


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([ASK], Reason.NOTHING_TO_TRAIN),
        ([], Reason.NOTHING_TO_TRAIN),
        ([ASK, PLUM | {"weight": 0}], Reason.NOTHING_TO_TRAIN),
        ([PLUM], Reason.EMPTY_PROMPT),
        ([ASK | {"content": " "}, PLUM], Reason.EMPTY_PROMPT),
        ([ASK, PLUM | {"content": " "}, ASK, FIG], Reason.EMPTY_ANSWER),
        ([ASK, PLUM | {"content": None, "thinking": "Hm."}], Reason.EMPTY_ANSWER),
        ([ASK, PLUM | {"weight": -0.5}], Reason.INVALID_FIELD),
        ([ASK, PLUM | {"role": "narrator"}], Reason.UNKNOWN_ROLE),
        ([{"content": "a"}, PLUM], Reason.MISSING_FIELD),
        ([{"role": "user"}, PLUM], Reason.MISSING_FIELD),
        (["Name a fruit.", "Plum."], Reason.INVALID_FIELD),
        ("Name a fruit.", Reason.INVALID_FIELD),
        (
            [ASK | {"content": [{"type": "image_url", "image_url": {}}]}, PLUM],
            Reason.UNSUPPORTED_MEDIA,
        ),
        ([ASK | {"content": [{"audio": "a.wav"}]}, PLUM], Reason.UNSUPPORTED_MEDIA),
        ([ASK | {"images": ["a.png"]}, PLUM], Reason.UNSUPPORTED_MEDIA),
        ([ASK | {"content": [{"type": "hologram"}]}, PLUM], Reason.INVALID_FIELD),
        ([ASK, {"from": "function_call", "value": "{oops"}], Reason.INVALID_TOOL_CALL),
        ([ASK, {"from": "function_call", "value": '{"arguments": {}}'}], Reason.INVALID_TOOL_CALL),
        (
            [ASK, PLUM | {"function_call": {"name": "f", "arguments": "[1]"}}],
            Reason.INVALID_TOOL_CALL,
        ),
        (json.dumps([ASK, PLUM | {"content": "\ud83d"}]), Reason.INVALID_TEXT),
        (repr([ASK, PLUM | {"content": "\ud83d"}]), Reason.INVALID_TEXT),
        (
            [ASK, PLUM | {"function_call": {"name": "f", "arguments": '{"a": "\\udc00"}'}}],
            Reason.INVALID_TEXT,
        ),
        pytest.param("[" * 100_000, Reason.NESTED_TOO_DEEP, id="deep"),
        pytest.param("[" * 400 + "]" * 400, Reason.NESTED_TOO_DEEP, id="over the limit"),
    ],
)
def test_faulty_messages_are_rejected_with_their_reason(messages, expected):
    assert reason({"messages": messages}) is expected


KEYS = st.sampled_from(
    [
        *("role", "from", "content", "value", "type", "text", "name", "tool_calls", "function"),
        *("arguments", "weight", "thinking", "parts", "functionResponse", "human", "output"),
        *("train_detail", "score", "replies", "messages", "summary", "functionDeclarations"),
    ]
)
WORDS = st.sampled_from(
    ["", "a b", "user", "gpt", "tool", "function_call", "text", "[]", "{'a'", "reasoning"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(0, 2)
    | WORDS
    | st.sampled_from([ASK, PLUM, CALL, b"x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
LAYOUTS = [
    ("messages", "system", "tools", "label"),
    ("prompt", "completion", "chosen", "rejected", "label"),
    ("instruction", "input", "history", "output", "chosen", "rejected"),
    ("text", "text_pair", "label", "chosen", "rejected"),
    ("messages", "rejected_response", "chat_template_kwargs", "meta"),
    ("question", "responses", "scores"),
    ("input", "output", "instructions"),
    ("text", "role", "replies"),
]


@pytest.mark.slow
@settings(max_examples=250)
@given(
    st.sampled_from(LAYOUTS).flatmap(
        lambda keys: st.fixed_dictionaries(dict.fromkeys(keys, VALUES))
    )
)
def test_any_record_is_kept_or_rejected_and_never_crashes(record):
    for task in set(Task) - {Task.AUTO}:
        found = normalized(record, task=task)
        assert len(found.values) + len(found.rejects) == 1
