"""Bedrock's blocks, Harmony's channels, and the signs of an answer that was cut off."""

import shlex

import pytest

from tests.transforms.normalize.reading import ASK, FIG, PLUM, read, reason, reject, stored_forms
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.rules import Shaping

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Hull"}}}
ITEM = {"type": "message", **PLUM}
CUT, WHY = {"status": "incomplete"}, {"incomplete_details": {"reason": "max_output_tokens"}}


def test_bedrocks_converse_records():
    thought = {"reasoningContent": {"reasoningText": {"text": "Ask.", "signature": "c2ln"}}}
    use = {"toolUse": {"toolUseId": "t1", "name": "tide", "input": {"port": "Hull"}}}
    answer = {"toolUseId": "t1", "content": [{"text": "Now: "}, {"json": {"m": 2}}]}
    record = {
        "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
        "messages": [
            {"role": "user", "content": [{"text": "Tide?"}]},
            {"role": "assistant", "content": [thought, use]},
            {"role": "user", "content": [{"toolResult": answer}]},
            {"role": "assistant", "content": [{"text": "Plum."}]},
        ],
        "toolConfig": {"tools": [{"toolSpec": {"name": "tide", "inputSchema": {"json": SCHEMA}}}]},
    }
    called = {"reasoning_content": "Ask.", "tool_calls": [{"id": "t1", **CALL}]}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Tide?"},
        {"role": "assistant", "content": "", **called},
        {"role": "tool", "content": 'Now: {"m": 2}', "tool_call_id": "t1"},
        PLUM,
    ]
    for form in stored_forms(record):
        assert read(form) == Conversation(messages, [TOOL])


def test_harmonys_channels_are_pieces_of_one_turn():
    def piece(channel, text, **more):
        return {"role": "assistant", "channel": channel, "content": text, **more}

    messages = [
        ASK,
        piece("analysis", "Ask."),
        piece(
            "commentary", [{"type": "text", "text": '{"port": "Hull"}'}], recipient="functions.tide"
        ),
        {"role": "tool", "name": "functions.tide", "channel": "commentary", "content": "low"},
        piece("analysis", "So."),
        piece("final", "Plum."),
    ]
    assert read({"messages": messages}).messages == [
        ASK,
        {"role": "assistant", "content": "", "reasoning_content": "Ask.", "tool_calls": [CALL]},
        {"role": "tool", "content": "low", "name": "tide"},
        {**PLUM, "reasoning_content": "So."},
    ]


@pytest.mark.parametrize(("text", "call"), [(True, False), (False, True)])
def test_a_text_and_its_call_with_different_marks_are_rejected(text, call):
    item = {"role": "tool_call", "content": CALL["function"], "loss": call}
    assert "Mark both alike" in reject({"messages": [ASK, {**FIG, "loss": text}, item]}).detail
    parts = [
        {"type": "text", "text": "Fig.", "loss": text},
        {"type": "tool_call", "tool_call": CALL["function"], "loss": call},
    ]
    assert len(read({"messages": [ASK, {**FIG, "content": parts}]}).messages) == 2


@pytest.mark.parametrize(
    ("record", "path"),
    [
        ({"input": [ASK], "output": [ITEM], "status": "incomplete"}, "status"),
        ({"input": "Fruit?", "output": [{**ITEM, **CUT}], **CUT, **WHY}, "status"),
        ({"input": [ASK], "output": [{**ITEM, "status": "incomplete"}]}, "output[].status"),
        ({"messages": [ASK, {**PLUM, "finish_reason": "length"}]}, "messages[].finish_reason"),
        ({"messages": [ASK, PLUM], "stop_reason": "max_tokens"}, "stop_reason"),
        ({"messages": [ASK, PLUM], "stop_reason": "refusal"}, "stop_reason"),
        ({"input": [ASK], "output": [{**ITEM, "status": "in_progress"}]}, "output[].status"),
        (
            {"messages": [ASK, {**PLUM, "metadata": {"finish_reason": "length"}}]},
            "messages[].metadata.finish_reason",
        ),
        ({"messages": [ASK, PLUM], "meta": {"finishReason": "MAX_TOKENS"}}, "meta.finishReason"),
        (
            {"prompt": "Fruit:", "completion": " pl", "done_reason": "length", "x": ""},
            "done_reason",
        ),
    ],
)
def test_an_answer_that_was_cut_off_is_rejected_until_its_sign_is_ignored(record, path):
    found = reject(record)
    assert found.reason is Reason.INCOMPLETE_ANSWER
    assert found.detail.startswith(f'"{path}"')
    paths = tuple(shlex.split(found.detail.partition(" add ")[2])[1::2])
    assert read(record, Task.SFT, shaping=Shaping(ignored_fields=paths))


def test_only_a_trained_answer_that_was_cut_off_counts():
    cut = {**FIG, "finish_reason": "length"}
    assert read({"messages": [ASK, PLUM], "finish_reason": "stop", "status": "completed"})
    assert read({"messages": [ASK, PLUM], "status": "cancelled"})
    assert read({"messages": [ASK, PLUM | {"finish_reason": "stop", "first_try": cut}]})
    assert read({"instruction": "Sum up.", "output": "Open.", "status": "incomplete"})
    assert read({"messages": [ASK, {**cut, "weight": 0}, ASK, PLUM]})
    assert read({"prompt": [ASK], "chosen": [PLUM], "rejected": [cut]})
    assert reason({"messages": [ASK, cut, ASK, PLUM]}) is Reason.INCOMPLETE_ANSWER


def test_a_message_of_reasoning_alone_joins_the_answer_after_it():
    thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Purple."}]}
    joined = Conversation([ASK, PLUM | {"reasoning_content": "Purple."}])
    assert read({"messages": [ASK, thought, PLUM]}) == joined
    assert reason({"messages": [ASK, thought]}) is Reason.EMPTY_ANSWER


def test_an_item_of_a_providers_own_tool_is_rejected_until_it_is_ignored():
    record = {"input": ASK["content"], "output": [{"type": "web_search_call", "id": "w"}, PLUM]}
    paths = tuple(shlex.split(reject(record).detail.partition(" add ")[2])[1:])
    assert read(record, shaping=Shaping(ignored_fields=paths)) == Conversation([ASK, PLUM])


def test_gemmas_tool_responses_become_results_wherever_they_stand():
    responses = {"tool_responses": [{"name": "tide", "response": "ebb"}]}
    called = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    expected = read(
        {"messages": [ASK, called, {"role": "tool", "content": "ebb", "name": "tide"}, PLUM]}
    )
    for turns in (
        [{"from": "gpt", "value": "Plum.", "tool_calls": [CALL]} | responses],
        [called, {"role": "assistant", "content": ""} | responses, PLUM],
        [called, {"role": "user", "content": ""} | responses, PLUM],
    ):
        assert read({"messages": [ASK, *turns]}) == expected


def test_a_list_of_data_is_an_answer_and_no_list_of_items():
    output = '[{"type": "call"}, {"type": "message", "parts": ["bolt"]}]'
    assert read({"input": "List them.", "output": output}).messages[1]["content"] == output
