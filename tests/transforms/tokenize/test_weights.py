"""Kinds and weights down to the tokens. Each test reads a row as runs of text of one weight."""

import random
from itertools import groupby

import pytest

from tests.models import GPT2
from tests.templates import source
from tests.transforms.chat.chats import TOOLS, assistant, call, result, staged, tokenizer, user
from tests.transforms.tokenize import running
from tokenloom import UsageError
from tokenloom.transforms.core.choices import History
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer, check_rules

ASK = user("Rain in Bergen?")
EMPTY, THOUGHT = "<think>\n\n</think>\n\n", "<think>\nHm, wet.\n</think>\n\n"
BERGEN, OSLO = (
    f'<tool_call>\n{{"name": "forecast", "arguments": {{"city": "{city}"}}}}\n</tool_call>'
    for city in ("Bergen", "Oslo")
)
END = "<|im_end|>"
STEP = assistant("Looking.", reasoning_content="Hm, wet.", tool_calls=[call(0, city="Bergen")])
TRACE = {"messages": [ASK, STEP, result("drizzle"), assistant("A little.")], "tools": TOOLS}
EACH = {"reasoning": 2, "empty_reasoning": 3, "tool_calls": 0.5, "answer": 7}


def tokenized(*records, template="qwen3", task="sft", **options):
    vocabulary = staged(template if "{" in template else source(template))
    rules = running.rules_of(task, encoder="reference", **options)
    check_rules(vocabulary, rules)
    return RecordTokenizer(vocabulary, rules, Storage()).tokenize(running.records_of(records, task))


def runs(row):
    weights = row.get("loss_weights") or [float(label != -100) for label in row["labels"]]
    assert row["labels"] == [
        i if w else -100 for i, w in zip(row["input_ids"], weights, strict=True)
    ]
    grouped = groupby(zip(weights, row["input_ids"], strict=True), lambda pair: pair[0])
    return [(tokenizer().decode([i for _, i in run]), round(w, 6)) for w, run in grouped if w]


def weighed(*messages, **options):
    made = tokenized({"messages": [ASK, *messages]}, **options)
    assert made.rejects == []
    return [run for row in made.rows.to_pylist() for run in runs(row)]


def text(value, **marks):
    return {"type": "text", "text": value, **marks}


def test_each_kind_has_its_weight_and_its_count():
    made = tokenized(TRACE, loss_weight=EACH)
    expected = [
        (THOUGHT, 2),
        ("Looking.\n", 7),
        (BERGEN + END, 0.5),
        (EMPTY, 3),
        ("A little." + END, 7),
    ]
    (row,) = made.rows.to_pylist()
    assert runs(row) == expected
    assert row["input_ids"] == tokenized(TRACE).rows["input_ids"][0].as_py()
    counts = Statistics.of(made.metadata, []).counts
    assert counts.trained_by_kind == {k: row["loss_weights"].count(w) for k, w in EACH.items()}
    assert (counts.trained_turns, counts.empty_reasoning_turns, counts.weighted) == (2, 1, 1)


@pytest.mark.parametrize("template", ["qwen3", "qwen3_6", "glm4moe", "nemotron_3_nano"])
def test_kinds_hold_where_the_history_is_kept(template):
    longer = TRACE | {"messages": [*TRACE["messages"], user("Thanks."), STEP]}
    options = {"template": template, "loss_weight": EACH}
    apart = tokenized(longer, **options).rows.to_pylist()
    (kept,) = tokenized(longer, history=History.KEEP, **options).rows.to_pylist()
    assert len(apart) > 1
    assert runs(kept) == [run for row in apart for run in runs(row)]


def test_weights_of_0_and_1_make_no_column():
    made = tokenized(TRACE, loss_weight={"empty_reasoning": 0, "reasoning": 0, "answer": 1})
    assert made.rows.column_names == ["input_ids", "attention_mask", "labels"]
    assert runs(made.rows.to_pylist()[0]) == [
        ("Looking.\n" + BERGEN + END, 1),
        ("A little." + END, 1),
    ]
    masked = {"empty_reasoning": EMPTY, "reasoning": THOUGHT}
    counts = Statistics.of(made.metadata, []).counts
    assert counts.masked_by_kind == {
        k: len(tokenizer().encode(it + "A")) - 1 for k, it in masked.items()
    }


def test_a_weight_that_no_token_has_makes_no_column():
    made = tokenized({"messages": [ASK, assistant("No.")]}, loss_weight={"tool_calls": 2})
    assert "loss_weights" not in made.rows.column_names


