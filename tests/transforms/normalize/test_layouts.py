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
)
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.numbers import SpelledFloat
from tokenloom.transforms.core.records import (
    Completion,
    Conversation,
    Document,
    Judged,
    LabelledText,
    Pair,
)
from tokenloom.transforms.core.rejects import Reason

CHAT = Conversation([ASK, PLUM])
PAIR = Pair(CHAT, Conversation([ASK, FIG]))
SECOND_ANSWER = Conversation([ASK, FIG, ASK, PLUM], None, frozenset({1}))
Q = ASK["content"]


@pytest.mark.parametrize(
    ("record", "task", "expected"),
    [
        ({"prompt": "A:", "completion": " b"}, "sft", Completion("A:", " b")),
        ({" Prompt ": "A:", "RESPONSE": " b"}, "sft", Completion("A:", " b")),
        ({"prompt": [ASK], "completion": [PLUM]}, "sft", CHAT),
        ({"prompt": Q, "completion": [PLUM]}, "sft", CHAT),
        ({"prompt": json.dumps([ASK]), "completion": json.dumps([PLUM])}, "sft", CHAT),
        ({"prompt": [ASK, FIG, ASK], "completion": "Plum."}, "sft", SECOND_ANSWER),
        ({"prompt": [ASK, FIG, ASK], "completion": [ASK, FIG, ASK, PLUM]}, "sft", SECOND_ANSWER),
        (
            {"prompt": "A:", "completion": json.dumps([PLUM])},
            "sft",
            Completion("A:", json.dumps([PLUM])),
        ),
        ({"instruction": Q, "input": " ", "output": "Plum.", "text": "x"}, "sft", CHAT),
        ({"instruction": "", "input": Q, "output": "Plum.", "history": "[]"}, "sft", CHAT),
        (
            {"question": "Why?", "context": "So.", "answer": "Plum."},
            "sft",
            Conversation([{"role": "user", "content": "Why?\n\nSo."}, PLUM]),
        ),
        (
            {
                "instruction": Q,
                "output": "Plum.",
                "system": "Be brief.",
                "history": f'[["{Q}", "Fig."]]',
            },
            "sft",
            Conversation([BRIEF, ASK, FIG, ASK, PLUM]),
        ),
        ({"messages": [ASK, PLUM], "system": None, "tools": ""}, "sft", CHAT),
        ({"messages": [ASK, PLUM], "system": "Be brief."}, "sft", Conversation([BRIEF, ASK, PLUM])),
        (
            {"prompt": "A:", "chosen": " b", "rejected": " b"},
            "preference",
            Pair(Completion("A:", " b"), Completion("A:", " b")),
        ),
        ({"question": Q, "chosen": "Plum.", "rejected": "Fig."}, "preference", PAIR),
        ({"prompt": [ASK], "chosen": [PLUM], "rejected": "Fig."}, "preference", PAIR),
        ({"conversations": [ASK], "chosen": PLUM, "rejected": FIG}, "preference", PAIR),
        ({"chosen": [ASK, PLUM], "rejected": [ASK, FIG]}, "preference", PAIR),
        ({"prompt": Q, "chosen": [ASK, PLUM], "rejected": [ASK, FIG]}, "preference", PAIR),
        ({"prompt": None, "chosen": [ASK, PLUM], "rejected": [ASK, FIG]}, "preference", PAIR),
        (
            {"messages": [ASK, PLUM], "chosen": [ASK, PLUM], "rejected": [ASK, FIG]},
            "preference",
            PAIR,
        ),
        (
            {"chosen": [ASK, FIG, ASK, PLUM], "rejected": [ASK, FIG, ASK, PLUM]},
            "preference",
            Pair(SECOND_ANSWER, SECOND_ANSWER),
        ),
        (
            {"prompt": "A:", "completion": "b", "label": False},
            "kto",
            Judged(Completion("A:", "b"), False),
        ),
        ({"messages": [ASK, FIG, ASK, PLUM], "label": "TRUE"}, "kto", Judged(SECOND_ANSWER, True)),
        ({"instruction": Q, "output": "Plum.", "kto_tag": 1}, "kto", Judged(CHAT, True)),
        ({"text": "a", "text_pair": "b", "label": 2}, "classify", LabelledText("a", "b", 2)),
        ({"text": "a", "image": "a.png"}, "text", Document("a")),
    ],
)
def test_each_layout_is_recognised_and_read(record, task, expected):
    assert (detected(record), read(record)) == (task, expected)


@pytest.mark.parametrize(
    ("chosen", "rejected", "prompt"),
    [
        (
            "\n\nHuman: Tea?\n\nAssistant: Yes",
            "\n\nHuman: Tea?\n\nAssistant: Yes please",
            "\n\nHuman: Tea?\n\nAssistant:",
        ),
        (
            "H\n\nAssistant: a\n\nAssistant: b c",
            "H\n\nAssistant: a\n\nAssistant: b d",
            "H\n\nAssistant: a\n\nAssistant:",
        ),
        ("The sky is blue", "The sky is black", "The sky is"),
        ("Tea? Yes ", "Tea? Yes please", "Tea?"),
        ("It is  a", "It is\nb", "It is"),
        ("天空是蓝色", "天空是绿色", "天空是"),
    ],
)
def test_an_implicit_prompt_ends_at_the_last_shared_header_or_word(chosen, rejected, prompt):
    sides = (Completion(prompt, text.removeprefix(prompt)) for text in (chosen, rejected))
    assert read({"chosen": chosen, "rejected": rejected}) == Pair(*sides)


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ("2", "2"),
        (4, "4"),
        ("2031-04-05",) * 2,
        ("007",) * 2,
        ("NA",) * 2,
        (0, "0"),
        (2.5, "2.5"),
        (False, "false"),
    ],
)
def test_an_answer_is_its_spelling(answer, text):
    assert read({"prompt": "A:", "completion": answer}).answer == text


