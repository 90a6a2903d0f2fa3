import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.transforms.normalize.reading import (
    ASK,
    BRIEF,
    FIG,
    PLUM,
    normalized,
    read,
    reject,
    stored_forms,
)
from tokenloom.transforms.core.choices import Kind, Task
from tokenloom.transforms.core.records import Conversation, Weight
from tokenloom.transforms.core.rules import Shaping

KEYS = [
    *("weight", "train", "training", "trainable", "should_train", "loss", "loss_scale"),
    *("loss_mask", "step_loss_mask", "loss_weight", "lossWeight"),
]
OFF = [False, 0, 0.0, "0", "0.0", "false", " False", "no", [0]]
ON = [True, 1, 1.0, "1", "TRUE", "yes", [1]]
DRAFT = [{"type": "text", "text": "Draft.", "train": False}, {"type": "text", "text": " Plum."}]
DRAFTED = PLUM | {"content": DRAFT}
CALL = {"type": "tool_use", "name": "pick", "input": {"n": 1}}


def span(begin, end, train):
    return {"begin_offset": begin, "end_offset": end, "train": train}


@pytest.mark.parametrize("key", [*KEYS, "masked"])
def test_each_trainers_mark_is_read_in_every_spelling(key):
    gaps = [None, ""] if "weight" in key.lower() or key == "loss_scale" else [None, "", math.nan]
    for value in (*OFF, *ON, *gaps):
        is_off = value in (ON if key == "masked" else OFF)
        found = normalized({"messages": [ASK, FIG | {key: value}, ASK, PLUM]})
        expected = Conversation([ASK, FIG, ASK, PLUM], None, frozenset([1] * is_off))
        assert (found.values, found.unused_fields) == ([expected], set())


@pytest.mark.parametrize("value", [-1, "-0.5", math.inf, math.nan, "NaN", 10**400, "last", [0, 1]])
def test_a_weight_that_is_negative_or_not_finite_is_rejected(value):
    call = {"name": "pick", "arguments": {}, "weight": value}
    for more in (
        {"loss_scale": value},
        {"content": [DRAFT[1] | {"weight": value}]},
        {"tool_calls": [call]},
    ):
        assert "a finite number of at least 0" in reject({"messages": [ASK, PLUM | more]}).detail


def test_a_mark_of_yes_or_no_takes_no_other_number():
    assert 'a number under "weight"' in reject({"messages": [ASK, PLUM | {"train": 0.5}]}).detail


@pytest.mark.parametrize("value", [0.25, "0.25", [0.25]])
def test_a_weight_keeps_its_turn_behind_a_prompt_and_a_system_turn(value):
    answers = [FIG, ASK, PLUM | {"loss_scale": value, "weight": 2}]
    chat = read({"system": "Hi.", "prompt": [ASK], "completion": answers})
    assert chat.weights == (Weight(0.5, message=4),)


@pytest.mark.parametrize(
    "mark",
    [
        {"train": True},
        {"masked": False},
        {"loss_mask": 1},
        {"loss_weight": 1.0},
        {"train_detail": [span(0, 3, True)]},
        {"content": [{"type": "text", "text": "Hi.", "train": True}]},
    ],
)
def test_a_mark_that_would_train_a_user_turn_is_rejected(mark):
    assert "asks to train a user turn" in reject({"messages": [ASK | mark, PLUM]}).detail


def test_a_mark_that_no_trainer_obeys_on_a_user_turn_is_counted():
    marks = {"weight": 1}, {"loss": True}, {"weight": 0}, {"step_loss_mask": 1}, {"masked": True}
    found = normalized(*({"messages": [BRIEF | mark, ASK | mark, PLUM]} for mark in marks))
    assert found.values == [Conversation([BRIEF, ASK, PLUM])] * 5
    assert found.counters == {"marked_prompt_turns": 2}


