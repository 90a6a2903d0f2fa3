"""Puts plain and tool chats through the templates of vLLM and llama.cpp, and judges the rows."""

import functools
from collections import Counter

from tests.transforms.chat.chats import (
    TOOLS,
    assistant,
    call,
    chat,
    result,
    rules,
    staged,
    system,
    user,
)
from tests.transforms.chat.sweeps.archives import PACKAGES, outside_templates
from tests.transforms.chat.sweeps.judge import BOS, DATE, EOS, TAG, Judge
from tests.transforms.chat.sweeps.page import table
from tokenloom.transforms.chat import ChatRenderer
from tokenloom.transforms.core.rejects import Rejected

_EXCHANGE = user("Umberq"), assistant("Alderq")
_STEP = assistant("", tool_calls=[call(0, city="Bergenq")]), result("Rainq", 0)
CONVERSATIONS = {
    "Single": chat(*_EXCHANGE),
    "Multi": chat(*_EXCHANGE, user("Ulmq"), assistant("Aspenq"), user("Urnq"), assistant("Ashq")),
    "System": chat(system("Sorrelq"), *_EXCHANGE),
    "Tool": chat(_EXCHANGE[0], *_STEP, _EXCHANGE[1], tools=TOOLS),
    "Agent": chat(
        *(system("Sorrelq"), *_EXCHANGE, user("Ulmq"), *_STEP),
        *(assistant("", tool_calls=[call(1, city="Osloq")]), result("Snowq", 1)),
        *(assistant("Aspenq"), user("Urnq"), assistant("Ashq")),
        tools=TOOLS,
    ),
    "Two calls": chat(
        user("Umberq"),
        assistant("", tool_calls=[call(0, city="Bergenq"), call(1, city="Osloq")]),
        *(result("Rainq", 0), result("Snowq", 1), assistant("Alderq")),
        tools=TOOLS,
    ),
}
RIGHT = "Right"
CANNOT = "Refused: the template cannot render it, or loses a part"
REFUSED = "Refused, though the template can render it"
WRONG = "Wrong"


def renderer_with_its_tags(template):
    """Every tag that the template writes is a special token, as in its model's vocabulary."""
    messages = CONVERSATIONS["Agent"].messages
    written = Judge(template, messages, TOOLS, {"empty reasoning"}).text(messages)
    tokenizer = staged(
        template,
        special_tokens_map={"bos_token": BOS, "eos_token": EOS},
        control_strings=(BOS, EOS, *set(TAG.findall(template + written))),
        added_strings=(),
    )
    return ChatRenderer(tokenizer, rules(date=DATE.isoformat()))


def verdict(template, renderer, conversation):
    """One of the four results, and its cause."""
    judges = filter(Judge.can_render, Judge.each_spelling(template, conversation))
    try:
        rows = [(row.text, row.trained) for row in renderer.render(conversation)]
    except Rejected as rejected:
        return REFUSED if any(judges) else CANNOT, rejected.detail
    faults = []
    for judge in judges:
        if not (fault := judge.fault(rows)):
            return RIGHT, ""
        faults.append(fault)
    return WRONG, "; ".join(dict.fromkeys(faults)) or "a part of the record is lost"


@functools.cache
def verdicts(name):
    template = outside_templates()[name]
    renderer = renderer_with_its_tags(template)
    return {kind: verdict(template, renderer, each) for kind, each in CONVERSATIONS.items()}


def totals():
    """For each result, its count under each conversation."""
    counts = Counter(
        (found, kind) for name in outside_templates() for kind, (found, _) in verdicts(name).items()
    )
    return {
        found: [counts[found, kind] for kind in CONVERSATIONS]
        for found in (RIGHT, CANNOT, REFUSED, WRONG)
    }


def report():
    releases = " and ".join(f"`{package}` {version}" for package, version, _ in PACKAGES.values())
    rows = [[found, *counts, sum(counts)] for found, counts in totals().items()]
    summary = f"{releases} have {len(outside_templates())} templates.\n"
    return "\n".join([summary, table(["Result", *CONVERSATIONS, "All"], rows)])