@pytest.mark.parametrize(
    ("template", "turn", "expected"),
    [
        ("qwen3", THOUGHT + "Yes.", [(THOUGHT, 2), ("Yes." + END, 7)]),
        ("qwen3", EMPTY + "Yes.", [(EMPTY, 3), ("Yes." + END, 7)]),
        ("qwen2_5", THOUGHT + "Yes.", [(THOUGHT, 2), ("Yes." + END, 7)]),
        ("qwen2_5", EMPTY + "Yes.", [(EMPTY, 3), ("Yes." + END, 7)]),
        ("qwen2_5", "Use <think>a</think> here.", [("Use <think>a</think> here." + END, 7)]),
        ("qwen2_5", f"Wait.\n{BERGEN}", [("Wait.\n", 7), (BERGEN + END, 0.5)]),
        ("qwen3_5_think", THOUGHT + "Yes.", [(THOUGHT[8:], 2), ("Yes." + END, 7)]),
    ],
)
def test_kinds_that_are_written_into_the_text_count(template, turn, expected):
    assert weighed(assistant(turn), template=template, loss_weight=EACH) == expected


@pytest.mark.parametrize("word", ["think", "a", "forecast", "<tool_call>", "Hm </think> no", '"'])
def test_a_text_that_the_template_also_writes_moves_no_boundary(word):
    answer = word.replace("</think>", "")
    turn = assistant(answer, reasoning_content=word, tool_calls=STEP["tool_calls"])
    expected = [(f"<think>\n{word}\n</think>\n\n", 2), (answer + "\n", 7), (BERGEN + END, 0.5)]
    assert weighed(turn, loss_weight=EACH) == expected


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (assistant("Yes.", weight=0.5), [(EMPTY + "Yes." + END, 0.5)]),
        (
            assistant(
                [text("Draft.", loss_scale=0.25), text(" No", train=False), text(" Yes.")], weight=2
            ),
            [(EMPTY, 2), ("Draft.", 0.5), (" Yes." + END, 2)],
        ),
        (
            assistant([{"type": "thinking", "thinking": "Hm, wet.", "weight": 0}, text("Yes.")]),
            [("Yes." + END, 1)],
        ),
        (
            assistant("Yes.", reasoning_content=[text("Hm,"), text(" wet.", weight=3)]),
            [("<think>\nHm,", 1), (" wet.", 3), ("\n</think>\n\nYes." + END, 1)],
        ),
        (
            assistant(
                "", tool_calls=[call(0, city="Bergen") | {"weight": 0}, call(1, city="Oslo")]
            ),
            [(EMPTY, 1), (OSLO + END, 1)],
        ),
        (
            assistant(
                [
                    text("Wait."),
                    {
                        "type": "tool_use",
                        "name": "forecast",
                        "input": {"city": "Oslo"},
                        "loss_scale": 4,
                    },
                ]
            ),
            [(EMPTY + "Wait.\n", 1), (OSLO + END, 4)],
        ),
    ],
)
def test_a_record_weighs_a_turn_a_part_its_reasoning_or_a_call(turn, expected):
    assert weighed(turn) == expected


def test_the_items_of_one_turn_keep_their_own_weights():
    called = {"type": "function_call", "name": "forecast", "arguments": {"city": "Oslo"}}
    items = [
        {"type": "reasoning", "text": "Hm, wet.", "weight": 3},
        assistant("Wait.", loss_scale=0.3),
        called | {"loss_scale": 2},
    ]
    assert weighed(*items) == [(THOUGHT, 3), ("Wait.\n", 0.3), (OSLO + END, 2)]
    assert weighed(items[0] | {"weight": 0}, assistant("Wait.")) == [("Wait." + END, 1)]


def test_a_records_weight_multiplies_the_kinds():
    assert weighed(assistant("Yes.", weight=0.5), loss_weight=EACH) == [
        (EMPTY, 1.5),
        ("Yes." + END, 3.5),
    ]


def test_a_row_with_nothing_left_goes_and_its_record_only_with_the_last():
    longer = TRACE | {"messages": [*TRACE["messages"], user("Thanks."), assistant("Bye.")]}
    plain = {"messages": [ASK, assistant("No.")]}
    made = tokenized(longer, plain, loss_weight=dict.fromkeys(EACH, 0) | {"tool_calls": 1})
    assert [runs(row) for row in made.rows.to_pylist()] == [[(BERGEN + END, 1)]]
    assert running.reasons(made) == [(2, "nothing_to_train")]


