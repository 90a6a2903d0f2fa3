"""Template arguments, `--system`, `--prompt-format` and `--task prompt`."""

import pytest

from tests.transforms.normalize.reading import (
    ASK,
    BRIEF,
    FIG,
    PLUM,
    normalized,
    read,
    reason,
    stored_forms,
)
from tokenloom.transforms.core.choices import Pairs, PromptFormat, Task
from tokenloom.transforms.core.records import Completion, Conversation, Judged, Pair, Prompt
from tokenloom.transforms.core.rules import Shaping

Q = ASK["content"]
CHAT = {"messages": [ASK, PLUM]}
TOOLS = [{"type": "function", "function": {"name": "f"}}]
ALPACA = {"instruction": "Name a {fruit}.", "input": "", "output": "Plum."}
QA = Shaping(prompt_format=PromptFormat.QA)


@pytest.mark.parametrize(
    ("record", "chats"),
    [
        (CHAT, lambda it: [it]),
        ({"question": Q, "answer": "a", "label": 1}, lambda it: [it.example]),
        ({"question": Q, "chosen": "a", "rejected": "b"}, lambda it: [it.chosen, it.rejected]),
        (
            {"question": Q, "responses": ["a", "b"], "scores": [1, 2]},
            lambda it: [it.pairs[0].chosen],
        ),
    ],
)
def test_every_chat_gets_the_system_turn_and_its_records_arguments(record, chats):
    more = {"chat_template_kwargs": {"tone": "dry", "other": None}, "enable_thinking": False}
    for stored in stored_forms(record | more):
        found = normalized(stored, shaping=Shaping(system="Be brief.", pairs=Pairs.ALL))
        assert found.unused_fields == set()
        for chat in chats(found.values[0]):
            assert chat.messages[:2] == [BRIEF, ASK]
            assert chat.template_arguments == {"tone": "dry", "enable_thinking": False}
            assert chat.template_arguments["enable_thinking"] is False


def test_empty_arguments_are_none():
    assert read(CHAT | {"chat_template_kwargs": "", "enable_thinking": None}) == read(CHAT)