@pytest.mark.parametrize(
    ("record", "example"),
    [
        ({"prompt": [ASK], "completion": [FIG | {"masked": True}, ASK, DRAFTED]}, None),
        ({"input": [ASK, FIG | {"loss": 0}, ASK], "output": [DRAFTED]}, None),
        ({"messages": [ASK, DRAFTED, ASK], "output": [DRAFTED]}, None),
        ({"conversation": [{"human": "a", "gpt": "b", "loss": 0}, ["c", DRAFT]]}, None),
        ({"messages": [ASK, DRAFTED, ASK, DRAFTED], "label": True}, "example"),
        ({"chosen": [ASK, DRAFTED, ASK, DRAFTED], "rejected": [ASK, DRAFTED, ASK, FIG]}, "chosen"),
        ({"messages": [ASK, DRAFTED, ASK, PLUM], "rejected_response": [DRAFTED]}, "rejected"),
    ],
)
@pytest.mark.parametrize("system", ["none", "field", "option"])
def test_marks_keep_their_turn_in_every_layout(record, example, system):
    record = record | {"system": "Hi."} if system == "field" else record
    found = read(record, shaping=Shaping(system="Hi." if system == "option" else None))
    chat, shift = getattr(found, example) if example else found, system != "none"
    assert (chat.untrained, chat.untrained_ranges) == ({1 + shift}, ((3 + shift, 0, 6),))


def test_marks_in_a_history_are_kept():
    history = [ASK, DRAFTED, ASK, FIG | {"train": "false"}]
    chat = read({"instruction": "a", "output": "b", "history": history})
    assert (chat.untrained, chat.untrained_ranges) == ({3}, ((1, 0, 6),))


@pytest.mark.parametrize(
    ("record", "task"),
    [
        ({"messages": [ASK, FIG, ASK, PLUM | {"masked": 1}], "label": True}, Task.KTO),
        ({"prompt": [ASK], "chosen": [PLUM], "rejected": [FIG | {"train": 0}]}, Task.PREFERENCE),
    ],
)
def test_an_answer_that_is_judged_must_be_trained(record, task):
    assert reject(record, task).reason == "nothing_to_train"


@pytest.mark.parametrize("key", ["train_detail", "training_detail", "spans"])
def test_ranges_are_read_from_any_store_and_under_any_name(key):
    turn = {"role": "assistant", "content": "Draft. Plum.", key: [span(6, 11, True)]}
    for record in stored_forms({"messages": [ASK, turn]}):
        assert read(record).untrained_ranges == ((1, 0, 6),)


def test_ranges_may_be_a_string_or_columns():
    for detail in json.dumps([span("1", 99.0, "true")]), span([1], [4], [1]):
        chat = read({"messages": [ASK, PLUM | {"train_detail": detail}]})
        assert chat.untrained_ranges == ((1, 0, 1),)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4), st.booleans()), min_size=1))
def test_a_character_is_trained_if_a_range_asks_for_it(ranges):
    detail = [span(begin, begin + more, train) for begin, more, train in ranges]
    turn = PLUM | {"content": "0123456789", "train_detail": detail}
    chat = read({"messages": [ASK, turn, ASK, FIG]})
    masked = {at for _, start, end in chat.untrained_ranges for at in range(start, end)}
    trained = set() if 1 in chat.untrained else set(range(10)) - masked
    assert trained == {n for n in range(10) for b, more, on in ranges if on and b <= n <= b + more}


@pytest.mark.parametrize(
    "detail", [span(3, 1, True), span(-1, 1, True), span(9, 12, True), span(0, 1, None), "all"]
)
def test_a_range_that_does_not_fit_its_turn_is_rejected(detail):
    assert reject({"messages": [ASK, PLUM | {"train_detail": [detail]}]}).reason == "invalid_field"


def test_a_turn_whose_parts_are_all_untrained_is_context():
    turn = PLUM | {"content": [DRAFT[0], CALL | {"train": False}]}
    chat = read({"messages": [ASK, turn, ASK, FIG]})
    assert (chat.untrained, chat.untrained_ranges) == ({1}, ())


def test_a_call_is_trained_after_text_that_is_not():
    chat = read({"messages": [ASK, PLUM | {"content": [DRAFT[0], CALL]}]})
    assert (chat.untrained, chat.untrained_ranges) == (set(), ((1, 0, 6),))


@pytest.mark.parametrize(
    ("more", "masked"),
    [
        ({"content": [DRAFT[1], CALL | {"train": False}]}, (Kind.TOOL_CALLS, 0, 1)),
        (
            {"content": [{"type": "thinking", "thinking": "Hm.", "weight": 0}, DRAFT[1]]},
            (Kind.REASONING, 0, 3),
        ),
        ({"reasoning_content": DRAFT}, (Kind.REASONING, 0, 6)),
    ],
)
def test_untrained_reasoning_or_calls_in_a_trained_turn_have_the_weight_0(more, masked):
    assert read({"messages": [ASK, PLUM | more]}).weights == (Weight(0, *masked, message=1),)
