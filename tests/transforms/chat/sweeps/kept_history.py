"""Compares `--history keep` under each stock template with TRL's training template for it."""

import functools
import re
from collections import defaultdict

from tests.templates import FOLDER, source, stock_names
from tests.transforms.chat.chats import TOOLS, assistant, call, chat, result, stock, system, user
from tests.transforms.chat.sweeps.page import table
from tests.transforms.chat.twin import WANTS_STRING_ARGUMENTS, Twin
from tokenloom.transforms.core.choices import History
from tokenloom.transforms.core.rejects import Rejected


def step(number, text="", **more):
    called = assistant(text, tool_calls=[call(number, city=f"City{number}")], **more)
    return called, result(f"Result{number}", number)


def reasoned(number):
    return assistant(f"Answer{number}", reasoning_content=f"Thought{number}")


CONVERSATIONS = [
    chat(user("Ask1"), *step(0), assistant("Answer1"), user("Ask2"), *step(1)),
    chat(user("Ask1"), assistant("Answer1"), user("Ask2"), assistant("Answer2")),
    chat(user("Ask1"), reasoned(1), user("Ask2"), reasoned(2)),
    chat(
        *(user("Ask1"), *step(0, reasoning_content="Thought0"), reasoned(1)),
        *(user("Ask2"), *step(2, reasoning_content="Thought2"), reasoned(3)),
        tools=TOOLS,
    ),
    chat(
        *(system("Rules"), user("Ask1"), assistant("Answer1")),
        *(user("Ask2"), *step(0), *step(1, "Looking."), assistant("Answer2")),
        *(user("Ask3"), *step(2), *step(3), assistant("Answer3")),
        *(user("Ask4"), *step(4), assistant("Answer4"), user("Thanks")),
        tools=TOOLS,
    ),
]

SAME, UNEXPLAINED = "The same text", "UNEXPLAINED"
# Each difference, and the text that it is about. `{beside}` is any text beside a call.
DIFFERENCES = {
    "TRL's template still drops earlier reasoning, or its opening tag": (
        r"<think>\s*(Thought\d\s*)?|<\|channel>thought\nThought\d\n<channel\|>"
        r"|<\|channel\|>analysis<\|message\|>(Thought\d|{beside})<\|end\|><\|start\|>assistant"
    ),
    "TRL's template adds an empty block that the stock one does not write in an answer": (
        r"<\|channel>thought\n<channel\|>"
    ),
    "Text beside a call stays before the result, where the model wrote it": (
        r"({beside})(<turn\|>\n)?"
    ),
    "An earlier answer keeps the token with which the model stopped": r"<\|(return|end)\|>",
    "TRL's template adds a line break after the last answer": r"(?<=<\|im_end\|>)\n\Z",
}


def pairs():
    return [name for name in stock_names() if (FOLDER / f"{name}_training.jinja").exists()]


def differences(name, conversation):
    """Those without which the texts are unequal. None if the template cannot show the chat."""
    try:
        stock(name).render(conversation)
    except Rejected:
        return None
    (row,) = stock(name, history=History.KEEP).render(conversation)
    twin, messages = Twin(name, chat_template=source(f"{name}_training")), conversation.messages
    if WANTS_STRING_ARGUMENTS.fullmatch(name):  # Its training template takes them as an object.
        twin = Twin(f"{name}_training")
    # Where a template ends a turn with nothing, a row ends with the stop that is trained.
    ours = row.text.removesuffix(twin.added_stop(messages[-1]))
    theirs = twin.text(messages, conversation.tools).removesuffix(twin.added_stop(messages[-1]))
    if ours == theirs:
        return {SAME}
    beside = [m["content"].strip() for m in messages if "tool_calls" in m and m["content"].strip()]

    def are_equal(but_for):
        texts = ours, theirs
        for difference in but_for:
            pattern = DIFFERENCES[difference].format(
                beside="|".join(map(re.escape, beside)) or "\0"
            )
            texts = [re.sub(pattern, "", text) for text in texts]
        return texts[0] == texts[1]

    needed = list(DIFFERENCES)
    if not are_equal(needed):
        return {UNEXPLAINED}
    for difference in DIFFERENCES:
        if are_equal(fewer := [it for it in needed if it != difference]):
            needed = fewer
    return set(needed)


@functools.cache
def findings(name):
    found = set().union(*(differences(name, each) or () for each in CONVERSATIONS))
    return found - {SAME} or found


def report():
    names = defaultdict(list)
    for name in pairs():
        for finding in findings(name):
            names[finding].append(name)
    rows = [
        [finding, len(names[finding]), "" if finding == SAME else ", ".join(names[finding])]
        for finding in (SAME, *DIFFERENCES, UNEXPLAINED)
        if names[finding]
    ]
    return table([f"Of {len(pairs())} pairs", "Pairs", "Which"], rows)
