"""Puts five conversations through every stock template of TRL, down to ids and labels."""

import functools
from collections import Counter, defaultdict
from importlib.metadata import version

from tests.templates import FOLDER, source, stock_names
from tests.transforms.chat.chats import (
    CHAT,
    TOOLS,
    assistant,
    call,
    chat,
    result,
    rules,
    staged,
    system,
    tokenizer,
    user,
)
from tests.transforms.chat.sweeps.page import table
from tests.transforms.chat.twin import Twin, spelled
from tokenloom.transforms.core.records import Records
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer

CONVERSATIONS = {
    "Single": CHAT,
    "Multi": chat(*CHAT.messages, user("Another, please."), assistant("Quince, or 梨.")),
    "System": chat(system("Answer tersely."), *CHAT.messages),
    "Tools": chat(
        user("Is it raining in Tromsø?"),
        assistant("", tool_calls=[call(city="Bergen")]),
        result("drizzle until noon"),
        assistant("A little."),
        tools=TOOLS,
    ),
    "Reasoning": chat(
        user("Name a fruit."),
        assistant("Plum.", reasoning_content="Something purple."),
        user("Another, please."),
        assistant("Quince.", reasoning_content="Something yellow."),
    ),
}
REFUSALS = {
    Reason.TEMPLATE_ERROR: "error",
    Reason.TEMPLATE_DROPS_CONTENT: "drops",
    Reason.TEMPLATE_IGNORES_TOOLS: "no tools",
}

RIGHT = "Right"
INEXPRESSIBLE = "Refused: the template itself cannot express it"
FAULT = "Wrong, or refused although the template can express it"

SAME = "The same"
LINE_BREAK = "TRL also trains the line break after the terminator"
PROMPT = "TRL also trains the end of the generation prompt"
UNPROMPTED = "TRL leaves out text that follows the generation prompt"
OTHER_TEXT = "Not compared: the training template writes other text"
NO_TWIN = "Not compared: TRL has no training template"
UNEXPLAINED = "UNEXPLAINED"


def expected_row(twin, conversation, row):
    """Ids from `apply_chat_template`; a token is trained if it has a character in a span."""
    messages = conversation.messages[: row.message_count]
    stop = tokenizer().encode(twin.added_stop(messages[-1]))
    ids = twin.apply(messages, conversation.tools, return_dict=False) + stop
    offsets = tokenizer()(row.text, return_offsets_mapping=True)["offset_mapping"]
    labels = [
        token if any(first < end and start < last for start, end in row.trained) else -100
        for token, (first, last) in zip(ids, offsets, strict=True)
    ]
    return {"input_ids": ids, "labels": labels}


def is_justified(reason, twin, conversation):
    """Whether `apply_chat_template` really fails, or really loses a part of the conversation."""
    from jinja2 import TemplateError

    try:
        twin.text(conversation.messages, conversation.tools)
    except (TemplateError, TypeError):
        return reason in REFUSALS
    text = "".join(row.text for row in twin.rows(conversation))
    parts = [message["content"] for message in conversation.messages]
    parts += [message.get("reasoning_content", "") for message in conversation.messages]
    parts += ["Bergen", "tide_table"] if conversation.tools else []
    is_loss = reason in (Reason.TEMPLATE_DROPS_CONTENT, Reason.TEMPLATE_IGNORES_TOOLS)
    return is_loss and not all(part in text for part in parts)


def against_training_template(twin, conversation, row):
    """How each of our spans compares with the `{% generation %}` marks of TRL's patched copy."""
    from transformers.utils.chat_template_utils import render_jinja_template

    if not (FOLDER / f"{twin.name}_training.jinja").exists():
        return {NO_TWIN}
    messages = conversation.messages[: row.message_count]
    (text,), (marked,) = render_jinja_template(
        [[{k: v for k, v in spelled(twin.name, m).items() if v is not None} for m in messages]],
        conversation.tools,
        chat_template=source(f"{twin.name}_training"),
        return_assistant_tokens_mask=True,
        **tokenizer().special_tokens_map,
    )
    if text != twin.text(messages, conversation.tools):
        return {OTHER_TEXT}
    turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    findings = set()
    for turn, (start, end) in zip(turns[-len(row.trained) :], row.trained, strict=True):
        theirs = [span for span in marked if span[0] < end and start < span[1]]
        prompt = twin.text(messages[:turn], conversation.tools, add_generation_prompt=True)
        findings |= differences(text, prompt, (start, end), theirs)
    return findings


