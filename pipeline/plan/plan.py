"""The plan of a run: what it reads, with which tokenizer and by which rules."""

from dataclasses import dataclass, replace

import msgspec

from tokenloom.pipeline.graph import WorkerPlan
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.evaluation import EvaluationSet
from tokenloom.pipeline.plan.inputs import Inputs, class_names
from tokenloom.pipeline.plan.postprocess_checks import check_postprocess
from tokenloom.pipeline.plan.rules import resolve_rules, resolve_tokenizer
from tokenloom.pipeline.plan.sample import Sample, limits_of, refuse_faulty_input, take_sample
from tokenloom.pipeline.runners.job import JobResults, Runner
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.notices import Notice
from tokenloom.transforms.core.rules import LOGIC_VERSION, Rules
from tokenloom.transforms.core.units import UnitStore
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.readers.settings import ReadSettings
from tokenloom.transforms.storage import Storage, join
from tokenloom.transforms.tokenize import qualify
from tokenloom.transforms.tokenize.tasks.prompt import with_prompt_column


@dataclass(frozen=True, kw_only=True)
class Plan:
    recipe: Recipe
    inputs: Inputs
    # Records from the start of some inputs.
    sample: Sample
    staged: StagedTokenizer
    rules: Rules
    evaluation: EvaluationSet
    store: UnitStore
    results: JobResults
    # What passes over the whole input have found, by the fingerprint of each question.
    surveys: dict[str, int | list[str]]
    notices: tuple[Notice, ...] = ()

    @property
    def storage(self) -> Storage:
        return self.store.storage

    @property
    def settings_hash(self) -> str:
        """Covers all that shapes a unit's shard, but for its own bytes and columns."""
        parts = (self.staged.fingerprint, self.rules, self.recipe.format, limits_of(self.recipe))
        return fingerprint(LOGIC_VERSION, *parts)

    @property
    def reading(self) -> ReadSettings:
        return ReadSettings(
            self.storage,
            limits_of(self.recipe),
            self.results.url("spill"),
            self.rules.task,
            self.settings_hash,
            also_read=(*self.recipe.carry, *self.sample.media_fields),
        )


def make_plan(recipe: Recipe, inputs: Inputs, workspace: Workspace) -> Plan:
    """All that a sample can settle. String labels and a percentile are left to `survey`."""
    storage = workspace.storage
    sample = take_sample(recipe, inputs.files, storage)
    staged = resolve_tokenizer(recipe, storage)
    earlier_date = workspace.previous.manifest.recipe.get("date") if workspace.previous else None
    rules = resolve_rules(recipe, sample.task, staged, earlier_date)
    rules = with_prompt_column(rules, sample.records)
    if rules.task is Task.CLASSIFY and not rules.labels:
        rules = replace(rules, labels=class_names(inputs.files, storage, limits_of(recipe)))
    check_postprocess(recipe, rules, staged, inputs.files)
    return Plan(
        recipe=recipe,
        inputs=inputs,
        sample=sample,
        staged=staged,
        rules=rules,
        evaluation=EvaluationSet.of(recipe, storage),
        store=workspace.store,
        results=JobResults(workspace.scratch, storage),
        surveys={},
        notices=staged.notices,
    )


def plan_for_workers(plan: Plan, runner: Runner) -> WorkerPlan:
    """With the encoder that qualified, and the tokenizer where the workers can read it.

    Both take time, so call it only where a job has to run.
    """
    runner.warm_up()
    staged, storage = plan.staged, plan.storage
    refuse_faulty_input(
        plan.sample.heads, plan.recipe, plan.inputs.files, staged, plan.rules, storage
    )
    qualification = qualify(staged, plan.rules, storage, plan.sample.records)
    if not runner.is_local:
        folder = plan.results.url("tokenizer")
        for name in staged.files:
            storage.write(join(folder, name), storage.read(join(staged.folder, name)))
        staged = msgspec.structs.replace(staged, folder=folder)
    return WorkerPlan(
        inputs=plan.inputs.grouped,
        reading=plan.reading,
        staged=staged,
        rules=replace(plan.rules, encoder=qualification.encoder),
        format=plan.recipe.format,
        store=plan.store,
        results=plan.results,
    )