def test_a_row_whose_trained_tokens_are_all_cut_off_is_too_long():
    record = {"messages": [ASK, assistant("Yes.", reasoning_content="Hm. " * 50)]}
    made = tokenized(record, loss_weight={"reasoning": 0}, max_length=40)
    assert running.reasons(made) == [(1, "too_long")]


@pytest.mark.slow
@pytest.mark.parametrize("train_on", ["assistant", "last"])
def test_weights_are_cut_with_their_tokens(train_on):
    """Each word has a weight wherever it stands, and the ids are those of a run with no weights."""
    words, rng = {" fig": 2, " plum": 0.5, " lime": 4}, random.Random(0)

    def turn():
        parts = [text(it * rng.randint(1, 9), weight=words[it]) for it in rng.sample([*words], 3)]
        return [user("Why " * rng.randint(1, 30)), assistant(parts)]

    chats = [[it for _ in range(rng.choice([1, 2, 5, 20])) for it in turn()] for _ in range(40)]
    bare = [
        [
            it | {"content": "".join(p["text"] for p in it["content"])}
            if it["role"] != "user"
            else it
            for it in chat
        ]
        for chat in chats
    ]
    for template, max_length in ("qwen2_5", 90), ("qwen3_training", 60), ("qwen3", 70):
        options = {"template": template, "max_length": max_length, "train_on": train_on}
        ours, theirs = (
            tokenized(*({"messages": it} for it in each), **options) for each in (chats, bare)
        )
        assert ours.rows.drop_columns("loss_weights") == theirs.rows
        assert sum(ours.metadata["truncated"].to_pylist()) > 20
        for row in ours.rows.to_pylist():
            for label, weight in zip(row["labels"], row["loss_weights"], strict=True):
                word = tokenizer().decode([label]) if label >= 0 else None
                if word is None or " " + word.strip() in words or word == END:
                    assert weight == (words.get(" " + word.strip(), 1) if word else 0)


@pytest.mark.parametrize(
    ("task", "record", "expected"),
    [
        ("sft", {"prompt": "a b", "completion": " c"}, [0, 0, 0.5, 0.5]),
        ("text", {"text": "a b c"}, [0.5] * 4),
    ],
)
def test_plain_text_is_all_answer(task, record, expected):
    assert running.row(GPT2, task, record, loss_weight={"answer": 0.5})["loss_weights"] == expected


def test_a_weight_beyond_float32_is_rejected():
    made = tokenized({"messages": [ASK, assistant("Yes.", weight=1e39)]})
    assert running.reasons(made) == [(1, "invalid_field")]


def test_a_task_that_scores_whole_answers_takes_no_weight():
    pair = {
        "prompt": [ASK],
        "chosen": [assistant("Yes.", weight=0.5)],
        "rejected": [assistant("No.")],
    }
    assert running.reasons(tokenized(pair, task="preference")) == [(1, "mask_not_derivable")]
    for options in {"task": "preference"}, {"task": "kto"}, {"compat": "dpo"}, {"train_on": "all"}:
        with pytest.raises(UsageError, match="--loss-weight"):
            tokenized(pair, loss_weight={"reasoning": 0}, **options)


TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\nTURN<|im_end|>\n{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def test_a_template_that_hides_a_boundary_is_refused_only_where_it_matters():
    template = TURNS.replace("TURN", "{{ m.content }} {{ m.reasoning_content }}") + PROMPT
    record = {"messages": [ASK, assistant("Yes.", reasoning_content="Hm.")]}
    with pytest.raises(UsageError, match="no boundary between answer and reasoning"):
        tokenized(record, template=template, loss_weight={"reasoning": 0})
    made = tokenized(record, template=template, loss_weight={"reasoning": 2, "answer": 2})
    assert runs(made.rows.to_pylist()[0]) == [("Yes. Hm." + END, 2)]
    assert list(Statistics.of(made.metadata, []).counts.trained_by_kind) == ["other"]


def test_reasoning_with_no_tag_around_it_is_found_by_its_text():
    template = TURNS.replace("TURN", "{{ m.reasoning_content }}\n{{ m.content }}") + PROMPT
    turn = assistant("Yes.", reasoning_content="Hm.\nYes.")
    assert weighed(turn, template=template, loss_weight=EACH) == [
        ("Hm.\nYes.\n", 2),
        ("Yes." + END, 7),
    ]
