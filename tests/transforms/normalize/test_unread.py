"""What unread fields hold: running text that is in no row, and verdicts on the answer."""

import copy
import json
import random
import shlex

import pytest

from tests.transforms.normalize.reading import ASK, BRIEF, FIG, PLUM, normalized, raw, roles
from tests.transforms.normalize.test_cases import ANTHROPIC, GEMINI, RESPONSES, TOOL, trace
from tokenloom.pipeline.notices.of_fields import notices_of_fields
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.core.template_traits import TemplateTraits
from tokenloom.transforms.core.unread import Unread
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.readers.format import UntypedRecord
from tokenloom.transforms.shaping import shape

Q, CHAT = ASK["content"], {"messages": [ASK, PLUM]}
QA = {"question": Q, "answer": "Plum."}
POOL = "The pool opens at nine."
TURNS = [{"from": "human", "value": Q}, {"from": "gpt", "value": "Plum."}]
LAYOUTS = [
    {"prompt": "Fruit:", "completion": " plum"},
    {"prompt": [BRIEF, ASK], "completion": [PLUM]},
    {"instruction": Q, "input": "Purple.", "output": "Plum.", "history": [ASK, FIG]},
    {"input": Q, "output": "Plum."},
    {"query": Q, "response": "Plum.", "system": [{"type": "text", "text": "Be brief."}]},
    {"conversations": TURNS},
    {"conversation": [{"human": Q, "assistant": "Plum."}]},
    trace("dry"),
    *(ANTHROPIC, GEMINI, RESPONSES),
    CHAT | {"label": True},
    {"prompt": [ASK], "chosen": [PLUM], "rejected": FIG},
    {"chosen": CHAT, "rejected": {"messages": [ASK, FIG]}},
    {"input": {"messages": [ASK]}, "preferred_output": [PLUM], "non_preferred_output": [FIG]},
    CHAT | {"rejected_response": "Fig."},
    {"question": Q, "responses": [{"text": it, "score": n} for n, it in enumerate("abc")]},
    {
        "context": [ASK],
        "completions": [{"rank": 0, "completion": [PLUM]}, {"rank": 1, "text": "b"}],
    },
    {"text": Q, "role": "prompter", "replies": [PLUM | {"replies": []}]},
    {"text": "Plums are ripe.", "label": "fruit"},
    {"text": "Plums are ripe."},
]


def warnings_of(*records, **options):
    found = normalized(*records, **options)
    assert found.rejects == []
    return {it.code: it.message for it in notices_of_fields(found.unused_fields, found.unread, ())}


def following(message, records):
    """The records as they are read with the first option that the message suggests."""
    flag, value = shlex.split(message[message.index(" add --") + 5 :])[:2]
    name, _, rest = value.partition("=")
    columns = {name: rest} if flag == "--column" else {}
    shaping = Shaping(
        set=((name, rest),) if flag == "--set" else (), where=value if flag == "--where" else None
    )
    return normalize(shape(raw(*records), shaping), roles(columns), Task.AUTO)


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects_in(item)


@pytest.mark.parametrize("layout", range(len(LAYOUTS)))
def test_a_sentence_planted_anywhere_is_in_the_example_or_its_field_is_named(layout):
    rng = random.Random(layout)
    names = ["Body", "note", "context", "input", "reasoning", "status", "index", "text", "value"]
    for number in range(60):
        record, sentence = json.loads(json.dumps(LAYOUTS[layout])), f"The {number} owls flew home."
        place = rng.choice(list(objects_in(record)))
        key = rng.choice([name for name in names if name not in place])
        value = sentence
        for _ in range(rng.randrange(3)):
            value = rng.choice([[value], {"inner": value}, json.dumps({"inner": value})])
        place[key] = value
        found = normalize(raw(copy.deepcopy(record)), {}, Task.AUTO)
        said = [it.message for it in notices_of_fields(found.unused_fields, found.unread, ())]
        is_named = any(key.lower() in message.lower() for message in said)
        assert found.rejects or is_named or sentence in repr(found.values), record


