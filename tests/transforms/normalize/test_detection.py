import json

import pandas
import pytest

from tests.transforms.normalize.reading import (
    ASK,
    PLUM,
    detected,
    normalized,
    raw,
    read,
    reason,
    roles,
)
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import Completion, Conversation
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.normalize import detect_task, named_fields

GOOD = {"prompt": "A:", "completion": "b"}
INSTANCE = {"input": "b", "output": "c"}
CHAT = Conversation([ASK, PLUM])


def complaint(*records, **options):
    with pytest.raises(TokenloomError) as caught:
        detected(*records, **options)
    return str(caught.value)


def test_bad_records_and_other_layouts_do_not_sway_the_task():
    assert (
        detected(
            {"x": 1}, {"text": "a"}, {"text": ""}, {"text": None}, GOOD, {"messages": [ASK, PLUM]}
        )
        == "sft"
    )


def test_with_no_sound_record_the_field_names_decide():
    assert detected({"prompt": "A:", "completion": ""}) == "sft"


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([True, False, "?"], "kto"),
        (["0", "1"], "kto"),
        ([0, 1, 1, 4], "sft"),
        (["maths", "art", "true"], "sft"),
        ([None, None], "sft"),
    ],
)
def test_only_boolean_labels_mean_kto(labels, task):
    assert detected(*(GOOD | {"label": label} for label in labels)) == task


def test_a_few_answers_labelled_false_are_not_trained_on_unasked():
    assert "--task kto" in complaint(GOOD, GOOD, GOOD | {"label": False})


def test_unknown_fields_are_listed_with_a_suggestion():
    assert complaint({"Frage": "a", "Antwort": "b"}) == (
        'No known layout in faq.csv. Its fields are "Frage" and "Antwort". '
        "Try --column instruction=Frage --column output=Antwort"
    )


@pytest.mark.parametrize(
    ("record", "task", "advice"),
    [
        (
            {"id": 1, "question": "a", "the reply": "b"},
            Task.AUTO,
            "Try --column 'output=the reply'",
        ),
        ({"inputs": "a", "output": "b"}, Task.AUTO, "Try --column instruction=inputs"),
        ({"dialog": [ASK, PLUM]}, Task.AUTO, "Try --column messages=dialog"),
        (
            {"qa": {"q": "a", "a": "b"}},
            Task.AUTO,
            "Try --column instruction=qa.q --column output=qa.a",
        ),
        ({"sentence": "a", "label": "-1", "idx": "0"}, Task.AUTO, "Try --column text=sentence"),
        (
            {"premise": "a", "hypothesis": "b", "label": 0},
            Task.AUTO,
            "Try --column text=premise --column text_pair=hypothesis",
        ),
        (
            {"title": "T", "question": "a", "answers": {"text": ["b"], "answer_start": [1]}},
            Task.AUTO,
            "Try --column output=answers.text.0",
        ),
        (
            {"Art": "x", "Frage": "Wo ist es?", "Antwort": "Es ist da."},
            Task.AUTO,
            "Try --column instruction=Frage --column output=Antwort",
        ),
        (
            {"prompt": [ASK], "preferred": [PLUM], "non_preferred": [PLUM]},
            Task.AUTO,
            "Try --column chosen=preferred --column rejected=non_preferred",
        ),
        ({"request": {"messages": [ASK, PLUM]}}, Task.AUTO, "--column messages=request.messages"),
        (
            {"id": "seed_1", "name": "n", "instruction": "a", "instances": [INSTANCE]},
            Task.AUTO,
            "Try --column input=instances.0.input --column output=instances.0.output",
        ),
        (
            {"passage": "a", "query_text": "b", "gold_answer": "c"},
            Task.AUTO,
            "instruction=query_text --column input=passage --column output=gold_answer",
        ),
        ({"Antwort": "b", "Frage": "a"}, Task.AUTO, "instruction=Frage --column output=Antwort"),
        ({"Frage": "a"}, Task.PROMPT, "Try --column instruction=Frage"),
        ({"body": "a"}, Task.AUTO, "Try --column text=body"),
        (
            {"text": "a", "category": "b"},
            Task.CLASSIFY,
            "Try --column label=category or --task text",
        ),
    ],
)
def test_the_suggestion_fits_the_fields(record, task, advice):
    assert complaint(record, task=task).endswith(advice)


@pytest.mark.parametrize(
    ("records", "unknown"),
    [
        ([{"id": "t1", "name": "n", "instruction": "a", "instances": [INSTANCE, GOOD]}], "several"),
        ([{"instruction": "a", "instances": [INSTANCE] + [GOOD] * n} for n in (0, 1)], "several"),
        ([{"question": "a", "response_a": "b", "response_b": "c"}], "each look like an answer"),
        ([{"prompt": "a", "reply": "b", "reply2": "c", "winner": 2}], "each look like an answer"),
        ([{"problem": "a", "solution": "b", "answer": "c"}], "each look like an answer"),
        ([{"question": "a", "answers": ["b", "c"]}], 'several items in "answers"'),
        ([{"question": "a", "good": "b", "bad": "c"}], "the request and its answer"),
        ([{"question": "a", "wrong_answer": "b"}], "the request and its answer"),
        ([{"question": "a", "author": "Ada"}], "--task prompt"),
        ([{"problem": "a", "solution": "b", "is_correct": False}], "unknown"),
        ([{"problem": "a", "A": "x", "B": "y", "target": "B"}], "unknown"),
        ([{"problem": "a", "opts": ["x", "y"], "target": "x"}], "several"),
        ([{"source": "web", "reply": "b"}], "unknown"),
        ([{"rejected": [ASK, PLUM]}], "unknown"),
        ([{"role": "user", "content": "a"}], "unknown"),
        ([{"links": "a", "rechts": "b"}], "unknown"),
        ([{"passage": "a", "qas": [INSTANCE, GOOD]}], "several"),
    ],
)
def test_no_flag_is_suggested_that_might_train_the_wrong_thing(records, unknown):
    message = complaint(*records)
    assert "Try" not in message
    assert unknown in message
    assert all(f'"{field}"' in message for field in records[0])


