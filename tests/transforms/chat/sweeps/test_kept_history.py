"""`--history keep`, against TRL's training templates and against each turn rendered as the last."""

import json

import pytest

from tests.templates import source, stock_names
from tests.transforms.chat.chats import (
    CHATML,
    assistant,
    chat,
    renderer_of,
    stock,
    tokenized,
    tokenizer,
    trained_texts,
    user,
)
from tests.transforms.chat.sweeps.kept_history import (
    CONVERSATIONS,
    UNEXPLAINED,
    findings,
    pairs,
    reasoned,
    report,
)
from tests.transforms.chat.sweeps.page import shown
from tests.transforms.chat.twin import Twin
from tests.transforms.normalize.reading import normalized
from tokenloom.transforms.core.choices import History, TrainOn
from tokenloom.transforms.core.rejects import Rejected

pytestmark = pytest.mark.slow
KEEP = {"history": History.KEEP}


def test_every_difference_from_a_training_template_is_explained():
    assert [name for name in pairs() if UNEXPLAINED in findings(name)] == []
    assert shown("kept") == report()


@pytest.mark.parametrize("name", stock_names())
def test_one_row_trains_each_turn_as_the_separate_rows_do(name):
    for conversation in CONVERSATIONS:
        try:
            apart = trained_texts(stock(name).render(conversation))
        except Rejected:
            continue
        together = trained_texts(stock(name, **KEEP).render(conversation))
        assert together == [[turn for row in apart for turn in row]]


def test_real_traces_get_the_ids_and_labels_of_qwens_training_template(samples):
    traces = json.loads((samples / "tau_airline.json").read_text())[::10]
    records = normalized(*({"messages": it["traj"]} for it in traces)).values
    kept = tokenized("qwen3", *records, **KEEP).rows
    twin = Twin("qwen3_training")
    expected = [twin.apply(it.messages, None, return_dict=False) for it in records]
    assert (len(expected), kept["input_ids"].to_pylist()) == (20, expected)
    assert kept["labels"] == tokenized("qwen3_training", *records).rows["labels"]


def long_chat(count):
    return chat(*(it for n in range(count) for it in (user(f"Ask{n}"), reasoned(n))))


def test_turns_that_are_not_trained_are_kept_too():
    (row,) = stock("qwen3", train_on=TrainOn.LAST, **KEEP).render(long_chat(3))
    assert row.text == Twin("qwen3_training").text(long_chat(3).messages, None)
    assert trained_texts([row]) == [["<think>\nThought2\n</think>\n\nAnswer2<|im_end|>"]]


def test_a_long_chat_is_rendered_in_excerpts(renders):
    renderer = stock("qwen3", **KEEP)
    renderer.render(long_chat(200))
    renders.clear()
    (row,) = renderer.render(long_chat(200))
    assert row.text == Twin("qwen3_training").text(long_chat(200).messages, None)
    assert sum(renders) < 20 * 400


def test_a_template_that_numbers_its_turns_is_not_rendered_in_excerpts():
    def template(condition):
        thought = "{{ m.reasoning_content if m.reasoning_content and " + condition + " }}"
        return CHATML.replace("{{ m.content", "{{ loop.index }}. " + thought + "{{ m.content")

    (row,) = renderer_of(template("loop.last"), **KEEP).render(long_chat(20))
    messages, always = long_chat(20).messages, template("true")
    assert row.text == tokenizer().apply_chat_template(
        messages, chat_template=always, tokenize=False
    )


def test_a_kept_row_that_is_too_long_loses_old_turns_and_then_some_of_its_question():
    conversation = chat(*long_chat(2).messages, user("a b c d e f"), assistant("No."))
    shorter = [user(" d e f"), assistant("No.")]
    template = source("qwen3_training")
    ids = tokenizer().apply_chat_template(shorter, chat_template=template, return_dict=False)
    options = {"max_length": len(ids), "max_prompt_length": 1, "train_on": TrainOn.LAST, **KEEP}
    assert tokenized("qwen3", conversation, **options).rows["input_ids"].to_pylist() == [ids]
