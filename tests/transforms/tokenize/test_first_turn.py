"""`--keep-first-turn`, against a plain loop that drops one step at a time."""

import random

import pytest

from tests.transforms.chat.chats import assistant, call, chat, result, system, tokenized, user
from tests.transforms.chat.twin import Twin
from tokenloom.transforms.core.choices import History, PromptColumn, Task, TrainOn
from tokenloom.transforms.core.records import Pair, Prompt
from tokenloom.transforms.core.rejects import Reason

pytestmark = pytest.mark.slow
START = [system("Rules."), user("Mend the parser, and keep its tests green.")]
ANSWER = assistant("Done.")


def steps_of(rng, count):
    """Each is an assistant's turn, with its results or with the user's reply."""
    steps = []
    for n in range(count):
        words = " word" * rng.randrange(1, 20)
        if rng.random() < 0.25:
            steps.append([assistant(f"Asking {n}"), user(f"Reply {n}{words}")])
        else:
            numbers = range(2 * n, 2 * n + rng.randrange(1, 3))
            called = assistant("", tool_calls=[call(it, city=f"C{it}") for it in numbers])
            steps.append([called, *(result(f"R{it}{words}", it) for it in numbers)])
    return steps


def joined(steps, *ending):
    return [*START, *(message for step in steps for message in step), *ending]


def fitting(name, steps, ending, max_length):
    """The ids once the oldest steps are gone, but for the last one and the latest reply's."""
    replies = [step for step in steps if step[-1]["role"] == "user"]
    while True:
        options = {"return_dict": False, "add_generation_prompt": not ending}
        ids = Twin(name).apply(joined(steps, *ending), None, **options)
        if len(ids) <= max_length:
            return ids
        oldest = next(step for step in steps[:-1] if step not in replies[-1:])
        steps = [step for step in steps if step is not oldest]


@pytest.mark.parametrize(
    ("name", "as_", "options"),
    [
        ("qwen2_5", "qwen2_5", {}),
        ("qwen2_5", "qwen2_5", {"train_on": TrainOn.LAST}),
        ("qwen2_5", "qwen2_5", {"train_on": TrainOn.ALL}),
        ("qwen3", "qwen3_training", {"history": History.KEEP}),
    ],
)
def test_the_middle_of_a_trace_gives_way(name, as_, options):
    traces = [steps_of(random.Random(seed), 8) for seed in range(8)]
    records = [chat(*joined(steps, ANSWER)) for steps in traces]
    found = tokenized(name, *records, max_length=330, keep_first_turn=True, **options)
    assert found.rows["input_ids"].to_pylist() == [fitting(as_, it, [ANSWER], 330) for it in traces]
    assert all(found.metadata["truncated"].to_pylist())


def test_an_answer_whose_question_is_gone_is_not_trained():
    turns = [it for n in range(9) for it in (user(f"Question {n}"), assistant(f"Answer {n}"))]
    kept = [turns[0], *turns[-5:]]
    ids = Twin("qwen2_5").apply(kept, None, return_dict=False)
    found = tokenized("qwen2_5", chat(*turns), max_length=len(ids), keep_first_turn=True)
    assert found.rows["input_ids"].to_pylist() == [ids]
    asked = Twin("qwen2_5").apply(kept[:3], None, return_dict=False, add_generation_prompt=True)
    (labels,) = found.rows["labels"].to_pylist()
    assert labels[: len(asked) + 1] == [-100] * len(asked) + [ids[len(asked)]]


def test_no_step_of_a_request_that_is_gone_is_trained():
    work = [it for n in range(3) for it in (assistant("", tool_calls=[call(n)]), result("Ok.", n))]
    ending = [assistant("Booked."), user("Thanks."), assistant("Welcome.")]
    record = chat(*START, assistant("Mended."), user("Book a flight. " * 30), *work, *ending)
    twin = Twin("qwen2_5")
    for kept in ending, work[2:] + ending:
        ids = twin.apply([*START, *kept], None, return_dict=False)
        found = tokenized("qwen2_5", record, max_length=len(ids), keep_first_turn=True)
        assert found.rows["input_ids"].to_pylist() == [ids]
        asked = twin.apply(
            [*START, *kept[:-1]], None, return_dict=False, add_generation_prompt=True
        )
        assert found.rows["labels"].to_pylist() == [
            [-100] * len(asked) + ids[len(asked) : -1] + [-100]
        ]


