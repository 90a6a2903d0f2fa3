"""Long chats give the rows of the plain rule, at a cost that follows those rows."""

import random

import pytest
from msgspec.structs import replace

from tests.transforms.chat.chats import (
    TOOLS,
    assistant,
    call,
    chat,
    result,
    stock,
    system,
    tokenized,
    tokenizer,
    user,
)
from tests.transforms.chat.twin import Twin
from tokenloom.transforms.core.choices import Overflow, Task
from tokenloom.transforms.core.records import Judged, Pair
from tokenloom.transforms.core.rejects import Reason


def words(rng):
    return " ".join(rng.choices(["plum", "fig", "assistant", "梨", "so."], k=rng.randint(1, 12)))


def answer(rng, reasoning, **more):
    text = "" if more else words(rng)
    if reasoning == "inline":
        text = f"<think>\n{words(rng)}\n</think>\n\n{text}"
    elif reasoning == "field" or (reasoning == "some" and rng.random() < 0.5):
        more["reasoning_content"] = words(rng)
    return assistant(text, **more)


def long_chat(exchanges, steps=(0,), reasoning=None):
    """Each exchange is a request, one of `steps` many rounds of tool calls, and an answer."""
    rng, messages = random.Random(0), [system("Be brief.")]
    for _ in range(exchanges):
        messages.append(user(words(rng)))
        for _ in range(rng.choice(steps)):
            numbers = range(len(messages), len(messages) + rng.choice([1, 1, 2]))
            calls = [call(number, city=words(rng)) for number in numbers]
            messages.append(answer(rng, reasoning, tool_calls=calls))
            messages += [result(words(rng), number) for number in numbers]
        messages.append(answer(rng, reasoning))
    return chat(*messages, tools=TOOLS if any(steps) else None)


KINDS = {
    "plain": lambda size: long_chat(size // 2),
    "reasoning": lambda size: long_chat(size // 2, reasoning="some"),
    "trace": lambda size: long_chat(1, [size // 2], "field"),
    "inline trace": lambda size: long_chat(1, [size // 2], "inline"),
    "trace without reasoning": lambda size: long_chat(1, [size // 2]),
    "several traces": lambda size: long_chat(size // 5, [0, 1, 2], "some"),
    "short traces": lambda size: long_chat(size // 4, [0, 1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3", "gptoss", "glm4_7", "deepseekv4_1_flash"])
@pytest.mark.parametrize("kind", ["inline trace", "several traces"])
def test_turns_that_are_found_in_excerpts_are_those_of_the_twin(name, kind):
    conversation = KINDS[kind](44)
    if name == "gptoss":  # It shows one call a turn.
        conversation = long_chat(20, reasoning="some")
    rows = stock(name).render(conversation)
    expected = Twin(name).rows(conversation)
    assert [(row.text, row.trained, row.message_count) for row in rows] == expected


@pytest.mark.slow
def test_each_row_has_as_much_of_its_history_as_fits():
    conversation, twin = KINDS["plain"](40), Twin("qwen3")
    opening, *turns = conversation.messages
    expected, lengths = [], []
    for end in range(2, len(turns) + 1, 2):
        texts = (twin.text([opening, *turns[start:end]], None) for start in range(0, end, 2))
        candidates = [tokenizer().encode(text) for text in texts]
        expected.append(next(ids for ids in candidates if len(ids) <= 128))
        lengths.append(len(candidates[0]))
    found = tokenized("qwen3", conversation, max_length=128)
    assert found.rows["input_ids"].to_pylist() == expected
    assert found.metadata["length_before"].to_pylist() == lengths


@pytest.mark.slow
@pytest.mark.parametrize("overflow", [Overflow.TERMINATE, Overflow.DROP])
@pytest.mark.parametrize("kind", KINDS)
def test_rendering_less_changes_no_row_and_no_statistic(kind, overflow, monkeypatch):
    conversation = KINDS[kind](50)
    greeted = [
        conversation.messages[0],
        assistant("Hello."),
        *conversation.messages[1:],
        user("Bye"),
    ]
    records = conversation, replace(conversation, messages=greeted, untrained=frozenset({1, 7, 21}))
    options = {"max_length": 400 if conversation.tools else 100, "overflow": overflow}
    found = tokenized("qwen3", *records, **options)
    monkeypatch.setattr("tokenloom.transforms.tokenize.history.SHORT_CHAT", 1000)
    monkeypatch.setattr("tokenloom.transforms.chat.turn_boundaries._NEAR_THE_START", 1000)
    expected = tokenized("qwen3", *records, **options)
    assert found.rows == expected.rows
    assert found.metadata == expected.metadata
    assert [r.reason for r in found.rejects] == [r.reason for r in expected.rejects]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_four_times_the_messages_render_at_most_six_times_as_many(kind, renders):
    rendered = []
    for size in (100, 400):
        conversation = KINDS[kind](size)
        renders.clear()
        tokenized("qwen3", conversation, max_length=400 if conversation.tools else 64)
        rendered.append(sum(renders))
    assert rendered[1] <= 6 * rendered[0]


def test_arguments_and_marked_stretches_outlast_the_oldest_turns():
    messages = [user("Name a fruit."), assistant("Draft. Plum.")] * 20
    ranges = tuple((at, 0, 6) for at in range(1, 40, 2))
    conversation = replace(
        chat(*messages), untrained_ranges=ranges, template_arguments={"enable_thinking": False}
    )
    rows = tokenized("qwen3", conversation, max_length=64).rows["labels"].to_pylist()
    trained = [tokenizer().decode([label for label in row if label != -100]) for row in rows]
    assert trained == [" Plum.<|im_end|>"] * 20
    assert max(map(len, rows)) <= 64


def test_an_answer_that_is_scored_cannot_be_trained_in_part():
    whole = chat(user("Fruit?"), assistant("Fig."))
    partly = replace(chat(user("Fruit?"), assistant("Draft. Plum.")), untrained_ranges=((1, 0, 6),))
    for task, record in (Task.PREFERENCE, Pair(whole, partly)), (Task.KTO, Judged(partly, True)):
        (reject,) = tokenized("smollm2", record, task=task).rejects
        assert reject.reason is Reason.MASK_NOT_DERIVABLE
        assert "as a whole" in reject.detail
