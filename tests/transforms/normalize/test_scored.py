import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.transforms.normalize.reading import (
    ASK,
    FIG,
    PLUM,
    detected,
    normalized,
    read,
    reason,
    stored_forms,
)
from tokenloom.transforms.core.choices import Pairs, Task
from tokenloom.transforms.core.records import Completion, Conversation, Pair
from tokenloom.transforms.core.rules import Shaping

Q = ASK["content"]
TEXTS = ["Leek.", "Fig.", "Plum."]
PAIR = Pair(Conversation([ASK, PLUM]), Conversation([ASK, FIG]))


def objects(text, score, values, **more):
    return [{text: it, score: value, **more} for it, value in zip(TEXTS, values, strict=True)]


ULTRAFEEDBACK = {
    "source": "evol_instruct",
    "instruction": Q,
    "models": ["a", "b", "c"],
    "completions": objects(
        "response",
        "overall_score",
        [6.0, 2.0, 8.5],
        annotations={"honesty": {"Rating": "N/A", "Rationale": "None."}},
        critique="Fine.",
        custom_system_prompt="Be honest.",
        **{"fine-grained_score": 3.25},
    ),
    "correct_answers": ["None"],
    "incorrect_answers": ["None"],
}


@pytest.mark.parametrize(
    "record",
    [
        ULTRAFEEDBACK,
        {"prompt": [ASK], "responses": objects("text", "score", [0, -1, 0.5])},
        {"question": Q, "candidates": objects("content", "rating", ["9", "2", "10"])},
        {"messages": [ASK], "completions": objects("content", "reward", [2, 1, 3], role="gpt")},
        {"query": Q, "answers": objects("answer", "rank", [2, 3, 1])},
        {"problem": Q, "responses": TEXTS, "rewards": [0.5, 0, 1]},
        {"instruction": Q, "generations": TEXTS, "ratings": [None, 1, 5]},
        {"instruction": Q, "responses": TEXTS, "ranks": [2, 3, 1]},
        {"instruction": Q, "responses": {"text": TEXTS, "score": [2, 1, 3]}},
        {"prompt": Q, "completions": [[FIG], [PLUM]], "scores": [0, 1]},
        {
            "contents": [{"role": "user", "parts": [{"text": Q}]}],
            "completions": [
                {"score": score, "completion": {"role": "model", "parts": [{"text": words}]}}
                for score, words in enumerate(TEXTS[1:])
            ],
        },
    ],
)
def test_the_best_and_the_worst_become_a_pair(record):
    for stored in stored_forms(record):
        assert (detected(stored), read(stored)) == ("preference", PAIR)


def test_a_string_prompt_stays_plain_text():
    found = normalized({"prompt": "A:", "responses": ["b", "c"], "scores": [1, 2]})
    assert found.values == [Pair(Completion("A:", "c"), Completion("A:", "b"))]
    assert found.counters == {"string_prompts": 1}


def test_other_names_and_other_scores_can_be_chosen():
    record = {"question": Q, "tries": TEXTS, "votes": [2, 1, 3]}
    assert read(record, candidates="tries", scores="votes") == PAIR
    shaping = Shaping(ignored_fields=("completions[].overall_score",))
    assert reason(ULTRAFEEDBACK, Task.PREFERENCE, shaping=shaping) == "filtered"


@settings(max_examples=50)
@given(
    st.lists(st.integers(0, 5), min_size=2, max_size=5), st.integers(0, 3), st.sampled_from(Pairs)
)
def test_pairs_are_those_of_a_plain_loop(tenths, margin, pairs):
    numbers = range(len(tenths))
    expected = [(a, b) for a in numbers for b in numbers if tenths[a] - tenths[b] >= max(margin, 1)]
    if pairs is Pairs.BEST_WORST:
        best_worst = tenths.index(max(tenths)), tenths.index(min(tenths))
        expected = [pair for pair in expected if pair == best_worst]
    record = {"prompt": "A:", "responses": list(numbers), "scores": [it / 10 for it in tenths]}
    found = normalized(record, shaping=Shaping(pairs=pairs, min_margin=margin / 10))
    made = [pair for it in found.values for pair in (it.pairs if pairs is Pairs.ALL else [it])]
    assert sorted((int(it.chosen.answer), int(it.rejected.answer)) for it in made) == expected
    assert [reject.reason for reject in found.rejects] == ([] if expected else ["filtered"])


def test_a_candidate_with_no_text_or_score_is_counted():
    found = normalized({"question": Q, "responses": [" ", *TEXTS], "scores": [9, "N/A", 1, 2]})
    assert (found.values, found.counters) == ([PAIR], {"skipped_candidates": 1})


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"responses": TEXTS, "scores": [1, 2]}, "invalid_field"),
        ({"responses": TEXTS, "scores": [1, 2, "high"]}, "invalid_field"),
        ({"responses": TEXTS}, "missing_field"),
        ({"responses": []}, "missing_field"),
        ({"responses": objects("body", "score", [1, 2, 3])}, "missing_field"),
        ({"responses": TEXTS * 22, "scores": list(range(66))}, "record_too_large"),
    ],
)
def test_faulty_candidates_are_rejected(more, expected):
    shaping = Shaping(pairs=Pairs.ALL)
    assert reason({"question": Q} | more, Task.PREFERENCE, shaping=shaping) == expected


@pytest.mark.parametrize(
    "record",
    [
        {"question": Q, "answer": "Plum.", "candidates": TEXTS},
        {"messages": [ASK, PLUM], "candidates": TEXTS},
        {"messages": [ASK, PLUM], "responses": TEXTS, "scores": [1, 2, 3]},
    ],
)
def test_a_record_with_its_own_answer_stays_sft(record):
    assert read(record) == PAIR.chosen


def test_the_margin_applies_to_a_pair_that_has_scores():
    pair = {"question": Q, "chosen": "Plum.", "rejected": "Fig."}
    scored = (pair | {"score_chosen": "8", "score_rejected": it} for it in (7.5, 7))
    found = normalized(*scored, pair, shaping=Shaping(min_margin=1))
    assert (found.lines, found.rejects[0].reason) == ([2, 3], "filtered")
    assert (found.unused_fields, found.counters) == (set(), {"min_margin_not_applied": 1})
