"""Each further layout gives what its twin of plain messages gives, from JSON, Parquet and CSV."""

import json
from random import Random

import pytest

from tests.transforms.normalize.reading import (
    ASK,
    BRIEF,
    FIG,
    PLUM,
    detected,
    normalized,
    read,
    reject,
    stored_forms,
)
from tests.transforms.normalize.test_scored import ULTRAFEEDBACK
from tokenloom.transforms.core.choices import PromptFormat, Task
from tokenloom.transforms.core.records import Conversation, Document, Judged, Pair
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping

Q = ASK["content"]
SCHEMA = {"type": "object", "properties": {"kind": {"type": "string"}}}
CAPITALS = {"type": "OBJECT", "properties": {"kind": {"type": "STRING"}}}
TOOLS = [{"type": "function", "function": {"name": "pick", "parameters": SCHEMA}}]
ARGUMENTS = {"kind": "ripe"}
CALL = {"type": "function", "function": {"name": "pick", "arguments": ARGUMENTS}}
TWO_TURNS = Conversation([ASK, FIG, ASK, PLUM])
LAST_OF_TWO = Conversation([ASK, FIG, ASK, PLUM], None, frozenset({1}))
PAIR = Pair(Conversation([ASK, PLUM]), Conversation([ASK, FIG]))
LATER_PAIR = Pair(LAST_OF_TWO, Conversation([ASK, FIG, ASK, FIG], None, frozenset({1})))


def text(words, kind="text"):
    return {"type": kind, "text": words}


def trace(calls, results):
    turn = {
        "role": "assistant",
        "content": "Wait.",
        "reasoning_content": "Hm.",
        "tool_calls": calls,
    }
    return Conversation([BRIEF, ASK, turn, *({"role": "tool"} | it for it in results), PLUM], TOOLS)


WITH_IDS = trace(
    [{"id": "a"} | CALL, {"id": "b"} | CALL],
    [{"content": "one", "tool_call_id": "a"}, {"content": "two", "tool_call_id": "b"}],
)
ANTHROPIC = {
    "system": [text("Be brief.") | {"cache_control": {"type": "ephemeral"}}],
    "tools": [{"name": "pick", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}],
    "messages": [
        {"role": "user", "content": [text(Q)]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "x"},
                {"type": "redacted_thinking", "data": "x"},
                text("Wait."),
                *({"type": "tool_use", "id": n, "name": "pick", "input": ARGUMENTS} for n in "ab"),
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [text("one")]},
                {"type": "tool_result", "tool_use_id": "b", "content": [text("t"), text("wo")]},
            ],
        },
        {"role": "assistant", "content": [text("Plum.")]},
    ],
}
ITEM = {"type": "function_call", "id": "fc", "name": "pick", "arguments": json.dumps(ARGUMENTS)}
RESPONSES = {
    "instructions": "Be brief.",
    "tools": [{"type": "function", "name": "pick", "parameters": SCHEMA}],
    "input": [
        {"role": "user", "content": [text(Q, "input_text")]},
        {"type": "reasoning", "id": "rs", "summary": [text("Hm.", "summary_text")]},
        {"type": "message", "role": "assistant", "content": [text("Wait.", "output_text")]},
        *(ITEM | {"call_id": n} for n in "ab"),
        {"type": "function_call_output", "call_id": "a", "output": "one"},
        {"type": "function_call_output", "call_id": "b", "output": "two"},
    ],
    "output": [
        {"type": "reasoning", "summary": [], "encrypted_content": "x"},
        {"type": "message", "role": "assistant", "content": [text("Plum.", "output_text")]},
    ],
}


def gemini(system, declarations, call, response):
    thought, used = {"text": "Hm.", "thought": True}, {"name": "pick", "args": ARGUMENTS}
    return {
        system: {"parts": [{"text": "Be brief."}]},
        "tools": [{declarations: [{"name": "pick", "parameters": CAPITALS}]}],
        "contents": [
            {"parts": [{"text": Q}]},
            {"role": "model", "parts": [thought, {"text": "Wait."}, {call: used, "x": None}]},
            {"role": "user", "parts": [{response: {"name": "pick", "response": {"n": 1}}}]},
            {"role": "model", "parts": [{"text": "Plum.", "thoughtSignature": "x"}]},
        ],
    }


def reply(words, role, *replies, **more):
    return {"text": words, "role": role, "replies": list(replies), **more}


GEMINI = trace([CALL], [{"content": '{"n": 1}', "name": "pick"}])
LAST_ANSWERS = (
    reply("No.", "assistant"),
    reply("Plum.", "assistant", reply("?", "prompter"), rank=3),
)
TREE = reply(
    Q,
    "prompter",
    reply("Rock.", "assistant", rank=2),
    reply("Spam.", "assistant", rank=0, deleted=True),
    reply("Fig.", "assistant", reply("?", "prompter"), reply(Q, "prompter", *LAST_ANSWERS), rank=1),
)
THINKING = '<think>\nHm.\n</think>\n\n{"name": "pick", "arguments": {"kind": "ripe"}}'


