"""The notices about fields and options that had no effect on the rows."""

from collections.abc import Iterator

from tokenloom.pipeline.notices.of_fields import notices_of_fields
from tokenloom.pipeline.notices.of_traces import notices_of_traces
from tokenloom.pipeline.output.manifest import OutputStats
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.terminal import counted
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.core.statistics import Statistics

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


def notices_of_records(stats: OutputStats, found: Statistics, plan: Plan) -> Iterator[Notice]:
    """Notes and warnings about what the records held.

    `found` is what the workers noted while reading and tokenizing.
    """
    counters = found.counters
    for code, (level, noun, message) in _COUNTED.items():
        if count := counters.get(code):
            yield level(code, message.format(counted(count, noun)))
    yield from notices_of_fields(found.unused_fields, found.unread, plan.recipe.carry)
    yield from notices_of_traces(stats, counters, plan)
    yield from _string_prompts(stats, counters.get("string_prompts", 0), plan)


def _string_prompts(stats: OutputStats, prompts: int, plan: Plan) -> Iterator[Notice]:
    recipe = plan.recipe
    has_own_template = not plan.staged.template_is_built_in and not recipe.prompt_format
    # An unused --chat-template has a warning of its own, unless another source uses it.
    is_told = recipe.chat_template and not stats.templated and not recipe.sources
    # Prompts that hold control strings have been through a template already.
    bare = min(prompts, stats.records_kept) - stats.control_strings
    if bare > 0 and has_own_template and not is_told and recipe.task in _TEMPLATED_TASKS:
        yield warning(
            "no_chat_template",
            f"No chat template was applied to {counted(bare, 'record')} whose prompt is a plain "
            "string, though this tokenizer has one and will be served with it. To apply it, name "
            "the prompt's field as the instruction, as in --column instruction=prompt.",
        )