def differences(text, prompt, ours, marked):
    start, end = ours
    if not marked or sum(b - a for a, b in marked) != marked[-1][1] - marked[0][0]:
        return {UNEXPLAINED}
    their_start, their_end = marked[0][0], marked[-1][1]
    found = set()
    if their_end != end:
        found.add(LINE_BREAK if text[end:their_end] == "\n" else UNEXPLAINED)
    if their_start < start:
        found.add(PROMPT if prompt.startswith(text[:start]) else UNEXPLAINED)
    if their_start > start:
        found.add(UNEXPLAINED if prompt.startswith(text[:their_start]) else UNPROMPTED)
    return found or {SAME}


@functools.cache
def outcome(name):
    """For one template: a verdict on each conversation, and how its masks compare with TRL's."""
    verdicts, findings = outcome_with(name)
    if verdicts[-1] == "drops" and "enable_thinking" in source(name):
        thinking = outcome_with(name, enable_thinking=True)[0][-1]
        if thinking != "drops":
            verdicts = (*verdicts[:-1], f"{thinking}, with `enable_thinking`")
    return verdicts, findings


def outcome_with(name, **arguments):
    twin = Twin(name, **arguments)
    conversations = list(CONVERSATIONS.values())
    records = Records(conversations, list(range(len(conversations))))
    options = rules(template_arguments=arguments)
    tokenized = RecordTokenizer(staged(source(name)), options, Storage()).tokenize(records)
    refusals = {reject.line: reject.reason for reject in tokenized.rejects}
    rows = defaultdict(list)
    found = tokenized.rows.select(["input_ids", "labels"]).to_pylist()
    for line, row in zip(tokenized.metadata["line"].to_pylist(), found, strict=True):
        rows[line].append(row)
    verdicts, findings = [], set()
    for line, conversation in enumerate(conversations):
        if line in refusals:
            justified = is_justified(refusals[line], twin, conversation)
            verdicts.append(REFUSALS[refusals[line]] if justified else "WRONGLY REFUSED")
            continue
        expected = twin.rows(conversation)
        is_right = rows[line] == [expected_row(twin, conversation, row) for row in expected]
        right = "right" if len(expected) == 1 else f"right, {len(expected)} rows"
        verdicts.append(right if is_right else "WRONG")
        for row in expected:
            findings |= against_training_template(twin, conversation, row)
    return tuple(verdicts), findings


def kind_of(verdict):
    if verdict.startswith("right"):
        return RIGHT
    return INEXPRESSIBLE if verdict in REFUSALS.values() else FAULT


def report():
    by_verdicts, by_finding = defaultdict(list), defaultdict(list)
    for name in stock_names():
        verdicts, findings = outcome(name)
        by_verdicts[verdicts].append(name)
        for finding in findings:
            by_finding[finding].append(name)
    release = ".".join(version("trl").split(".")[:2])
    summary = f"TRL {release} has {len(stock_names())} stock templates.\n"
    columns = zip(*(outcome(name)[0] for name in stock_names()), strict=True)
    counts = [Counter(map(kind_of, verdicts)) for verdicts in columns]
    totals = [
        [kind, *(count[kind] for count in counts), sum(count[kind] for count in counts)]
        for kind in (RIGHT, INEXPRESSIBLE, FAULT)
    ]
    results = [[", ".join(names), *verdicts] for verdicts, names in by_verdicts.items()]
    compared = [
        [finding, len(names), ", ".join(names) if finding in (PROMPT, UNPROMPTED) else ""]
        for finding, names in sorted(by_finding.items(), reverse=True)
    ]
    return "\n".join(
        [
            summary,
            table(["Result", *CONVERSATIONS, "All"], totals),
            table(["Templates", *CONVERSATIONS], results),
            table(["A turn's mask against TRL's", "Templates with such a turn", "Which"], compared),
        ]
    )