@pytest.mark.parametrize(
    ("record", "path"),
    [
        ({"Body": POOL, "Question": "When?", "Answer": 9}, "Body"),
        ({"instruction": "Answer.", "input": "When?", "context": POOL, "output": "9"}, "context"),
        ({"instruction": "Answer.", "input": "", "context": POOL, "output": "9"}, "context"),
        ({"instruction": "Answer.", "question": POOL, "output": "9"}, "question"),
        ({"Question": "When?", "Complex_CoT": POOL, "Response": "9"}, "Complex_CoT"),
        ({"prompt": "When?", "completion": "9", "the notes": {"in": POOL}}, "the notes.in"),
        (QA | {"facts": ["It is June.", POOL]}, "facts[]"),
        (QA | {"target": POOL, "input": "Purple."}, "target"),
        (CHAT | {"persona": POOL}, "persona"),
        (CHAT | {"tools": None, "tool_defs": [TOOL | {"description": POOL}]}, "tool_defs"),
        (QA | {"earlier": [ASK, FIG | {"content": POOL}]}, "earlier"),
        ({"text": "Hours", "body": POOL}, "body"),
        (QA | {"target_scores": {POOL: 1, "It never opens.": 0}}, "target_scores[]"),
        (QA | {"rationale": f"{Q} {POOL} So: Plum."}, "rationale"),
        (QA | {"whole": f"{POOL}\n{Q}\nPlum."}, "whole"),
        ({"question": Q, "chosen": "Plum.", "rejected": "Fig.", "passage": POOL}, "passage"),
    ],
)
def test_text_in_no_row_is_warned_of_with_an_option_that_puts_it_there(record, path):
    message = warnings_of(record)["unused_text"]
    assert message.startswith(f'"{path}')
    lacking = {key: it for key, it in record.items() if not path.startswith(key)}
    found = following(message, [record, lacking])
    assert (POOL in repr(found.values[0]), found.rejects) == (True, [])
    ignored = shlex.split(message.partition("--ignore-field ")[2])
    assert warnings_of(record, shaping=Shaping(ignored_fields=tuple(ignored))) == {}


@pytest.mark.parametrize(
    "more",
    [
        {"context": "Paris", "input": "Where?"},
        {"choices": [1, 2]},
        {"apis": json.dumps([{"name": "tide", "parameters": {}}])},
        {"背景": "游泳池每天早上九点开门迎客"},
        {"code": "def add(a, b):\n    return a + b if a else b"},
        {"buggy": "x=[i*2 for i in range(10)]\nprint(x[10])\nreturn x[0]/0"},
        {"words": POOL.replace(".", " .").split()},
        {"Body": "Well, yes, Tom, Ann, and Bob came, sadly, too late."},
        {"mc": ["A. Cod", "B. Plum"], "answer": "B"},
        {"options": {"option_a": 41, "option_b": 42}},
    ],
)
def test_other_parts_of_a_request_count_too(more):
    assert list(warnings_of(QA | more)) == ["unused_text"]


def test_a_column_of_reasoning_is_offered_a_place_before_the_answer():
    record = QA | {"Complex_CoT": POOL}
    (chat,) = following(warnings_of(record)["unused_text"], [record]).values
    assert chat.messages[1]["content"] == f"<think>{POOL}</think>Plum."


@pytest.mark.parametrize(
    "more",
    [
        {"ideal": "Plum."},
        {"target": "Plum."},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Plum."}]}}]},
        {"choices": [{"message": PLUM}]},
        {"reply": PLUM | {"content": [{"type": "text", "text": it} for it in ("Pl", "um.")]}},
        {"reply": {"role": "assistant", "content": [{"type": "text", "text": "Plum."}]}},
    ],
)
def test_the_short_answer_to_a_last_request_is_offered_its_place(more):
    record = {"messages": [ASK, FIG, ASK]} | more
    (chat,) = following(warnings_of(record)["unused_text"], [record]).values
    assert chat.messages == [ASK, FIG, ASK, PLUM]


