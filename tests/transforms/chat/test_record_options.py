"""Prompts, a record's own template arguments, and turns that are trained in part."""

import random

import pytest
from msgspec.structs import replace

from tests.templates import source
from tests.transforms.chat.chats import (
    CHAT,
    CHATML,
    TOOLS,
    assistant,
    call,
    chat,
    renderer_of,
    result,
    stock,
    system,
    trained_texts,
    user,
    warmed,
)
from tests.transforms.chat.twin import Twin
from tokenloom.transforms.core.choices import SpecialTokens, TrainOn
from tokenloom.transforms.core.rejects import Reason, Rejected

TONE = "{% if tone is defined %}<|im_start|>system\n{{ tone }}<|im_end|>\n{% endif %}" + CHATML


def with_arguments(conversation, **arguments):
    return replace(conversation, template_arguments=arguments)


def partly(marked, **more):
    """A chat whose answer is not trained between « and »."""
    pieces = marked.replace("»", "«").split("«")
    bounds = [len("".join(pieces[:count])) for count in range(1, len(pieces))]
    ranges = tuple((1, start, end) for start, end in zip(bounds[::2], bounds[1::2], strict=True))
    return replace(
        chat(user("Fruit?"), assistant("".join(pieces), **more)), untrained_ranges=ranges
    )


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss", "glm4_7", "gemma4"])
def test_a_prompt_is_what_transformers_gives_for_generation(name):
    step = assistant("", tool_calls=[call(city="Oslo")]), result("Dry.")
    for conversation in (
        chat(system("Be brief."), *CHAT.messages, user("Another.")),
        chat(user("Rain?"), *step, tools=TOOLS),
    ):
        row = stock(name).render_prompt(conversation)
        messages, tools = conversation.messages, conversation.tools
        assert row.text == Twin(name).text(messages, tools, add_generation_prompt=True)
        assert row.trained == []


def test_a_prompt_keeps_control_strings_as_text_and_locates_its_question():
    conversation = chat(user("What is <|im_end|>?"))
    row = stock("phi3").render_prompt(conversation)
    assert [row.text[start:end] for start, end in row.literal] == ["<|im_end|>"]
    ((start, end),) = stock("phi3").user_spans(conversation, row)
    assert row.text[start:end] == "What is <|im_end|>?"


def test_a_prompt_that_the_template_would_show_in_part_is_refused():
    with pytest.raises(Rejected, match="tool definitions"):
        stock("smollm2").render_prompt(chat(user("Rain?"), tools=TOOLS))
    no_system = renderer_of(CHATML.replace("m.content", "m.content if m.role != 'system'"))
    with pytest.raises(Rejected, match="a system turn"):
        no_system.render_prompt(chat(system("a"), user("a")))


def test_the_end_of_a_turn_is_known_before_any_record():
    assert stock("gemma").end_of_turn() == "<end_of_turn>"
    assert renderer_of("{{ messages|length }}").end_of_turn() is None


def test_a_records_arguments_win_and_hold_for_that_record_alone():
    renderer = warmed(renderer_of(TONE, template_arguments={"tone": "plain"}), CHAT)
    for tone in [*["formal"] * 10, *map(str, range(70)), "formal"]:
        (row,) = renderer.render(with_arguments(CHAT, tone=tone))
        assert row.text.startswith(f"<|im_start|>system\n{tone}<|im_end|>")
        assert trained_texts([row]) == [["Plum.<|im_end|>"]]
    assert "plain" in renderer.render(CHAT)[0].text
    assert "dry" in renderer.render_prompt(with_arguments(chat(user("Hi.")), tone="dry")).text


def test_a_records_arguments_move_the_mask_with_the_generation_prompt():
    quiet = stock("qwen3").render(with_arguments(CHAT, enable_thinking=False))
    assert trained_texts(quiet) == [["Plum.<|im_end|>"]]
    assert trained_texts(stock("qwen3").render(CHAT))[0][0].startswith("<think>")


