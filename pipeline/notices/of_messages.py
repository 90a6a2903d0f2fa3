"""For --profile messages: what the tokens would have had, and the records do not."""

from collections.abc import Iterator, Mapping
from dataclasses import fields

from tokenloom.pipeline.options.recipe import Recipe, declarations, flag_of
from tokenloom.pipeline.terminal import counted, listed
from tokenloom.transforms.core.choices import Profile
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Counts
from tokenloom.transforms.profiles.messages import Shape, count_of
from tokenloom.transforms.tokenize.trl_records import SEVERAL_ROWS, UNTRAINED_TURNS

# Of the `Rules`: those that choose the records, that have a warning of their own, or no effect.
_SAID_ELSEWHERE = {
    *("task", "min_length", "overflow", "encoder", "date"),
    *("max_length", "max_prompt_length", "truncation_mode"),
}
_LAYOUT_REMEDIES = {
    "plain prompt": " --column instruction=prompt makes chats of plain prompts.",
    "document": " Give the documents an output of their own, or leave --profile messages out.",
}


def notices_of_messages(
    counts: Counts, counters: Mapping[str, int], recipe: Recipe
) -> Iterator[Notice]:
    if recipe.profile is not Profile.MESSAGES:
        return
    if counts.truncated:
        yield warning(
            "cut_not_applied",
            f"Written whole, though over the max length: {counted(counts.truncated, 'record')}. "
            "The trainer will cut them its own way. --overflow drop leaves them out.",
        )
    if count := counters.get(SEVERAL_ROWS):
        yield warning(
            "rows_not_split",
            f"Written once, though tokenizing makes several rows of each: "
            f"{counted(count, 'record')} of the input. They are documents over the max length, or "
            "chats whose earlier turns the template rewrites. A trainer makes one row of each.",
        )
    if count := counters.get(UNTRAINED_TURNS):
        yield warning(
            "turn_weights",
            f"In {counted(count, 'record')} of the input, an answer that is not trained has a "
            '"weight" of 0. OpenAI and tokenloom read that, and TRL trains the answer all the '
            "same. For TRL, leave --profile messages out.",
        )
    if len(kinds := _layouts(counters)) > 1:
        each = ", ".join(counted(count, noun) for noun, count in kinds.items())
        remedies = (_LAYOUT_REMEDIES.get(noun, "") for noun in kinds)
        yield warning(
            "mixed_layouts",
            f"The input has records of several layouts: {each}. TRL takes one in a dataset."
            + "".join(remedies),
        )
    if flags := [flag_of(name) for name in _token_options(recipe)]:
        yield note(
            "not_in_records",
            f"The records do not hold the effect of {listed(flags)}. Give the trainer the same "
            "settings, and the tokenizer in tokenizer/.",
        )


def _layouts(counters: Mapping[str, int]) -> dict[str, int]:
    plain = count_of(counters, "prompt", Shape.TEXT)
    counts = {
        "chat": count_of(counters, "messages") + count_of(counters, "prompt") - plain,
        "plain prompt": plain,
        "document": count_of(counters, "text"),
    }
    return {noun: count for noun, count in counts.items() if count}


def _token_options(recipe: Recipe) -> list[str]:
    """The options given that act only when a record becomes tokens."""
    names = sorted({it.name for it in fields(Rules)} & declarations().keys() - _SAID_ELSEWHERE)
    recipes, defaults = [recipe, *map(recipe.of_source, recipe.sources)], Recipe()
    return [it for it in names if any(getattr(one, it) != getattr(defaults, it) for one in recipes)]
