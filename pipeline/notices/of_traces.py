"""The warnings about conversations with tools or reasoning."""

from collections.abc import Iterator, Mapping

from tokenloom.pipeline.output.manifest import OutputStats
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.terminal import counted, listed, share
from tokenloom.transforms.core.notices import Notice, warning
from tokenloom.transforms.normalize.messages.tool_use import UNDEFINED_TOOL

_MANY_TASKS_CUT = 0.10


def notices_of_traces(
    stats: OutputStats, counters: Mapping[str, int], plan: Plan
) -> Iterator[Notice]:
    yield from _history_and_task(stats)
    undefined = {
        code.removeprefix(UNDEFINED_TOOL): count
        for code, count in sorted(counters.items())
        if code.startswith(UNDEFINED_TOOL)
    }
    if undefined:
        yield warning(
            "undefined_tool",
            f"A tool that is not defined is called in {counted(sum(undefined.values()), 'record')}"
            f": {listed(list(undefined), 5)}. The model would learn to make tools up. Add the "
            'definitions to the record\'s "tools", or to the file of --tools.',
        )
    if count := counters.get("calls_without_tools"):
        yield warning(
            "calls_without_tools",
            f"Tools are called and none is defined in {counted(count, 'record')}, though the chat "
            "template shows definitions when the model is served. Give them with --tools FILE.",
        )
    if plan.recipe.tools and not stats.templated:
        yield warning("tools_not_applied", "--tools was not applied: no record is a conversation.")


def _history_and_task(stats: OutputStats) -> Iterator[Notice]:
    kept = stats.tokens - stats.repeated_history_tokens
    if stats.repeated_history_tokens > kept > 0:
        yield warning(
            "history_multiplies_tokens",
            "The chat template rewrites earlier turns, so they get rows of their own, each with "
            f"its history: {stats.tokens:,} tokens. --history keep gives each conversation one "
            f"row: about {kept:,} tokens.",
        )
    if stats.task_cut > _MANY_TASKS_CUT * stats.with_tool_calls:
        yield warning(
            "task_cut",
            f"{share(stats.task_cut, stats.with_tool_calls)} of the conversations with tool calls "
            "lost some of their first user turn, which is an agent's task. --keep-first-turn cuts "
            "their middle instead.",
        )
