"""Records that hold a known layout in another shape."""

import json

import pytest

from tests.transforms.normalize.reading import (
    ASK,
    BRIEF,
    FIG,
    PLUM,
    detected,
    normalized,
    read,
    reason,
    stored_forms,
)
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import Completion, Conversation, Document, Pair

Q = ASK["content"]
CHAT, WORSE = Conversation([ASK, PLUM]), Conversation([ASK, FIG])
RANKED = [{"rank": 1, "completion": [FIG]}, {"rank": 0, "completion": [PLUM]}]


@pytest.mark.parametrize(
    "record",
    [
        {"chosen": {"messages": [ASK, PLUM]}, "rejected": {"messages": [ASK, FIG], "id": 2}},
        {"chosen": {"Conversations": [ASK, PLUM]}, "rejected": {"Conversations": [ASK, FIG]}},
        {"prompt": Q, "chosen": {"messages": [PLUM]}, "rejected": {"messages": [FIG]}},
        {"prompt": Q, "chosen": {"messages": [ASK, PLUM]}, "rejected": {"messages": [ASK, FIG]}},
        {
            "chosen": {"question": Q, "answer": "Plum."},
            "rejected": {"question": Q, "answer": "Fig."},
        },
        {"context": [ASK], "completions": RANKED},
        {"history": [ASK], "responses": ["Fig.", "Plum."], "scores": [1, 2]},
        {"context": [ASK], "chosen": "Plum.", "rejected": "Fig."},
    ],
)
def test_these_are_one_pair(record):
    for stored in stored_forms(record):
        assert read(stored) == Pair(CHAT, WORSE)


def test_a_whole_side_keeps_its_system_prompt_and_must_share_its_request():
    chosen, rejected = ({"system": "Be brief.", "messages": [ASK, it]} for it in (PLUM, FIG))
    assert read({"chosen": chosen, "rejected": rejected}).chosen.messages == [BRIEF, ASK, PLUM]
    a, b, c = ({"prompt": it[0], "completion": it[1]} for it in ("Ax", "Ay", "By"))
    assert read({"chosen": a, "rejected": b}) == Pair(Completion("A", "x"), Completion("A", "y"))
    assert reason({"chosen": a, "rejected": c}, Task.PREFERENCE) == "invalid_field"


def test_after_a_prompt_json_in_a_string_is_an_answer():
    chosen, rejected = (json.dumps({"question": Q, "answer": it}) for it in "ab")
    pair = read({"prompt": "Write a quiz:", "chosen": chosen, "rejected": rejected})
    assert pair.chosen == Completion("Write a quiz:", chosen)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"input": Q, "output": "Plum.", "gold_answer": "plum", "sample_id": "s1"}, CHAT),
        ({"Input": Q, "Response": "Plum."}, CHAT),
        ({"question": Q, "chosen": ["Plum."], "rejected": ["Fig."]}, Pair(CHAT, WORSE)),
        ({"instruction": [Q], "input": [], "output": [["Plum."]]}, CHAT),
        ({"instruction": Q, "input": [None], "system": [], "output": ["Plum."]}, CHAT),
        ({"prompt": ["A:"], "completion": [4]}, Completion("A:", "4")),
        ({"text": ["Plums."]}, Document("Plums.")),
    ],
)
def test_a_record_is_read_as_its_plain_twin(record, expected):
    assert read(record) == expected


@pytest.mark.parametrize("answer", [[], [""], ["Plum.", "Fig."]])
def test_a_list_of_no_answer_or_of_several_is_rejected(answer):
    assert normalized({"question": Q, "answer": answer}).values == []


def test_blank_documents_are_no_fault_unless_their_text_is_elsewhere():
    blanks = [{"text": it, "id": 1} for it in ("", " \n", None, [], [""])]
    found = normalized(*blanks, {"text": "", "body": "Otters live by rivers."}, {"text": "a"})
    assert [it.reason for it in found.rejects] == ["blank_document"] * 5 + ["empty_text"]
    assert reason({"text": "", "label": 1}, Task.CLASSIFY) == "empty_text"


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"task_id": 1, "reward": 0, "traj": [ASK, PLUM], "info": {"outputs": ["a"]}}, "traj"),
        ({"run": {"steps": [ASK, PLUM]}, "goal": "Get the agent to name a fruit."}, "run.steps"),
        ({"context": [ASK], "response": "Plum."}, "context"),
        ({"output": [ASK, PLUM], "actions": [{"name": "pick"}]}, "output"),
        ({"texts": [{"user": Q, "assistant": "Plum.", "source": "a quiz"}]}, "texts"),
    ],
)
def test_a_list_of_turns_is_suggested_under_any_name(record, field):
    for stored in stored_forms(record):
        with pytest.raises(TokenloomError, match=f"Try --column messages={field}$"):
            detected(stored)
        assert read(stored, messages=field) == CHAT


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"context": [ASK], "completions": RANKED}, CHAT),
        ({"messages": [ASK], "responses": ["Fig.", "Plum."], "scores": [1, 2]}, CHAT),
        ({"problem": Q, "generations": ["Plum.", "Fig."], "rewards": [1, 1]}, CHAT),
        ({"prompt": [ASK], "candidates": [{"text": "Plum.", "score": 0.2}]}, CHAT),
        ({"prompt": "A:", "responses": ["b", "c"], "ranks": [2, 1]}, Completion("A:", "c")),
        ({"messages": [ASK], "response": "Plum.", "responses": ["Fig."], "scores": [1]}, CHAT),
    ],
)
def test_sft_trains_the_best_candidate(record, expected):
    assert read(record, Task.SFT) == expected
