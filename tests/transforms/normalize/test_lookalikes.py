"""Records whose fields fit several layouts, as those of many public sets do."""

import numpy as np
import pytest

from tests.transforms.normalize.reading import ASK, BRIEF, FIG, PLUM, normalized, read, reason
from tokenloom.transforms.core.records import Completion


def test_an_instruction_wins_over_a_prompt_that_holds_the_whole_example():
    record = {"instruction": "Name a fruit.", "output": "Plum.", "prompt": "Name a fruit. Plum."}
    assert read(record).messages == [ASK, PLUM]
    assert read(record | {"label": True}).example.messages == [ASK, PLUM]
    assert normalized(record).unused_fields == {"prompt"}
    assert read(record, prompt="prompt") == Completion("Name a fruit. Plum.", "Plum.")


@pytest.mark.parametrize("field", ["input", "query"])
def test_answers_that_begin_alike_keep_the_prompt_that_stands_beside_them(field):
    pair = read({field: "Name a fruit.", "chosen": "A ripe plum.", "rejected": "A ripe leek."})
    assert pair.chosen.messages == [ASK, {"role": "assistant", "content": "A ripe plum."}]


def test_whole_dialogues_do_not_get_their_input_a_second_time():
    prompt = "\n\nHuman: Tea?\n\nAssistant:"
    record = {"input": "Tea?", "chosen": f"{prompt} Yes", "rejected": f"{prompt} No"}
    assert read(record).chosen == Completion(prompt, " Yes")
    assert normalized(record).unused_fields == {"input"}


def test_a_response_answers_messages_that_end_with_a_request():
    chat = read({"messages": [ASK, PLUM, ASK], "response": "Fig."})
    assert (chat.messages, chat.untrained) == ([ASK, PLUM, ASK, FIG], {1})


def test_a_response_beside_a_finished_conversation_is_not_used():
    records = normalized({"messages": [ASK, PLUM], "response": "Plum."})
    assert (records.values[0].messages, records.unused_fields) == ([ASK, PLUM], {"response"})


def test_messages_may_be_stored_as_numpy_prints_them():
    messages = [{"role": "user", "content": """It's "{a} {b}" \\"""}, PLUM, ASK, FIG]
    assert read({"messages": str(np.array(messages))}).messages == messages


def test_an_object_that_is_no_message_is_refused_with_its_keys():
    records = normalized({"input": {"log": [ASK]}, "chosen": [PLUM], "rejected": [FIG]})
    assert 'Its keys are "log"' in records.rejects[0].detail


@pytest.mark.parametrize(
    ("field", "role"),
    [("context", "input"), ("Input", "input"), ("system", "system"), ("label", "label")],
)
def test_a_role_can_be_switched_off_for_a_field_that_is_only_metadata(field, role):
    record = {"instruction": "Name a fruit.", "output": "Plum.", field: "1", "": "index"}
    records = normalized(record, **{role: ""})
    assert (records.values[0].messages, records.unused_fields) == ([ASK, PLUM], {field, ""})


def test_the_field_that_holds_media_can_be_named_or_switched_off():
    record = {"instruction": "Name a fruit.", "output": "Plum.", "image_url": "a.png", "scan": ""}
    assert normalized(record).rejects[0].detail.endswith("add --column media=")
    assert read(record, media="").messages == read(record, media="scan").messages == [ASK, PLUM]
    (found,) = normalized(record | {"scan": "b"}, media="scan").rejects
    assert (found.reason, found.detail[:6]) == ("unsupported_media", '"scan"')


def test_a_field_that_is_switched_off_takes_no_other_role():
    record = {"input": "web", "chosen": "The sky is blue", "rejected": "The sky is black"}
    assert read(record, input="").chosen == Completion("The sky is", " blue")


def test_a_field_that_is_switched_off_may_be_named_for_another_role():
    record = {"input": "Name a fruit.", "output": "Plum."}
    assert read(record, input="", instruction="input").messages == [ASK, PLUM]


@pytest.mark.parametrize(
    "answers", [np.array(["Plum.", "It's a fig."]), ["Plum.", "Fig."], np.array(["Plum.", ""])]
)
def test_the_strings_of_a_numpy_array_are_not_joined(answers):
    record = {"question": "Name a fruit.", "all": str(answers)}
    assert read(record, output="all.0").messages == [ASK, PLUM]


def test_numpy_arrays_may_be_nested():
    answers = {"text": np.array(["Plum.", "array(1), dtype=object)"], object)}
    history = np.array([["Name a fruit.", "Fig."]] * 2)
    record = {"question": "Name a fruit.", "answers": str(answers), "history": str(history)}
    assert read(record, output="answers.text.0").messages == [ASK, FIG, ASK, FIG, ASK, PLUM]
    assert read(record, output="answers.text.1").messages[-1]["content"] == answers["text"][1]


def test_stored_messages_may_start_with_any_key():
    chosen, rejected = (str([{"name": None, **turn}]) for turn in (PLUM, FIG))
    pair = read({"prompt": "Name a fruit.", "chosen": chosen, "rejected": rejected})
    assert (pair.chosen.messages, pair.rejected.messages) == ([ASK, PLUM], [ASK, FIG])
    people = '[{"name": "Ada", "role": "user"}]'
    assert read({"prompt": people, "completion": "One."}) == Completion(people, "One.")


@pytest.mark.parametrize(
    "content", [{"value": 3, "unit": "kg"}, {"parts": ["a"]}, ["ripe", "sweet"], [1, 2]]
)
def test_data_in_a_message_is_not_taken_for_parts_of_text(content):
    assert reason({"messages": [ASK, PLUM | {"content": content}]}) == "invalid_field"


def test_a_system_prompt_and_a_message_may_be_parts_without_a_type():
    answer = PLUM | {"content": [{"text": "Plum.", "image": None}]}
    record = {"system": [{"text": "Be brief."}], "messages": [ASK, answer]}
    assert read(record).messages == [BRIEF, ASK, PLUM]


def test_arguments_under_another_key_are_never_dropped():
    def chat(call):
        return {"messages": [ASK, {"role": "assistant", "tool_calls": [call]}]}

    def arguments(call):
        return read(chat(call)).messages[1]["tool_calls"][0]["function"]["arguments"]

    assert arguments({"function": {"name": "pick"}, "arguments": {"n": 1}}) == {"n": 1}
    assert arguments({"id": "1", "type": "function", "function": {"name": "pick"}}) == {}
    assert reason(chat({"name": "pick", "params": {"n": 1}})) == "invalid_tool_call"


def test_a_python_list_may_begin_with_double_quotes():
    record = {"question": "Name a fruit.", "all": str(["It's ripe.", "Plum."])}
    assert read(record, output="all.1").messages == [ASK, PLUM]
