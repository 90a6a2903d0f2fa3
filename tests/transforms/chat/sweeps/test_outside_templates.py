"""One test takes all the templates, so that collecting the tests needs no package index."""

import pytest

from tests.transforms.chat.chats import trained_texts
from tests.transforms.chat.sweeps.judge import Judge
from tests.transforms.chat.sweeps.outside_templates import (
    CONVERSATIONS,
    REFUSED,
    RIGHT,
    WRONG,
    outside_templates,
    renderer_with_its_tags,
    report,
    totals,
    verdicts,
)
from tests.transforms.chat.sweeps.page import shown

pytestmark = pytest.mark.slow


def test_no_row_is_wrong_and_nearly_all_that_can_be_rendered_are_taken():
    wrong = [
        (name, kind, cause)
        for name in outside_templates()
        for kind, (found, cause) in verdicts(name).items()
        if found == WRONG
    ]
    assert wrong == []
    for right, refused in zip(totals()[RIGHT], totals()[REFUSED], strict=True):
        assert right >= 70
        assert right / (right + refused) >= 0.97


def test_the_page_shows_the_results_of_today():
    assert shown("outside") == report()


@pytest.mark.parametrize(
    ("name", "opening", "ending"),
    [
        (
            "llama.cpp/tencent-Hy3",
            "<tool_calls:",
            "</tool_calls:opensource><｜hy_eos:opensource｜>",
        ),
        ("llama.cpp/Apertus-8B-Instruct", "<|tools_prefix|>", "}]<|tools_suffix|>"),
        (
            "llama.cpp/thinkingmachines-Inkling-2-Small",
            "forecast",
            "<|content_model_end_sampling|>",
        ),
        ("llama.cpp/NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "<tool_call>", "call><|im_end|>"),
        ("llama.cpp/CohereForAI-c4ai-command-r-plus-tool_use", "Action:", "<|END_OF_TURN_TOKEN|>"),
        ("vllm/tool_chat_template_deepseekv3", "<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>"),
        ("vllm/tool_chat_template_deepseekv31", "<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>"),
    ],
)
def test_a_call_is_trained_from_after_its_header_to_its_own_end(name, opening, ending):
    rows = renderer_with_its_tags(outside_templates()[name]).render(CONVERSATIONS["Tool"])
    called = trained_texts(rows)[0][0]
    assert called.lstrip().startswith(opening)
    assert called.endswith(ending)


@pytest.mark.parametrize(
    ("earlier", "later", "fault"),
    [
        (0, 0, ""),
        (len("assistant\n"), 0, "trains a header"),
        (-len("<tool_call>"), 0, "leaves out its beginning"),
        (0, -len("<|im_end|>"), "ends otherwise"),
        (0, len("\n<|im_start|>"), "does not end once"),
        (0, 60, "Rainq"),
    ],
)
def test_the_judge_notices_a_span_that_is_off(earlier, later, fault):
    template = outside_templates()["llama.cpp/Qwen-Qwen2.5-7B-Instruct"]
    conversation = CONVERSATIONS["Tool"]
    (row,) = renderer_with_its_tags(template).render(conversation)
    (start, end), answer = row.trained
    judge = next(Judge.each_spelling(template, conversation))
    found = judge.fault([(row.text, [(start - earlier, end + later), answer])])
    assert fault in found if fault else found is None
