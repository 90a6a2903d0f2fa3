"""Refuses options of the postprocess stage that cannot work together, before any job starts."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence

from tokenloom.pipeline.options.recipe import Recipe, flag_of, is_mixed
from tokenloom.transforms.core.choices import Profile, Task, unit_of_mix
from tokenloom.transforms.core.columns import LOSS_WEIGHTS
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.postprocess.split import VALIDATION
from tokenloom.transforms.profiles import check_columns, check_profile
from tokenloom.transforms.units import Input


def check_postprocess(
    recipe: Recipe, rules: Rules, staged: StagedTokenizer, inputs: Sequence[Input]
) -> None:
    if recipe.validation_fraction and any(input.split == VALIDATION for input in inputs):
        raise UsageError(
            "The input has a validation split already. Leave --validation-fraction out."
        )
    for problem in _problems(recipe, rules, staged):
        raise UsageError(problem)
    recipes = [recipe, *map(recipe.of_source, recipe.sources)]
    if any(weight not in (0, 1) for it in recipes for weight in it.loss_weight.values()):
        check_columns(recipe.profile, [LOSS_WEIGHTS])
    check_profile(
        recipe.profile,
        rules.task,
        recipe.format,
        packed=recipe.pack,
        padded=recipe.pad_to_max_length,
        extra_columns=bool(recipe.provenance or recipe.carried or recipe.compat),
    )


def check_lengths_fit(recipe: Recipe, rules: Mapping[str | None, Rules]) -> None:
    """Packed and padded rows have the recipe's max length, so no source's may be longer."""
    limit = rules[None].max_length
    for name, own in rules.items():
        if (recipe.pack or recipe.pad_to_max_length) and limit and (own.max_length or 0) > limit:
            raise UsageError(
                f"source {name}: its max_length of {own.max_length:,} does not fit into packed or "
                f"padded rows of {limit:,}. Lower it, or raise the recipe's max_length."
            )


def _problems(recipe: Recipe, rules: Rules, staged: StagedTokenizer) -> Iterator[str]:
    for name in ("pack", "pad_to_max_length"):
        if getattr(recipe, name) and not (recipe.max_length or rules.max_length):
            yield f"{flag_of(name)} needs --max-length, since the tokenizer states no limit."
    if recipe.pack and rules.task not in (Task.SFT, Task.TEXT):
        yield f"--pack is for the tasks sft and text, and this is {rules.task}. Leave it out."
    if recipe.pad_to_max_length and staged.pad_id is None:
        yield "--pad-to-max-length needs a pad token or an EOS. Name one with --eos-token."
    if recipe.pad_to_multiple:
        yield from _multiple_problems(recipe.pad_to_multiple, recipe, rules, staged)
    for name in ("compat", "loss_weight") if rules.writes_records else ():
        if any(getattr(recipe.of_source(it), name) for it in (None, *recipe.sources)):
            yield f"{flag_of(name)} is about tokens, and --profile messages has none. Leave it out."
    if recipe.near_dedup and not importlib.util.find_spec("rensa"):
        yield "--near-dedup needs the package rensa. Install it, or tokenloom's extra near-dedup."
    if is_mixed(recipe):
        yield from _mix_problems(recipe, rules.task)


def _multiple_problems(
    multiple: int, recipe: Recipe, rules: Rules, staged: StagedTokenizer
) -> Iterator[str]:
    if recipe.profile is not Profile.MEGATRON:
        yield "--pad-to-multiple is for --profile megatron. Add that, or leave it out."
    if staged.eos_id is None:
        yield "--pad-to-multiple pads with EOS, and there is none. Name one with --eos-token."
    # A percentile has no value yet.
    if not rules.max_length or rules.max_length % multiple:
        nearest = max(1, (rules.max_length or 4096) // multiple) * multiple
        yield (
            f"--pad-to-multiple {multiple} needs a max length that is a multiple of it, "
            f"such as --max-length {nearest}."
        )


def _mix_problems(recipe: Recipe, task: Task) -> Iterator[str]:
    sources = recipe.sources
    shared = {
        name: source.weight
        for name, source in sources.items()
        if source.budget is None and not source.repeat
    }
    budgeted = sum(source.budget or 0 for source in sources.values())
    bare = [name for name, weight in shared.items() if weight is None]
    can_share = not sources or any(weight != 0 for weight in shared.values())
    if bare and any(shared.values()):
        yield (
            f"source {bare[0]}: give it a weight or a budget, since another source has a weight. "
            "To take it once as it is, give it repeat: 1."
        )
    repeats = any(source.repeat for source in sources.values())
    if not (can_share or budgeted or repeats):
        yield "Every weight and budget is 0, so the mix would be empty. Raise one."
    if recipe.mix_total is not None:
        if budgeted > recipe.mix_total:
            yield f"The budgets add up to {budgeted:,}, which is more than mix_total. Raise it."
        if not can_share and budgeted < recipe.mix_total:
            yield "No source has a weight with which to fill mix_total. Leave mix_total out."
    is_measured = budgeted or recipe.mix_total or any(shared.values())
    if is_measured and unit_of_mix(recipe.mix_by, task) is not recipe.mix_by:
        yield f"Rows for {task} have no trained tokens to mix by. Set mix_by to rows or tokens."