def test_a_number_keeps_the_spelling_that_its_reader_saw():
    assert read({"prompt": "A:", "completion": SpelledFloat("1.50")}).answer == "1.50"


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (0, 0),
        ("0", 0),
        (" 12", 12),
        (-1, -1),
        ("1.0", 1),
        (1.0, 1),
        (True, 1),
        ("007", "007"),
        ("NA", "NA"),
    ],
)
def test_a_cell_and_a_json_value_give_the_same_class(label, expected):
    found = read({"text": "a", "label": label}).label
    assert (found, type(found)) == (expected, type(expected))


def test_seq2seq_takes_any_single_exchange_as_plain_text():
    for record in (
        {"prompt": Q, "response": "Plum."},
        {"question": Q, "answer": "Plum."},
        {"messages": [ASK, PLUM]},
    ):
        assert read(record, Task.SEQ2SEQ) == Completion(Q, "Plum.")


@pytest.mark.parametrize(
    ("record", "task", "expected"),
    [
        ({"prompt": "A:", "completion": " \n"}, Task.SFT, Reason.EMPTY_ANSWER),
        ({"instruction": Q, "output": ""}, Task.SFT, Reason.EMPTY_ANSWER),
        ({"instruction": " ", "output": "a"}, Task.SFT, Reason.EMPTY_PROMPT),
        ({"prompt": "", "completion": "a"}, Task.SFT, Reason.EMPTY_PROMPT),
        ({"instruction": Q, "output": None}, Task.SFT, Reason.MISSING_FIELD),
        ({"instruction": Q}, Task.SFT, Reason.MISSING_FIELD),
        ({"instruction": Q, "output": ["a", "b"]}, Task.SFT, Reason.INVALID_FIELD),
        ({"instruction": Q, "output": "a", "history": [["a"]]}, Task.SFT, Reason.INVALID_FIELD),
        (
            {"instruction": Q, "output": "a", "images": ["a.png"]},
            Task.SFT,
            Reason.UNSUPPORTED_MEDIA,
        ),
        ({"prompt": json.dumps([ASK])[:-3], "completion": "a"}, Task.SFT, Reason.INVALID_FIELD),
        ({"a": 1}, Task.SFT, Reason.UNKNOWN_LAYOUT),
        ({}, Task.SFT, Reason.UNKNOWN_LAYOUT),
        ({"prompt": "A", "chosen": "b", "rejected": "c"}, Task.SFT, Reason.WRONG_TASK),
        ({"messages": [BRIEF, ASK, PLUM]}, Task.SEQ2SEQ, Reason.WRONG_TASK),
        ({"prompt": "A", "chosen": "b", "rejected": ""}, Task.PREFERENCE, Reason.EMPTY_ANSWER),
        ({"chosen": "Plum.", "rejected": "Pear."}, Task.PREFERENCE, Reason.EMPTY_PROMPT),
        (
            {"prompt": "", "chosen": "The plum", "rejected": "The fig"},
            Task.PREFERENCE,
            Reason.EMPTY_PROMPT,
        ),
        ({"chosen": [PLUM], "rejected": [FIG]}, Task.PREFERENCE, Reason.EMPTY_PROMPT),
        ({"chosen": [ASK, PLUM], "rejected": [ASK]}, Task.PREFERENCE, Reason.NOTHING_TO_TRAIN),
        (
            {"chosen": [BRIEF, ASK, PLUM], "rejected": [BRIEF, ASK | {"content": "Other."}, FIG]},
            Task.PREFERENCE,
            Reason.INVALID_FIELD,
        ),
        ({"messages": [ASK, PLUM], "label": "good"}, Task.KTO, Reason.INVALID_LABEL),
        ({"messages": [ASK, PLUM, ASK], "label": True}, Task.KTO, Reason.NOTHING_TO_TRAIN),
        ({"text": "a", "label": 0.5}, Task.CLASSIFY, Reason.INVALID_LABEL),
        ({"text": "a", "label": [1]}, Task.CLASSIFY, Reason.INVALID_LABEL),
        ({"text": "a", "label": ""}, Task.CLASSIFY, Reason.INVALID_LABEL),
        ({"text": "\n"}, Task.TEXT, Reason.BLANK_DOCUMENT),
    ],
)
def test_a_faulty_record_is_rejected_with_its_reason(record, task, expected):
    assert reason(record, task) is expected


def test_a_missing_field_is_named_as_the_nearest_layout_names_it():
    (reject,) = normalized({"context": "a", "output": "b"}, task=Task.SFT).rejects
    assert 'no "instruction"' in reject.detail


@pytest.mark.parametrize("empty", [None, ""])
def test_a_table_of_mixed_layouts_is_read_row_by_row(empty):
    blank = dict.fromkeys(["prompt", "completion", "question", "answer", "messages"], empty)
    records = [
        {"prompt": "A:", "completion": "b"},
        {"question": Q, "answer": "Plum."},
        {},
        {"messages": [ASK, PLUM]},
    ]
    found = normalized(*(blank | record for record in records))
    assert (found.values, found.lines) == ([Completion("A:", "b"), CHAT, CHAT], [1, 2, 4])
    assert [reject.line for reject in found.rejects] == [3]
