import pytest

from tests.templates import source
from tests.transforms.chat.sweeps.kinds import (
    CONVERSATIONS,
    RIGHT,
    WRONG,
    fault,
    report,
    verdicts,
)
from tests.transforms.chat.sweeps.page import shown

pytestmark = pytest.mark.slow


def test_no_kind_is_wrong_and_the_page_names_each_refusal():
    assert {case: cause for case, (found, cause) in verdicts().items() if found == WRONG} == {}
    for form in CONVERSATIONS:
        assert sum(it == (RIGHT, "") for (_, of), it in verdicts().items() if of == form) >= 70
    assert shown("kinds") == report()


CALL = '<tool_call>\n{"name": "forecast", "arguments": {"city": "Bergenq"}}\n</tool_call><|im_end|>'
TURN = f"<think>\nReedq\n</think>\n\nAlderq\n{CALL}"
LAST = [("empty_reasoning", 1, "<think>\n\n</think>\n\n"), ("answer", 1, "Ashq<|im_end|>")]


@pytest.mark.parametrize(
    ("answer", "call", "last", "found"),
    [
        ("Alderq", "<tool_call>", LAST, None),
        ("</think>", "<tool_call>", LAST, "</think> is answer"),
        ("Reedq", "<tool_call>", LAST, "is not just reasoning"),
        ("Alderq", '{"name"', LAST, "<tool_call> is answer"),
        (
            "Alderq",
            "<tool_call>",
            [("answer", 1, "<think>\n\n</think>Ashq<|im_end|>")],
            "is answer",
        ),
        ("Alderq", "<tool_call>", [("reasoning", 1, LAST[0][2]), LAST[1]], "is reasoning"),
    ],
)
def test_the_judge_notices_a_boundary_that_is_off(answer, call, last, found):
    first, second = TURN.index(answer), TURN.index(call)
    texts = {"reasoning": TURN[:first], "answer": TURN[first:second], "tool_calls": TURN[second:]}
    turns = [[(kind, 1, text) for kind, text in texts.items()], last]
    judged = fault(source("qwen3"), CONVERSATIONS["All three"], turns)
    assert found in judged if found else judged is None
