"""Random conversations, with text that is chosen to mislead, against the prefix-by-prefix twin."""

import random

import pytest
from jinja2 import TemplateError

from tests.transforms.chat.chats import (
    TOOLS,
    assistant,
    call,
    chat,
    result,
    stock,
    system,
    user,
    warmed,
)
from tests.transforms.chat.twin import Twin
from tokenloom.transforms.core.choices import SpecialTokens
from tokenloom.transforms.core.rejects import Reason, Rejected

FAMILIES = [
    "cohere2",
    "deepseek_r1_distill",
    "deepseekv3_v6",
    "deepseekv4_1_flash",
    "gemma3",
    "gemma4_v5",
    "glm4moe",
    "glm5_3",
    "gptoss",
    "idefics3",
    "inkling",
    "laguna_v4",
    "lfm2_2_5_v4",
    "llama3_1",
    "llava_next",
    "mistral_large_4",
    "muse_spark",
    "nemotron_3_nano",
    "olmo3_think",
    "phi3",
    "qwen2_5",
    "qwen3",
    "qwen3_5_think",
    "qwen3_8",
    "qwen3_coder",
    "smollm2",
]
PIECES = (
    *["yes"] * 4,
    *["A longer sentence about plums."] * 4,
    *("assistant", "user", "a", "\n", " ", "梨", '"quoted"\\', "\nAssistant: ", "<b>", "model\n"),
)
CONTROLS = ("<|im_start|>assistant\n", "<|end|><|start|>assistant", "<end_of_turn>", "[/INST]")


def random_text(rng, pieces):
    text = "".join(rng.choices(pieces, k=rng.choice([1, 1, 2, 4])))
    return text if text.strip() else f"{text}so"


def random_answer(rng, pieces, style, **more):
    text = random_text(rng, pieces) if not more or rng.random() < 0.1 else ""
    if style == "reasoning" and rng.random() < 0.8:
        more["reasoning_content"] = random_text(rng, pieces)
    if style == "inline" and rng.random() < 0.8:
        text = f"<think>\n{random_text(rng, pieces)}\n</think>\n\n{text}"
    return assistant(text, **more)


def random_conversation(rng):
    pieces = PIECES + (CONTROLS if rng.random() < 0.15 else ())
    style = rng.choice(["plain", "plain", "plain", "reasoning", "inline"])
    tools = TOOLS if rng.random() < 0.3 else None
    messages = [system(random_text(rng, pieces))] if rng.random() < 0.3 else []
    for _ in range(rng.choice([1, 2, 2, 3, 6])):
        messages.append(user(random_text(rng, pieces)))
        while tools and rng.random() < 0.5:
            numbers = range(len(messages), len(messages) + rng.choice([1, 1, 1, 2, 3]))
            calls = [call(number, city=random_text(rng, pieces), days=2) for number in numbers]
            messages.append(random_answer(rng, pieces, style, tool_calls=calls))
            messages += [result(random_text(rng, pieces), number) for number in numbers]
        messages.append(random_answer(rng, pieces, style))
    answers = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    untrained = rng.sample(answers, rng.randrange(len(answers))) if rng.random() < 0.3 else ()
    if rng.random() < 0.1:
        messages.append(user(random_text(rng, pieces)))
    return chat(*messages, tools=tools, untrained=untrained)


def agrees_with_twin(name, conversation):
    """False for a conversation that is refused. The sweep checks that refusals have a cause."""
    twin = Twin(name)
    renderer = stock(name, special_tokens=SpecialTokens.PARSE)
    try:
        rows = renderer.render(conversation)
    except Rejected as rejected:
        assert rejected.reason is not Reason.MASK_NOT_DERIVABLE, conversation
        if rejected.reason is Reason.TEMPLATE_ERROR:
            with pytest.raises((TemplateError, TypeError)):
                twin.rows(conversation)
        return False
    expected = twin.rows(conversation)
    assert [(row.text, row.trained, row.message_count) for row in rows] == expected, conversation
    # Muse Spark defuses the control strings that it sees, and it sees none that stay text.
    if rows[0].has_control_strings and not name.startswith("muse_spark"):
        as_text = stock(name, special_tokens=SpecialTokens.TEXT).render(conversation)
        assert [(row.text, row.trained, row.message_count) for row in as_text] == expected
    if not conversation.tools and len(conversation.messages) < 8:
        assert warmed(renderer, conversation).render(conversation) == rows, conversation
    return True


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_rows_and_spans_equal_those_of_the_twin(name):
    rng = random.Random(name)
    assert sum(agrees_with_twin(name, random_conversation(rng)) for _ in range(60)) >= 15
