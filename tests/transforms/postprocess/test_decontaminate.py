import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.transforms.core.records import (
    Completion,
    Conversation,
    Document,
    Judged,
    LabelledText,
    Pair,
    RawRecords,
)
from tokenloom.transforms.postprocess.decontaminate import EvaluationIndex, grams_of_items, index_of

LONG = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
WORDS = LONG.split()


def overlapping(items, records, size=13):
    raw = RawRecords(items, list(range(1, len(items) + 1)), [], len(items))
    evaluation = EvaluationIndex(index_of([grams_of_items(raw, size, file=0, line_offset=0)]))
    return evaluation.overlaps(records)["record"].to_pylist()


TEXTS = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=7), min_size=1, max_size=5)


@given(TEXTS, TEXTS)
def test_a_record_overlaps_exactly_where_a_plain_search_finds_an_n_gram(items, records):
    grams = ["".join(item[n : n + 4]) for item in items for n in range(len(item) - 3)]
    expected = [
        n
        for n, words in enumerate(records)
        if words in items or any(gram in "".join(words) for gram in grams)
    ]
    documents = [Document(" ".join(words)) for words in records]
    assert overlapping([{"text": " ".join(item)} for item in items], documents, 4) == expected


@pytest.mark.parametrize(
    ("item", "text", "is_found"),
    [
        ({"question": LONG}, " ".join(WORDS[1:]), True),
        ({"question": LONG}, " ".join(WORDS[2:]), False),
        ({"question": "Why?", "answer": LONG}, "<|user|>" + ",\n".join(WORDS).upper(), True),
        ({"question": "Isn’t $1,000 a lot to pay?"}, "isnt 1000 a lot to pay", True),
        ({"question": "Isn’t $1,000 a lot to pay?"}, "Q:Isn't $ 1 , 000 a lot to pay?A:No", True),
        ({"question": "Große Straße café"}, "ＧＲＯＳＳＥ stras\u00adse cafe\u0301", True),
        ({"question": "秘鲁的首都是哪里？"}, "请问秘鲁的首都是哪里呢", True),
        ({"question": "किताब"}, "कातिब", False),
        ({"question": "a cat"}, "a catalogue", False),
        ({"question": "Is it?", "choices": ["the red one", "4"]}, "the red one is 4", False),
        ({"instruction": "Translate", "input": "a dog"}, "Translate a cat", False),
        ({"Frage": "Wo liegt Lima?", "Antwort": "Peru"}, "wo liegt lima", True),
        ({"system": LONG, "prompt": "Why?"}, LONG, False),
        (
            {"messages": [{"from": "system", "value": LONG}, {"from": "human", "value": "Why?"}]},
            LONG,
            False,
        ),
        ({"messages": [{"role": "user", "content": "Why?"}]}, "But why?", False),
        ({"question": "Neural networks:"}, "Neural networks learn.", False),
        ({"question": "Neural networks:"}, "neural  networks", True),
        ({"question": "-4 + (-3)="}, "-4+(-3) = ?", True),
        ({"question": "-4 + (-3)="}, "4 * 3 =", False),
    ],
)
def test_what_counts_as_overlap(item, text, is_found):
    assert overlapping([item], [Document(text)]) == [0] * is_found


PERU = "What is the capital of Peru?"
REPLY = "The capital of Peru is the coastal city of Lima."


@pytest.mark.parametrize(
    "item",
    [
        {"conversation": [{"role": "user", "content": PERU}, {"role": "bot", "content": REPLY}]},
        {"messages": [{"role": "User", "content": PERU}, {"role": "Assistant", "content": REPLY}]},
        {"contents": [{"parts": [{"text": PERU}]}, {"role": "model", "parts": [{"text": REPLY}]}]},
        {"traj": [{"from": "human", "value": PERU}, {"from": "gpt", "value": REPLY}]},
        {"messages": json.dumps([{"role": "user", "content": PERU}])},
        {"question": PERU, "context": REPLY, "answers": {"text": ["Lima"]}},
        {"question": PERU, "image": "map.png", "solution": REPLY},
        {"input": PERU, "target": REPLY},
        {"turns": [PERU, "And Chile?"]},
    ],
)
def test_a_short_question_is_found_in_any_layout(item):
    records = [Completion(f"Quiz: {PERU}", "Lima."), Completion("Tell me of Lima.", REPLY)]
    assert overlapping([item], records) == [0]


def test_a_tiny_question_removes_only_an_equal_request():
    turns = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Why?"}]
    records = [Conversation(turns), Conversation([*turns, {"role": "user", "content": "why"}])]
    assert overlapping([{"question": "Why?"}], records) == [1]


def test_every_part_of_every_kind_of_record_is_searched():
    clean = Completion("Why?", "So.")
    call = {"type": "function", "function": {"name": "f", "arguments": {"q": "\n".join(WORDS)}}}
    records = [
        Completion(" ".join(WORDS[:7]), " ".join(WORDS[7:])),
        Conversation([{"role": "system", "content": LONG}]),
        Conversation([{"role": "assistant", "content": "", "reasoning_content": LONG}]),
        Conversation([{"role": "assistant", "content": "", "tool_calls": [call]}]),
        Pair(clean, Completion("Why?", LONG)),
        Judged(Completion("Why?", LONG), desirable=False),
        LabelledText("Why?", LONG, 1),
    ]
    assert overlapping([{"question": LONG}], [*records, clean]) == list(range(len(records)))
