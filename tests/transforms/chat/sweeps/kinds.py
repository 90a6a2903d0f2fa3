"""Divides turns of every form into kinds under TRL's and the outside templates, and judges that.

Each kind has another weight, so that a boundary that cannot be found is a refusal.
"""

import functools
from collections import Counter, defaultdict
from itertools import groupby

from tests.templates import source, stock_names
from tests.transforms.chat.chats import TOOLS, assistant, call, chat, result, user
from tests.transforms.chat.sweeps.archives import outside_templates
from tests.transforms.chat.sweeps.judge import Judge
from tests.transforms.chat.sweeps.kind_judge import call_fault, kind_fault, shows_first_turn
from tests.transforms.chat.sweeps.outside_templates import renderer_with_its_tags
from tests.transforms.chat.sweeps.page import table
from tokenloom.transforms.chat.kinds import CODES
from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.records import Weight
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.tokenize.stretches import Undivided, stretches_of

_ASK, _ONE = user("Umberq"), [call(0, city="Bergenq")]
_TWO = [*_ONE, call(1, city="Osloq")]
_THINKS = {"reasoning_content": "Reedq"}


def _step(turn):
    results = [
        result(text, n) for n, text in enumerate(["Rainq", "Snowq"][: len(turn["tool_calls"])])
    ]
    return chat(_ASK, turn, *results, assistant("Ashq"), tools=TOOLS)


CONVERSATIONS = {
    "Plain": chat(_ASK, assistant("Alderq"), user("Ulmq"), assistant("Ashq")),
    "Reasoning": chat(_ASK, assistant("Alderq", **_THINKS), user("Ulmq"), assistant("Ashq")),
    "`<think>` in the text": chat(_ASK, assistant("<think>\nReedq\n</think>\n\nAlderq")),
    "Text, call": _step(assistant("Alderq", tool_calls=_ONE)),
    "Reasoning, call": _step(assistant("", tool_calls=_ONE, **_THINKS)),
    "All three": _step(assistant("Alderq", tool_calls=_ONE, **_THINKS)),
    "Each of two calls": _step(assistant("", tool_calls=_TWO)).with_weights(
        [Weight(2, Kind.TOOL_CALLS, 1, 2, message=1)]
    ),
}
WEIGHTS = {"reasoning": 2, "empty_reasoning": 3, "tool_calls": 5, "answer": 7}
RIGHT = "Right"
NO_ROW = "No row, with or without weights"
REFUSED = "Refused: the template shows no boundary"
WRONG = "Wrong"


def fault(template, conversation, turns):
    """None if that is right in some spelling of the messages, as it must be in the template's."""
    found = "a part of the turn is lost"
    for judge in filter(shows_first_turn, Judge.each_spelling(template, conversation)):
        if not (found := _fault(judge, conversation, turns)):
            break
    return found


def _fault(judge, conversation, turns):
    """`turns` has the `(kind, the record's own weight, text)` stretches of each trained turn."""
    for turn, stretches in zip(judge.turns, turns, strict=True):
        if found := kind_fault(judge, turn, [(kind, text) for kind, _, text in stretches]):
            return f"{found}: {stretches}"
    if conversation.weights:
        calls = [(weight, text) for kind, weight, text in turns[0] if kind == "tool_calls"]
        if [weight for weight, _ in calls] != [1, 2]:
            return f"the calls are {calls}"
        return call_fault(judge, 1, *(text for _, text in calls))
    return None


def verdict(template, renderer, conversation):
    try:
        rows, turns = renderer.render(conversation), []
    except Rejected as rejected:
        return NO_ROW, rejected.detail
    finder = renderer.kind_finder(conversation)
    for row in rows:
        try:
            found = stretches_of(row, conversation, finder, WEIGHTS)
        except Undivided as rejected:
            return REFUSED, rejected.detail
        quick = [edge for it in found for edge in it[:2]], bytes(CODES[it.kind] for it in found)
        if not conversation.weights and finder.divide(row, conversation.messages) != quick:
            return WRONG, "the way for a chat with no weights of its own differs"
        for span, (_, of_turn) in zip(
            row.trained, groupby(found, lambda it: it.message), strict=True
        ):
            turns.append([(it.kind, it.weight, row.text[it.start : it.end]) for it in of_turn])
            if "".join(text for *_, text in turns[-1]) != row.text[slice(*span)]:
                return WRONG, "the stretches are not the turn"
    cause = fault(template, conversation, turns)
    return (WRONG, cause) if cause else (RIGHT, "")


def templates():
    return {f"trl/{name}": source(name) for name in stock_names()} | outside_templates()


@functools.cache
def verdicts():
    """By template and conversation: one of the four results, and its cause."""
    found = {}
    for name, template in templates().items():
        renderer = renderer_with_its_tags(template)
        for form, conversation in CONVERSATIONS.items():
            found[name, form] = verdict(template, renderer, conversation)
    return found


def report():
    counts = Counter((found, form) for (_, form), (found, _) in verdicts().items())
    rows = [
        [found, *(counts[found, form] for form in CONVERSATIONS)]
        for found in (RIGHT, NO_ROW, REFUSED, WRONG)
    ]
    refused = defaultdict(list)
    for (name, form), (found, _) in verdicts().items():
        if found == REFUSED:
            refused[form].append(f"`{name}`")
    named = [f'\nRefused for "{form}": {", ".join(names)}.\n' for form, names in refused.items()]
    return "".join([table([f"{len(templates())} templates", *CONVERSATIONS], rows), *named])
