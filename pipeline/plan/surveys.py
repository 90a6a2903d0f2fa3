"""Surveys: passes over the whole input, for string labels and for a max length by percentile."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar, cast

from tokenloom.pipeline import graph
from tokenloom.pipeline.options.loading import percentile_of
from tokenloom.pipeline.output.reuse_index import ReuseIndex
from tokenloom.pipeline.plan.plan import Plan, RecordPlan, plan_for_workers
from tokenloom.pipeline.plan.postprocess_checks import check_lengths_fit
from tokenloom.pipeline.plan.rules import label_names, resolved_recipe, with_max_length
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.transforms.core.errors import naming_source
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.records import LabelledText
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Statistics, percentile

Finding = TypeVar("Finding", int, list[str])


def survey(plan: Plan, earlier: ReuseIndex, runner: Runner) -> Plan:
    """The plan with nothing left open. A finding is reused while the input is the same."""
    sample = plan.sample.records.values
    named = (isinstance(it, LabelledText) and isinstance(it.label, str) for it in sample)
    if not plan.rules.labels and any(named):
        key, labels = _finding("labels", partial(_labels, plan, runner), plan, earlier)
        rules = {name: replace(it, labels=tuple(labels)) for name, it in plan.source_rules.items()}
        plan = replace(plan, source_rules=rules, surveys={**plan.surveys, key: labels})
    plan = _with_lengths(plan, earlier, runner)
    check_lengths_fit(plan.recipe, plan.source_rules)
    return replace(plan, recipe=resolved_recipe(plan.recipe, plan.source_rules))


def _with_lengths(plan: Plan, earlier: ReuseIndex, runner: Runner) -> Plan:
    surveys, measured = dict(plan.surveys), cache(partial(_measure, plan, runner))

    def length_of(names: list[str | None], percent: float) -> int:
        question = f"p{percent} of {names}"
        key, length = _finding(
            question, lambda: length_at(percent, names, measured()), plan, earlier
        )
        surveys[key] = length
        return length

    return replace(plan, source_rules=with_percentiles(plan, length_of), surveys=surveys)


def with_percentiles(
    plan: RecordPlan, length_of: Callable[[list[str | None], float], int]
) -> dict[str | None, Rules]:
    """The rules by source, with `length_of(sources, percent)` for each max length such as p95.

    A source's percentile is of its own rows. The recipe's is of all the sources that take it.
    """
    rules = dict(plan.source_rules)
    own = [name for name, it in plan.recipe.sources.items() if "max_length" in it.options]
    others = [name for name in rules if name not in own]
    alone: list[list[str | None]] = [[name] for name in own]
    for names in others, *alone:
        if percent := percentile_of(plan.recipe.of_source(names[0]).max_length):
            length = length_of(names, percent)
            for name in names:
                with naming_source(name):
                    rules[name] = with_max_length(rules[name], plan.recipe.of_source(name), length)
    return rules


def length_at(
    percent: float, names: list[str | None], measured: dict[str | None, Statistics]
) -> int:
    """The length that covers this share of the rows of these sources."""
    # Where every source has its own, the recipe's is still needed to pack or pad.
    found = [measured[name] for name in names if name in measured] or measured.values()
    return max(2, percentile(Statistics.total(found).lengths.get("before", {}), percent))


def _finding(
    question: str, find: Callable[[], Finding], plan: Plan, earlier: ReuseIndex
) -> tuple[str, Finding]:
    signatures = [plan.signature(input) for input in plan.inputs.grouped]
    key = fingerprint(question, signatures)
    is_known = all(signatures) and key in earlier.surveys
    return key, cast(Finding, earlier.surveys[key]) if is_known else find()


def _labels(plan: Plan, runner: Runner) -> list[str]:
    for_workers = plan_for_workers(plan, runner)
    runner.run(Job("Finding the labels", partial(graph.survey_labels, plan=for_workers)))
    return label_names(plan.results.read("labels", set[int | str]))


def _measure(plan: Plan, runner: Runner) -> dict[str | None, Statistics]:
    for_workers = plan_for_workers(plan, runner)
    runner.run(Job("Measuring lengths", partial(graph.survey_lengths, plan=for_workers)))
    return plan.results.statistics("lengths")