def test_a_field_name_cannot_steer_the_terminal():
    assert "\x1b" not in complaint({"\x1b[2J": "a", "b": "c"})


def test_a_misspelt_column_is_an_error_with_the_nearest_name():
    record = {"question": "a", "answer": "b", "passage": "c"}
    assert complaint(record, input="pasage").endswith("Try --column input=passage")


@pytest.mark.parametrize("count", [1, 100, 300])
@pytest.mark.parametrize("role", ["system", "input", "history", "tools", "media", "output"])
def test_a_column_that_names_no_field_is_an_error_at_any_size(role, count):
    records = [{"question": "a", "answer": "b"}] * count
    assert 'no field "persona"' in complaint(*records, **{role: "persona"})


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        (
            {"Frage": "Name a fruit.", "Antwort": "Plum."},
            {"instruction": "frage", "output": "Antwort"},
        ),
        ({"prompt": "Name a fruit.", "completion": "Plum."}, {"instruction": "prompt"}),
        ({"input": "Name a fruit.", "output": "Plum."}, {"instruction": "input"}),
        ({"question": "Name a fruit.", "answer": "Fig.", "b": "Plum."}, {"completion": "b"}),
        (
            {"question": "Name a fruit.", "answers": {"text": ["Plum."]}},
            {"output": "answers.text.0"},
        ),
        ({"t": json.dumps([ASK, PLUM])}, {"instruction": "t.0.content", "output": "t.1.content"}),
        ({"question": "Name a fruit.", "a": {"b": "Fig."}, "a.b": "Plum."}, {"output": "a.b"}),
        ({"question": "Name a fruit.", "a.b": {"c.d": "Plum."}}, {"output": "a.b.c.d"}),
        ({"log": {"turns": [ASK, PLUM]}, "text": "x"}, {"messages": "log.turns"}),
        ({"chosen": [ASK, PLUM], "rejected": [ASK]}, {"messages": "chosen"}),
    ],
)
def test_columns_name_fields_at_any_depth(record, columns):
    assert read(record, **columns) == CHAT


def test_a_path_into_a_field_leaves_that_field_to_its_own_role():
    record = {"messages": [ASK, PLUM | {"good": True}]}
    assert read(record, label="messages.1.good").example == CHAT


def test_a_column_that_a_record_lacks_is_not_replaced_by_the_usual_field():
    assert reason(GOOD, completion="better") is Reason.MISSING_FIELD


def test_the_siblings_of_a_nested_column_are_named_as_unused():
    found = normalized({"prompt": "A:", "a": {"text": "b", "votes": 2}}, completion="a.text")
    assert (found.values, found.unused_fields) == ([Completion("A:", "b")], {"a.votes"})


@pytest.mark.parametrize(
    ("file", "task"),
    [
        ("alpaca_zh_demo.json", "sft"),
        ("glaive_toolcall_en_demo.json", "sft"),
        ("dpo_en_demo.json", "preference"),
        ("kto_en_demo.json", "kto"),
    ],
)
def test_real_files_are_read_whole(data, file, task):
    records = json.loads((data / file).read_text(encoding="utf-8"))
    found = normalized(*records)
    assert (detected(*records), len(found.values), found.unused_fields) == (
        task,
        len(records),
        set(),
    )


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_a_table_saved_as_one_object_is_named_as_such(orient):
    table = json.loads(pandas.DataFrame([GOOD, GOOD]).to_json(orient=orient))
    assert 'orient="records"' in complaint(table)


def test_a_file_of_another_layout_may_lack_fields_that_other_files_have():
    columns = roles({"instruction": "Frage", "output": "Antwort"})
    found = named_fields(raw({"Frage": "a", "Antwort": "b"}), columns)
    chats, alpaca = raw({"messages": [ASK, PLUM]}), raw({"instruction": "a", "output": "b"})
    assert detect_task(chats, columns, Task.AUTO, "chats.jsonl", found) == "sft"
    with pytest.raises(TokenloomError, match='no field "Frage"'):
        detect_task(chats, columns, Task.AUTO, "chats.jsonl", named_fields(chats, columns))
    with pytest.raises(TokenloomError, match="`sources` in a recipe"):
        detect_task(alpaca, columns, Task.AUTO, "alpaca.jsonl", found)


def test_records_keyed_by_id_are_named_as_a_whole_table():
    assert "whole table" in complaint({"a1": GOOD, "b2": GOOD, "c3": GOOD})


def test_fields_that_look_like_values_suggest_a_missing_header():
    assert "add a header row" in complaint({"What is it?": "Who?", "A plum.": "Me."})
    assert "header" not in complaint({"Frage": "Wer?", "Die Antwort": "Ich."})