@pytest.mark.parametrize(
    "more",
    [
        {"chat_template_kwargs": [1]},
        {"enable_thinking": "maybe"},
        {"enable_thinking": 1, "chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_faulty_arguments_are_rejected(more):
    assert reason(CHAT | more) == "invalid_field"


@pytest.mark.parametrize(
    "record",
    [
        CHAT | {"system": "Be brief."},
        {"messages": [BRIEF, ASK, PLUM]},
        {"messages": [BRIEF | {"role": "developer"}, ASK, PLUM]},
    ],
)
def test_a_conversation_keeps_its_own_system_turn(record):
    assert read(record, shaping=Shaping(system="Other.")) == read(record)


def test_options_that_plain_text_has_no_place_for_are_counted():
    record = {"prompt": "A:", "completion": "b", "enable_thinking": True}
    found = normalized(record, CHAT, shaping=Shaping(system="Be brief."))
    assert (found.values[0], found.unused_fields) == (Completion("A:", "b"), {"enable_thinking"})
    assert found.counters == {"string_prompts": 1, "system_not_applied": 1}
    assert normalized({"text": "a"}, shaping=QA).counters == {"prompt_format_not_applied": 1}


VICUNA = (
    "A chat between a curious user and an artificial intelligence assistant. The assistant gives "
    "helpful, detailed, and polite answers to the user's questions. "
)
EXPECTED = {
    "alpaca": (
        "Below is an instruction that describes a task. Write a response that appropriately "
        "completes the request.\n\n### Instruction:\nName a {fruit}.\n\n### Response:",
        "Below is an instruction that describes a task, paired with an input that provides further "
        "context. Write a response that appropriately completes the request.\n\n### Instruction:\n"
        "Name a {fruit}.\n\n### Input:\nRed.\n\n### Response:",
        "Plum.",
    ),
    "alpaca-short": (
        "### Instruction:\nName a {fruit}.\n\n### Response:\n",
        "### Instruction:\nName a {fruit}.\n\n### Input:\nRed.\n\n### Response:\n",
        "Plum.",
    ),
    "vicuna": (
        VICUNA + "USER: Name a {fruit}. ASSISTANT:",
        VICUNA + "USER: Name a {fruit}.\n\nRed. ASSISTANT:",
        " Plum.",
    ),
    "qa": (
        "Question: Name a {fruit}.\nAnswer:",
        "Question: Name a {fruit}.\n\nRed.\nAnswer:",
        " Plum.",
    ),
}


@pytest.mark.parametrize("name", PromptFormat)
def test_a_prompt_format_gives_its_exact_text(name):
    *prompts, answer = EXPECTED[name]
    found = normalized(ALPACA, ALPACA | {"input": "Red."}, shaping=Shaping(prompt_format=name))
    assert (found.values, found.counters) == ([Completion(it, answer) for it in prompts], {})


def test_a_prompt_format_serves_every_task_with_one_request():
    prompt = f"Question: {Q}\nAnswer:"
    plum, fig = Completion(prompt, " Plum."), Completion(prompt, " Fig.")
    assert read(CHAT, shaping=QA) == read({"prompt": Q, "completion": " Plum."}, shaping=QA) == plum
    assert read(CHAT | {"label": 0}, shaping=QA) == Judged(plum, False)
    assert read(CHAT | {"rejected_response": "Fig."}, shaping=QA) == Pair(plum, fig)
    assert read({"question": Q}, Task.PROMPT, shaping=QA) == Prompt(prompt)
    assert reason({"messages": [ASK, FIG, ASK, PLUM]}, shaping=QA) == "wrong_task"


@pytest.mark.parametrize("record", [CHAT, {"prompt": Q, "completion": "Plum."}])
def test_a_system_prompt_opens_a_prompt_format(record):
    shaping = Shaping(prompt_format=PromptFormat.VICUNA, system="Be kind.")
    found = normalized(record, record | {"system": "Be brief."}, shaping=shaping)
    prompts = [f"{system} USER: {Q} ASSISTANT:" for system in ("Be kind.", "Be brief.")]
    assert [it.prompt for it in found.values] == prompts
    assert (found.counters, found.unused_fields) == ({}, set())


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"prompt": "A:"}, "A:"),
        ({"prompt": "A:", "completion": ""}, "A:"),
        ({"prompt": "A:", "answer": ["4", "four"]}, "A:"),
        ({"prompt": "A:", "chosen": "b", "rejected": "c"}, "A:"),
        ({"chosen": "H\n\nAssistant: b", "rejected": "H\n\nAssistant: c"}, "H\n\nAssistant:"),
        ({"question": Q}, [ASK]),
        ({"problem": Q, "solution": "x", "answer": 4}, [ASK]),
        ({"question": Q, "answer": None, "system": "Be brief."}, [BRIEF, ASK]),
        ({"instruction": Q, "output": "Plum.", "prompt": f"{Q} Plum.", "label": 0}, [ASK]),
        ({"query": Q, "history": [[Q, "Fig."]]}, [ASK, FIG, ASK]),
        ({"prompt": [BRIEF, ASK], "question": "x", "answer": "y"}, [BRIEF, ASK]),
        ({"prompt": [ASK], "completion": [FIG, ASK, PLUM]}, [ASK]),
        ({"prompt": "x", "messages": [ASK, PLUM]}, [ASK]),
        ({"messages": [ASK]}, [ASK]),
        ({"messages": [ASK, FIG, ASK]}, [ASK, FIG, ASK]),
        ({"messages": [ASK | {"train": True}, FIG, ASK, PLUM | {"weight": 0.5}]}, [ASK, FIG, ASK]),
        ({"conversation": [{"human": Q, "assistant": "Fig."}, {"human": Q}]}, [ASK, FIG, ASK]),
        ({"prompt": Q, "chosen": [BRIEF, ASK, PLUM], "rejected": [BRIEF, ASK, FIG]}, [BRIEF, ASK]),
        ({"question": Q, "responses": ["a", "b"], "scores": [1, 1]}, [ASK]),
        ({"contents": [{"parts": [{"text": Q}]}]}, [ASK]),
        ({"instructions": "Be brief.", "input": [ASK]}, [BRIEF, ASK]),
    ],
)
def test_the_prompt_task_leaves_the_last_answer_off(record, expected):
    request = expected if isinstance(expected, str) else Conversation(expected)
    for stored in stored_forms(record):
        assert read(stored, Task.PROMPT) == Prompt(request)


def test_a_prompt_keeps_its_tools_and_arguments():
    record = CHAT | {"tools": TOOLS, "enable_thinking": True}
    expected = Conversation([BRIEF, ASK], TOOLS, template_arguments={"enable_thinking": True})
    assert read(record, Task.PROMPT, shaping=Shaping(system="Be brief.")) == Prompt(expected)


@pytest.mark.parametrize("messages", [[], [BRIEF], [BRIEF, PLUM], [ASK | {"content": " "}]])
def test_a_prompt_needs_a_request(messages):
    assert reason({"messages": messages}, Task.PROMPT) == "empty_prompt"
