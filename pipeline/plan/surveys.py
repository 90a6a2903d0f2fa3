"""Surveys: passes over the whole input, for string labels and for a max length by percentile."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

from tokenloom.pipeline import graph
from tokenloom.pipeline.options.loading import percentile_of
from tokenloom.pipeline.output.reuse_index import ReuseIndex, signature
from tokenloom.pipeline.plan.plan import Plan, plan_for_workers
from tokenloom.pipeline.plan.rules import label_names, resolved_recipe, with_max_length
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.records import LabelledText
from tokenloom.transforms.core.statistics import percentile

Finding = TypeVar("Finding", int, list[str])


def survey(plan: Plan, earlier: ReuseIndex, runner: Runner) -> Plan:
    """The plan with nothing left open. A finding is reused while the input is the same."""
    sample = plan.sample.records.values
    named = (isinstance(it, LabelledText) and isinstance(it.label, str) for it in sample)
    if not plan.rules.labels and any(named):
        key, labels = _finding("labels", partial(_labels, plan, runner), plan, earlier)
        rules = replace(plan.rules, labels=tuple(labels))
        plan = replace(plan, rules=rules, surveys={**plan.surveys, key: labels})
    if percent := percentile_of(plan.recipe.max_length):
        measure = partial(_length, percent, plan, runner)
        key, length = _finding(f"p{percent}", measure, plan, earlier)
        rules = with_max_length(plan.rules, plan.recipe, length)
        plan = replace(plan, rules=rules, surveys={**plan.surveys, key: length})
    return replace(plan, recipe=resolved_recipe(plan.recipe, plan.rules))


def _finding(
    question: str, find: Callable[[], Finding], plan: Plan, earlier: ReuseIndex
) -> tuple[str, Finding]:
    signatures = [signature(input) for input in plan.inputs.grouped]
    key = fingerprint(question, plan.settings_hash, signatures)
    is_known = all(signatures) and key in earlier.surveys
    return key, cast(Finding, earlier.surveys[key]) if is_known else find()


def _labels(plan: Plan, runner: Runner) -> list[str]:
    for_workers = plan_for_workers(plan, runner)
    runner.run(Job("Finding the labels", partial(graph.survey_labels, plan=for_workers)))
    return label_names(plan.results.read("labels", set[int | str]))


def _length(percent: float, plan: Plan, runner: Runner) -> int:
    for_workers = plan_for_workers(plan, runner)
    runner.run(Job("Measuring lengths", partial(graph.survey_lengths, plan=for_workers)))
    lengths = plan.results.statistics("lengths").lengths
    return max(2, percentile(lengths.get("before", {}), percent))
