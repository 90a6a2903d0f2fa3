"""The notices about fields and options that had no effect on the rows, such as unread marks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tokenloom.pipeline.output.manifest import OutputStats
from tokenloom.pipeline.report.terminal import counted, listed
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.normalize import may_change_training

# `preview` imports this file, and has no use for a plan.
if TYPE_CHECKING:
    from tokenloom.pipeline.plan.plan import Plan

_ABOUT_THE_SYSTEM = re.compile(r"system(_?(prompt|message|instruction)s?)?")
# On a turn these can be marks. Beside the messages they are a data set's own notes.
_MARK_ON_A_TURN = re.compile(r".*\[\]\.(is_?)?(ignore|skip|learn|supervise|label|target)\w*")
_CHOICES, _ANSWERS = ("choices", "options"), ("output", "response", "completion", "target")
# An `answer` beside a chat is often the bare result of its worked solution.
_TEXTS_OF_AN_EXAMPLE = {
    Task.SFT: (*_CHOICES, *_ANSWERS),
    Task.SEQ2SEQ: (*_CHOICES, *_ANSWERS),
    Task.TEXT: (*_ANSWERS, "answer", "summary"),
    Task.PROMPT: _CHOICES,
}
# By the code of a counter: its level, what it counts, and the message.
_COUNTED = {
    "repeated_header": (note, "row", "Skipped {} with the table's header, as in joined files."),
    "skipped_candidates": (note, "record", "In {}, a candidate has no text or no score."),
    "system_not_applied": (
        warning,
        "record",
        "--system was not applied to {} of plain text, which has no turns. For a string prompt, "
        "add --column instruction=prompt, or a --prompt-format.",
    ),
    "prompt_format_not_applied": (
        warning,
        "record",
        "--prompt-format was not applied to {} without a prompt.",
    ),
    "min_margin_not_applied": (
        warning,
        "record",
        "--min-margin was not applied to {} without scores.",
    ),
    "marked_prompt_turns": (
        warning,
        "record",
        "In {}, a turn that is not the assistant's has a weight or loss of 1. Such turns are "
        "trained only with --train-on all.",
    ),
}
_TEMPLATED_TASKS = (Task.SFT, Task.PREFERENCE, Task.KTO, Task.PROMPT)


def notices_of_records(
    stats: OutputStats, counters: Mapping[str, int], plan: "Plan"
) -> Iterator[Notice]:
    """`counters` are those that the workers kept while reading and normalizing."""
    for code, (level, noun, message) in _COUNTED.items():
        if count := counters.get(code):
            yield level(code, message.format(counted(count, noun)))
    yield from notices_of_unused_fields(stats.unused_fields, plan.rules.task)
    yield from _string_prompts(stats, counters.get("string_prompts", 0), plan)


def notices_of_unused_fields(unused: Sequence[str], task: Task) -> Iterator[Notice]:
    """Warnings for those whose names say that the rows are wrong without them."""
    if marks := [it for it in unused if may_change_training(it) or _MARK_ON_A_TURN.match(it)]:
        yield warning(
            "unread_training_field",
            f"Not read, though the name suggests a say in what is trained: {listed(marks)}. "
            'Rename it to one that is read, such as a turn\'s "weight", or say with '
            "--ignore-field that it does not matter.",
        )
    if systems := [it for it in unused if _ABOUT_THE_SYSTEM.fullmatch(it.lower())]:
        yield warning(
            "unused_system",
            f"The field {listed(systems)} is not in the rows. A plain prompt has no system turn, "
            "and a chat keeps its own. Use --column instruction=FIELD to make a prompt a chat, "
            "--column system=FIELD to name the field, or --ignore-field to do without it.",
        )
    if texts := [it for it in unused if it.lower() in _TEXTS_OF_AN_EXAMPLE.get(task, ())]:
        yield warning(
            "unused_text",
            f"The field {listed(texts)} is not in the rows, though the name suggests a part of the "
            "question or its answer. Give it a role with --column ROLE=FIELD, put it into another "
            "with --set, or say with --ignore-field that it does not matter.",
        )


def _string_prompts(stats: OutputStats, prompts: int, plan: "Plan") -> Iterator[Notice]:
    recipe = plan.recipe
    has_own_template = not plan.staged.template_is_built_in and not recipe.prompt_format
    # An unused --chat-template has a warning of its own.
    is_told = recipe.chat_template and not stats.templated
    # Prompts that hold control strings have been through a template already.
    bare = min(prompts, stats.records_kept) - stats.control_strings
    if bare > 0 and has_own_template and not is_told and recipe.task in _TEMPLATED_TASKS:
        yield warning(
            "no_chat_template",
            f"No chat template was applied to {counted(bare, 'record')} whose prompt is a plain "
            "string, though this tokenizer has one and will be served with it. To apply it, name "
            "the prompt's field as the instruction, as in --column instruction=prompt.",
        )
