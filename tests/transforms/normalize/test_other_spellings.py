"""Choices in columns, harmless notes, and tool results under other keys."""

import json

import pytest

from tests.transforms.normalize.reading import ASK, PLUM, read
from tests.transforms.normalize.test_unread import QA, following, warnings_of


@pytest.mark.parametrize("names", [("A", "B"), ("opa", "opb"), ("option1", "option2")])
def test_choices_in_columns_are_warned_of_with_an_option_that_lists_them(names):
    first, second = names
    record = {"question": "Which?", first: "Oak", second: "Cod", "answer": first[-1]}
    (chat,) = following(warnings_of(record)["unused_text"], [record]).values
    assert chat.messages[0]["content"] == f"Which?\n{first[-1]}. Oak\n{second[-1]}. Cod"
    assert warnings_of(record | {"answer": "Plum."}) == {}


def test_a_table_of_short_cells_is_warned_of():
    assert '"rows' in warnings_of(QA | {"rows": [["Oak", "30"], ["Elm", "25"]]})["unused_text"]


def test_a_licence_and_the_scores_of_a_pair_are_quiet():
    assert (
        warnings_of(QA | {"terms": "Creative Commons Attribution Share Alike International"}) == {}
    )
    pair = {"question": "Which?", "chosen": "Oak.", "rejected": "Cod."}
    assert warnings_of(pair | {"score_chosen": 8, "score_rejected": 3}) == {}


def test_a_result_names_its_call_and_its_tool_under_other_keys():
    call = {"call_id": "a", "name": "pick", "arguments": json.dumps(json.dumps({"n": 1}))}
    result = {"role": "tool", "content": "one", "call_id": "a", "tool_name": "pick"}
    chat = read({"messages": [ASK, PLUM | {"tool_calls": [call]}, result, PLUM]})
    function = {"name": "pick", "arguments": {"n": 1}}
    assert chat.messages[1]["tool_calls"] == [{"id": "a", "type": "function", "function": function}]
    assert chat.messages[2] == {
        "role": "tool",
        "content": "one",
        "tool_call_id": "a",
        "name": "pick",
    }


def test_a_turn_may_have_a_speaker_and_an_utterance():
    turns = [{"speaker": it["role"].upper(), "utterance": it["content"]} for it in (ASK, PLUM)]
    assert read({"messages": turns}).messages == [ASK, PLUM]