def test_each_row_of_a_long_trace_keeps_the_task():
    steps = steps_of(random.Random(0), 40)
    found = tokenized("qwen3", chat(*joined(steps, ANSWER)), max_length=330, keep_first_turn=True)
    answers = [*(step[0] for step in steps), ANSWER]
    expected = [fitting("qwen3", steps[:n], [it], 330) for n, it in enumerate(answers)]
    assert found.rows["input_ids"].to_pylist() == expected


def test_the_length_before_cutting_counts_the_answers_that_were_never_rendered():
    steps = steps_of(random.Random(0), 60)
    for step in steps:
        if step[-1]["role"] == "user":
            step[0]["reasoning_content"] = "Let me see. " * 30
    found = tokenized("qwen3", chat(*joined(steps, ANSWER)), max_length=400, keep_first_turn=True)
    answers = [*(step[0] for step in steps), ANSWER]
    lengths = [len(fitting("qwen3", steps[:n], [it], 10**6)) for n, it in enumerate(answers)]
    assert found.metadata["length_before"].to_pylist() == pytest.approx(lengths, rel=0.1)


def test_a_prompt_and_a_pair_lose_the_same_steps():
    steps, options = steps_of(random.Random(1), 8), {"max_length": 330, "keep_first_turn": True}
    prompt = Prompt(chat(*joined(steps)))
    found = tokenized(
        "qwen2_5", prompt, task=Task.PROMPT, prompt_column=PromptColumn.JSON, **options
    )
    assert found.rows["input_ids"].to_pylist() == [fitting("qwen2_5", steps, [], 330)]
    context = range(len(joined(steps)))
    pair = Pair(*(chat(*joined(steps, it), untrained=context) for it in (ANSWER, assistant("No."))))
    found = tokenized("qwen2_5", pair, task=Task.PREFERENCE, **options)
    assert found.rows["chosen_input_ids"].to_pylist() == [fitting("qwen2_5", steps, [ANSWER], 330)]


def test_a_task_that_leaves_no_room_is_rejected_and_never_cut():
    record = chat(user("word " * 100), ANSWER)
    assert len(tokenized("qwen2_5", record, max_length=80).rows) == 1
    for each, task in (record, Task.SFT), (Prompt(chat(record.messages[0])), Task.PROMPT):
        found = tokenized("qwen2_5", each, task=task, max_length=80, keep_first_turn=True)
        assert [it.reason for it in found.rejects] == [Reason.TOO_LONG]


def test_training_on_all_tokens_cuts_neither_the_task_nor_a_result():
    options = {"max_length": 120, "keep_first_turn": True, "train_on": TrainOn.ALL}
    long_task = chat(user("word " * 200), ANSWER)
    long_result = chat(*START, assistant("", tool_calls=[call()]), result("word " * 200), ANSWER)
    long_answer = chat(*START, assistant("word " * 200))
    found = tokenized("qwen2_5", long_task, long_result, long_answer, **options)
    assert [it.reason for it in found.rejects] == [Reason.TOO_LONG] * 2
    whole = Twin("qwen2_5").apply(long_answer.messages, None, return_dict=False)
    assert found.rows["labels"].to_pylist() == [whole[:120]]


@pytest.mark.parametrize("count", [1, 8])
def test_a_trace_ends_with_its_call_where_the_result_could_never_fit(count):
    steps, called = steps_of(random.Random(2), count), assistant("", tool_calls=[call(city="X")])
    record = chat(*joined(steps, called, result("word " * 400), ANSWER))
    found = tokenized("qwen2_5", record, max_length=330, keep_first_turn=True)
    assert found.rows["input_ids"].to_pylist() == [fitting("qwen2_5", steps, [called], 330)]