TWINS = [
    (ANTHROPIC, WITH_IDS),
    (RESPONSES, WITH_IDS),
    (
        gemini("systemInstruction", "functionDeclarations", "functionCall", "functionResponse"),
        GEMINI,
    ),
    (
        gemini("system_instruction", "function_declarations", "function_call", "function_response"),
        GEMINI,
    ),
    ({"input": Q, "output": RESPONSES["output"]}, PAIR.chosen),
    ({"input": [ASK, FIG, ASK], "output": "Plum."}, LAST_OF_TWO),
    ({"messages": [ASK, FIG, ASK], "output": "Plum."}, LAST_OF_TWO),
    ({"conversation": [{"human": Q, "assistant": it} for it in ("Fig.", "Plum.")]}, TWO_TURNS),
    ({"conversations": [[Q, "Fig."], [Q, "Plum."]]}, TWO_TURNS),
    ({"messages": [["human", Q], ["ai", "Plum."]]}, PAIR.chosen),
    ({"query": Q, "response": "Plum.", "history": [["user", Q], ["bot", "Fig."]]}, TWO_TURNS),
    (
        {"conversation": [{"system": "Be brief.", "input": Q, "output": "Plum."}]},
        Conversation([BRIEF, ASK, PLUM]),
    ),
    ({"query": Q, "response": "Plum.", "history": [[Q, "Fig."]]}, TWO_TURNS),
    ({"query": Q, "response": "Plum.", "history": [{"user": Q, "bot": "Fig."}]}, TWO_TURNS),
    ({"query": Q, "response": "Plum.", "history": [], "label": 0}, Judged(PAIR.chosen, False)),
    ({"query": "fruit", "response": "x", "messages": [ASK, PLUM]}, PAIR.chosen),
    (
        {"conversations": [ASK, {"from": "function_call", "value": THINKING}]},
        Conversation([ASK, GEMINI.messages[2] | {"content": ""}]),
    ),
    (TREE, TWO_TURNS),
    ({"message_tree_id": "t", "prompt": TREE}, TWO_TURNS),
    ({"messages": [ASK, FIG, ASK, PLUM], "rejected_response": "Fig."}, LATER_PAIR),
    ({"messages": [ASK, PLUM], "rejected_response": [FIG]}, PAIR),
    ({"messages": [ASK, PLUM], "rejected_messages": [ASK, FIG]}, PAIR),
    ({"messages": [ASK, PLUM], "response": "Plum.", "rejected_response": "Fig."}, PAIR),
    ({"chosen_messages": [ASK, PLUM], "rejected_messages": [ASK, FIG]}, PAIR),
    ({"instruction": Q, "chosen_response": "Plum.", "rejected_response": "Fig."}, PAIR),
    (
        {
            "query": Q,
            "response": "Plum.",
            "rejected_response": "Fig.",
            "history": [[Q, "Fig."]],
        },
        LATER_PAIR,
    ),
    (
        {
            "input": {"messages": [ASK], "tools": TOOLS, "parallel_tool_calls": True},
            "preferred_output": [PLUM],
            "non_preferred_output": [FIG],
        },
        Pair(Conversation([ASK, PLUM], TOOLS), Conversation([ASK, FIG], TOOLS)),
    ),
]


@pytest.mark.parametrize(("record", "expected"), TWINS)
def test_a_layout_equals_its_plain_twin(record, expected):
    for stored in stored_forms(record):
        assert read(stored) == expected


def test_what_a_provider_adds_is_named():
    assert normalized(ANTHROPIC).unused_fields == {
        *("system[].cache_control", "tools[].cache_control"),
        *("messages[].content[].signature", "messages[].content[].redacted_thinking"),
    }


def test_text_after_a_tools_result_is_a_user_turn():
    turn = ASK | {"content": [{"type": "tool_result", "content": {"n": 1}}, text(Q)]}
    result = {"role": "tool", "content": '{"n": 1}'}
    assert read({"messages": [ASK, FIG, turn, PLUM]}).messages == [ASK, FIG, result, ASK, PLUM]


def test_an_item_that_no_template_can_show_is_rejected_by_its_type():
    record = RESPONSES | {"output": [{"type": "web_search_call"}, *RESPONSES["output"]]}
    assert "web_search_call" in reject(record).detail


@pytest.mark.parametrize(
    "record", [TREE, {"text": Q, "role": "prompter", "parent_id": None, "message_id": "m"}]
)
def test_a_tree_is_never_plain_text(record):
    assert "tree of replies" in reject(record, Task.TEXT).detail


@pytest.mark.parametrize(
    "more", [{"replies": 3}, {"replies": []}, {"parent_id": 7}, {"contents": "b"}, {"input": "b"}]
)
def test_a_document_with_such_a_name_stays_a_document(more):
    assert (detected({"text": "a"} | more), read({"text": "a"} | more)) == ("text", Document("a"))


ODD_VALUES = [None, "", "a", "[]", "{", 0, 1.5, True, b"x", [], {}, [[]], [{}], ["a", "b"], [None]]


def damaged(value, random):
    """A copy with one value somewhere inside it replaced."""
    if not (value and isinstance(value, dict | list)) or random.random() < 0.15:
        return random.choice([*ODD_VALUES, ASK, [PLUM], {"parts": None}, {"type": ["a"]}])
    copy = value.copy()
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = damaged(value[key], random)
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("task", [Task.AUTO, Task.PREFERENCE, Task.PROMPT, Task.SEQ2SEQ, Task.TEXT])
def test_a_damaged_record_is_kept_or_rejected_and_never_crashes(task):
    random = Random(0)
    sound = [record for record, _ in TWINS] + [ULTRAFEEDBACK]
    records = [it for it in (damaged(it, random) for it in sound * 15) if isinstance(it, dict)]
    options = Shaping(system="Hi.", prompt_format=PromptFormat.ALPACA, ignored_fields=("input.x",))
    for shaping in (NO_SHAPING, options):
        found = normalized(*records, task=task, shaping=shaping)
        assert len(found.values) + len(found.rejects) == len(records)
