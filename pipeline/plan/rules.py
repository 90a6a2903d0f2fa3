"""Turns a recipe into the staged tokenizer and the `Rules` that workers use."""

import datetime
from collections.abc import Mapping
from dataclasses import fields, replace

from tokenloom.pipeline.options.recipe import Recipe, Source, declarations
from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
from tokenloom.transforms.core.choices import Profile, Task
from tokenloom.transforms.core.errors import TokenloomError, UsageError, naming_source
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage, canonical_url
from tokenloom.transforms.tokenize import check_rules

_LENGTHS = {"max_length", "max_prompt_length"}


def resolve_tokenizer(recipe: Recipe, storage: Storage) -> StagedTokenizer:
    if not recipe.tokenizer:
        raise UsageError("Name the model's tokenizer with --tokenizer.")
    return stage_tokenizer(
        recipe.tokenizer,
        storage,
        chat_template=recipe.chat_template and canonical_url(recipe.chat_template),
        eos_token=recipe.eos_token,
        add_tokens=recipe.add_token,
        revision=recipe.revision,
        trust_remote_code=recipe.trust_remote_code,
        processor_arguments=recipe.processor_arguments,
    )


def resolve_rules(
    recipe: Recipe, task: Task, staged: StagedTokenizer, earlier_date: str | None = None
) -> Rules:
    """The rules, but for a percentile max length and string labels, which need a survey."""
    rules = _rules_of(recipe, task, staged, earlier_date)
    if task is not Task.AUTO:
        check_rules(staged, rules)
    return rules


def rules_by_source(
    recipe: Recipe, rules: Rules, staged: StagedTokenizer
) -> dict[str | None, Rules]:
    """The tokenizing rules of each source.

    `rules` are the recipe's own, which plain inputs and `splits` get under the name None.
    """
    found: dict[str | None, Rules] = {None: rules}
    for name, source in recipe.sources.items():
        task = Task.TEXT if source.options.get("task") is Task.TEXT else rules.task
        with naming_source(name):
            own = _rules_of(recipe.of_source(name), task, staged, rules.date)
            own = replace(own, labels=rules.labels, prompt_column=rules.prompt_column)
            if own not in found.values():
                check_rules(staged, own)
        found[name] = own
    return found


def _rules_of(
    recipe: Recipe, task: Task, staged: StagedTokenizer, earlier_date: str | None
) -> Rules:
    if task is Task.PROMPT and recipe.max_prompt_length:
        raise UsageError("Under --task prompt a row is the prompt. Limit it with --max-length.")
    date = recipe.date
    if not date and any("strftime_now" in text for text in staged.chat_templates.values()):
        date = earlier_date or datetime.date.today().isoformat()
    # A field of Rules takes the option of the same name, so a new option needs no line here.
    shared = {it.name for it in fields(Rules)} & declarations().keys()
    given = {name: getattr(recipe, name) for name in shared - _LENGTHS}
    given |= {"task": task, "date": date, "labels": recipe.label_names}
    rules = Rules(**given, writes_records=recipe.profile is Profile.MESSAGES)
    if not isinstance(recipe.max_length, str):
        rules = with_max_length(rules, recipe, recipe.max_length or staged.model_max_length)
    return rules


def with_max_length(rules: Rules, recipe: Recipe, max_length: int | None) -> Rules:
    if max_length is None:
        return rules
    max_prompt_length = recipe.max_prompt_length or max_length // 2
    if max_prompt_length >= max_length:
        raise UsageError(
            f"--max-prompt-length {max_prompt_length} leaves no room for an answer in a max length "
            f"of {max_length}. Lower it, or raise --max-length."
        )
    return replace(rules, max_length=max_length, max_prompt_length=max_prompt_length)


def label_names(labels: set[int | str]) -> list[str]:
    """The string labels in the order of their ids."""
    names = sorted(label for label in labels if isinstance(label, str))
    if names and (numbers := sorted(label for label in labels if isinstance(label, int))):
        raise TokenloomError(
            f'The labels mix numbers, such as {numbers[0]}, with names, such as "{names[0]}". '
            "Say which name each number has: list label_names in the recipe."
        )
    return names


def resolved_recipe(recipe: Recipe, rules: Mapping[str | None, Rules]) -> Recipe:
    """The recipe with what the run settled, such as a max length that was given as a percentile."""
    shared = rules[None]

    def settled(name: str, source: Source) -> Source:
        own = {"max_length": rules[name].max_length} if "max_length" in source.options else {}
        return replace(source, options=source.options | own)

    return replace(
        recipe,
        task=shared.task,
        max_length=shared.max_length,
        max_prompt_length=shared.max_prompt_length,
        date=shared.date,
        label_names=shared.labels,
        sources={name: settled(name, source) for name, source in recipe.sources.items()},
    )