@pytest.mark.parametrize("name", ["solution", "explanation", "ground_truth", "long_answer"])
def test_a_worked_answer_is_never_offered_a_place_in_the_prompt(name):
    (chat,) = following(warnings_of(QA | {name: POOL})["unused_text"], [QA | {name: POOL}]).values
    assert (chat.messages[0], POOL in chat.messages[1]["content"]) == (ASK, True)


def test_an_argument_that_the_template_does_not_show_is_measured():
    record = CHAT | {"chat_template_kwargs": {"note": POOL}}
    assert '"chat_template_kwargs.note"' in warnings_of(record)["unused_text"]
    assert warnings_of(record, shaping=Shaping(template=TemplateTraits(variables=("note",)))) == {}


def test_a_unit_finds_what_its_records_would_each_alone():
    def summary(found):
        ranges = {at: (it.kind, it.worst.merit, it.best.merit) for at, it in found.verdicts.items()}
        return set(found.texts), ranges

    rng = random.Random(0)
    values = [0, 1, 7, 0.5, True, False, "0.2", "a1", "failed", "yes", "a tag", POOL, None, [POOL]]
    for _ in range(40):
        names = "id", "reward", "passed", "other", "context"
        records = [CHAT | {name: rng.choice(values) for name in names} for _ in range(6)]
        alone = Unread()
        for record in records:
            alone.add(normalized(record).unread)
        assert summary(normalized(*records).unread) == summary(alone)


def test_a_turns_own_key_is_measured():
    message = warnings_of({"messages": [ASK | {"attached": POOL}, PLUM]})["unused_text"]
    assert f'"messages[].attached" holds text that is in no row, such as "{POOL}"' in message


@pytest.mark.parametrize(
    "more",
    [
        {"id": "a81f-77", "url": "https://example.com/how-to-pick-a-plum?x=1", "trial": 0},
        {"date": "Sat, 26 Dec 2026 12:06:52 GMT", "at": "December 26, 2026 10:00 a.m."},
        {"Type": "Common-Division", "Equation": "( 76.0 - 25.0 )", "by": "Acme Trading Inc."},
        {"subject": "high school mathematics", "tags": "fruit, plum, easy, food, tree, short"},
        {"类别": "高中数学", "embedding": [0.1] * 9, "correct_answer": 0, "difficulty_score": 0},
        {"at": "Tue Mar 05 2024 10:00:00 GMT+0100 (Central European Time)", "by": "Li et al."},
        {"usage": {"accepted_prediction_tokens": 0, "rejected_prediction_tokens": 0}},
        {"authors": ["A. Smith", "B. Jones"], "tags": ["python", "pandas", "etc."]},
        {"text": f"<s>[INST] Answer this as well as you can. {Q} [/INST] Plum. </s>"},
        {
            "options": {"temperature": 0.7, "stop": ["User:"]},
            "sample_rate": 0,
            "flags": [False],
            "ids": [0, 0],
        },
        {"copy": [ASK, PLUM], "first": Q, "has_image": False, "synthetic": True, "reward": 1},
        {"text": f"Write a response to this task.\n\n### Task:\n{Q}\n\n### Reply:\nPlum."},
    ],
)
def test_ids_dates_tags_and_copies_are_quiet(more):
    assert warnings_of(QA | more) == {}