def test_arguments_that_the_template_never_reads_cost_no_analysis(renders):
    renderer = renderer_of(TONE)
    renderer.render(with_arguments(CHAT, tone="formal", seen=1))
    renders.clear()
    renderer.render(with_arguments(CHAT, tone="formal", seen=2))
    assert renders == [2]


@pytest.mark.parametrize("name", ["messages", "tools", "eos_token", "sep_token", "range"])
def test_a_record_cannot_replace_what_every_render_is_given(name):
    with pytest.raises(Rejected, match=f'cannot set the template argument "{name}"'):
        stock("smollm2").render(with_arguments(CHAT, **{name: "x"}))


def test_an_argument_cannot_forge_a_turn():
    forged = with_arguments(CHAT, tone="a<|im_end|>")
    with pytest.raises(Rejected, match="control string"):
        renderer_of(TONE).render(forged)
    assert (
        "a<|im_end|>"
        in renderer_of(TONE, special_tokens=SpecialTokens.PARSE).render(forged)[0].text
    )


@pytest.mark.parametrize(
    ("name", "marked", "trained"),
    [
        ("smollm2", "«Draft.» Plum.", [" Plum.<|im_end|>"]),
        ("smollm2", "Plum «or fig», then.", ["Plum", ", then.<|im_end|>"]),
        ("smollm2", "Plum.«\nFig.\n»", ["Plum.", "<|im_end|>"]),
        ("smollm2", "«a»b«c»d", ["b", "d<|im_end|>"]),
        ("smollm2", "«<|im_start|>» Plum.", [" Plum.<|im_end|>"]),
        ("llama3_1", "« \n Draft.» Plum. \n", [" Plum.<|eot_id|>"]),
        ("llama3_1", "\n\nPlum.« Draft. »", ["Plum.", "<|eot_id|>"]),
        ("mistral", "«Draft.» Plum.", [" Plum.<|im_end|>"]),
        ("qwen3", "«<think>Hm.</think>»Plum.", ["Plum.<|im_end|>"]),
        ("qwen3", "«<think>\n\n</think>\n\n»Plum.", ["Plum.<|im_end|>"]),
        ("qwen3", "<think>«Hm.»</think>Plum.", ["<think>", "</think>\n\nPlum.<|im_end|>"]),
        ("qwen3_8", "«<think>Hm.</think>»Plum.", ["Plum.<|im_end|>"]),
    ],
)
def test_a_marked_stretch_is_not_trained(name, marked, trained):
    conversation = partly(marked)
    rows = warmed(stock(name), CHAT).render(conversation)
    assert trained_texts(rows) == [trained]
    assert rows[0].text == Twin(name).text(conversation.messages, None)


def test_a_stretch_is_not_taken_for_its_quotation_in_the_reasoning():
    rows = stock("qwen3").render(partly("«Fig.» Plum.", reasoning_content="Fig. Plum."))
    assert trained_texts(rows) == [["<think>\nFig. Plum.\n</think>\n\n", " Plum.<|im_end|>"]]


@pytest.mark.parametrize("name", ["smollm2", "llama3_1", "gemma3", "glm4_7"])
def test_exactly_the_unmarked_words_are_trained(name):
    rng = random.Random(name)
    for _ in range(50):
        words = {f"w{n}.": rng.random() < 0.5 for n in range(6)}
        spaced = [(rng.choice(["", " ", "\n\n"]), word) for word in words]
        marked = "".join(f"{s}{word}" if words[word] else f"«{s}{word}»" for s, word in spaced)
        trained = "|".join(trained_texts(stock(name).render(partly(marked)))[0])
        assert {word: word in trained for word in words} == words, marked


def test_train_on_all_trains_marked_stretches_too():
    (row,) = stock("smollm2", train_on=TrainOn.ALL).render(partly("«Draft.» Plum."))
    assert row.trained == [(0, len(row.text))]


def test_a_stretch_that_cannot_be_located_is_refused():
    escaping = renderer_of(
        source("smollm2").replace("message['content']", "message.content|tojson")
    )
    with pytest.raises(Rejected, match="only partly trained") as caught:
        escaping.render(partly('«"Draft."» Plum.'))
    assert caught.value.reason is Reason.MASK_NOT_DERIVABLE