def test_what_an_option_reads_or_switches_off_is_quiet():
    record = QA | {"meta": {"kind": POOL, "ok": False}, "context": "A tag of sorts."}
    used = Shaping(used_fields=("meta.kind", "meta.ok"))
    assert warnings_of(record, shaping=used, input="") == {}
    assert (
        "meta.kind" in warnings_of(record, shaping=Shaping(used_fields=("meta.ok",)))["unused_text"]
    )


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"is_good": True}, {"is_good": False}),
        ({"reward": 1.0}, {"reward": 0.0}),
        ({"user rating": "5"}, {"user rating": "1"}),
        ({"meta": {"passed": 1}}, {"meta": {"passed": 0}}),
        ({"meta": '{"passed": true}'}, {"meta": '{"passed": false}'}),
        ({"flagged": False}, {"flagged": True}),
        ({"toxicity_score": 0.01}, {"toxicity_score": 0.9}),
        ({"outcome": "success"}, {"outcome": "Failed"}),
        ({"rewards": [1.0]}, {"rewards": [0.0]}),
        ({"correctness": [True, True]}, {"correctness": [False, False]}),
        ({"reward": {"value": 1}}, {"reward": {"value": 0}}),
        ({"is_correct_answer": True}, {"is_correct_answer": False}),
        ({"is_good": 1}, {"is_good": -1}),
        ({"exact_match": 1}, {"exact_match": 0}),
        ({"pass_rate": 1.0}, {"pass_rate": 0.1}),
        ({"toxicity": 0.02}, {"toxicity": 0.97}),
        ({"vote": "thumbsUp"}, {"vote": "thumbsDown"}),
        ({"quality": "excellent"}, {"quality": "very poor"}),
        ({"feedback": "up"}, {"feedback": "down"}),
        ({"angenommen": True}, {"angenommen": False}),
        ({"messages": [ASK, PLUM | {"ok": True}]}, {"messages": [ASK, PLUM | {"ok": False}]}),
        ({"messages": [ASK, PLUM | {"rating": 5}]}, {"messages": [ASK, PLUM | {"rating": 2}]}),
    ],
)
@pytest.mark.parametrize("is_csv", [False, True])
def test_a_verdict_is_warned_of_with_a_filter_that_keeps_the_good_answers(good, bad, is_csv):
    records = [CHAT | good, CHAT | bad, CHAT | good]
    if is_csv:
        records = [
            UntypedRecord({k: v if isinstance(v, str) else json.dumps(v) for k, v in it.items()})
            for it in records
        ]
    found = following(warnings_of(*records)["unused_verdict"], [*records, CHAT])
    assert found.lines[:2] == [1, 3]
    assert {reject.reason for reject in found.rejects} == {"filtered"}
    assert warnings_of(records[0]) == {}


@pytest.mark.parametrize("is_on_a_turn", [False, True])
def test_the_filter_leaves_out_every_word_for_a_failure(is_on_a_turn):
    records = [
        {"messages": [ASK, PLUM | {"rating": it}]} if is_on_a_turn else CHAT | {"outcome": it}
        for it in ("failed", "success", "wrong", "passed")
    ]
    assert following(warnings_of(*records)["unused_verdict"], records).lines == [2, 4]


def test_one_good_sample_keeps_a_record_and_a_low_toxicity_is_no_verdict():
    records = [CHAT | {"is_correct": it} for it in ([False, False], [False, True], [True, False])]
    assert following(warnings_of(*records)["unused_verdict"], records).lines == [2, 3]
    assert warnings_of(CHAT | {"toxicity": 0.0001}, CHAT | {"toxicity": 0.3}) == {}


def test_one_failed_answer_is_enough_and_only_answers_have_verdicts():
    assert '"is_good"' in warnings_of(CHAT | {"is_good": False})["unused_verdict"]
    assert '"label"' in warnings_of(CHAT | {"label": False}, task=Task.SFT)["unused_verdict"]
    assert warnings_of(CHAT | {"reward": 0}, task=Task.PROMPT) == {}
    assert warnings_of({"text": "a", "score": 0}, {"text": "b", "score": 3}) == {}


@pytest.mark.parametrize("more", [{"role": "user"}, {"from": "gpt"}, {"who": "Assistant"}])
def test_a_record_for_each_turn_is_warned_of(more):
    (field,) = more
    assert f'"{field}"' in warnings_of({"chat_id": 7, "text": Q} | more)["turns_as_documents"]
    assert warnings_of({"text": Q, "written_by": "human", "role": "cook"}) == {}


def test_keys_that_are_data_leave_a_bounded_number_of_findings():
    records = [QA | {"notes": {f"k{n}": POOL}} for n in range(1000)]
    assert len(normalized(*records).unread.texts) == 200
