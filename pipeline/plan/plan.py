"""The plan of a run: what it reads, with which tokenizer and by which rules."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property, partial

import msgspec

from tokenloom.pipeline.graph import WorkerPlan
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.evaluation import EvaluationSet
from tokenloom.pipeline.plan.images import check_images, has_images, with_named_images
from tokenloom.pipeline.plan.inputs import Inputs, class_names
from tokenloom.pipeline.plan.postprocess_checks import check_postprocess
from tokenloom.pipeline.plan.rules import resolve_rules, resolve_tokenizer, rules_by_source
from tokenloom.pipeline.plan.sample import Sample, limits_of, refuse_faulty_input, take_sample
from tokenloom.pipeline.plan.template import with_template
from tokenloom.pipeline.runners import largest_size
from tokenloom.pipeline.runners.job import JobResults, Runner
from tokenloom.pipeline.runners.local.runner import LocalRunner
from tokenloom.transforms.core.choices import EncoderChoice, Task
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.notices import Notice
from tokenloom.transforms.core.records import Records
from tokenloom.transforms.core.rules import LOGIC_VERSION, Rules
from tokenloom.transforms.encoders.fast.byte_level import LARGE_VOCABULARY
from tokenloom.transforms.encoders.loading import preload_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.readers import keys
from tokenloom.transforms.readers.settings import Readings, ReadSettings
from tokenloom.transforms.storage import Storage, join
from tokenloom.transforms.tokenize.qualification import Qualification, qualify, repays_loading
from tokenloom.transforms.tokenize.tasks.prompt import with_prompt_column
from tokenloom.transforms.units import Input, UnitStore


@dataclass(frozen=True, kw_only=True)
class RecordPlan:
    """All that decides the rows of a record. A run, a preview and `Tokenize` share it."""

    recipe: Recipe
    inputs: Inputs
    # Records from the start of some inputs.
    sample: Sample
    staged: StagedTokenizer
    # By source. Under None are the recipe's own, which plain inputs and `splits` get.
    source_rules: dict[str | None, Rules]


@dataclass(frozen=True, kw_only=True)
class Plan(RecordPlan):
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
    def rules(self) -> Rules:
        return self.source_rules[None]

    @property
    def reading(self) -> ReadSettings:
        return self._readings[None]

    def of_source(self, name: str | None) -> "Plan":
        """The plan as one source sees it: its `recipe`, `rules` and `sample` are its own."""
        return replace(
            self,
            recipe=self.recipe.of_source(name),
            source_rules={None: self.source_rules[name]},
            sample=self.sample.of_source(name),
        )

    def readings(self, reusable: Container[str] = frozenset()) -> Readings:
        """How to read each source. Workers do not parse the units whose keys are `reusable`."""
        return {name: replace(it, reusable=reusable) for name, it in self._readings.items()}

    def signature(self, input: Input) -> str | None:
        return keys.signature(input, self._readings[input.source])

    @property
    def tries_fast_encoder(self) -> bool:
        size = sum(map(largest_size, self.inputs.grouped))
        return self.rules.encoder is EncoderChoice.AUTO and repays_loading(self.staged, size)

    def qualification(self) -> Qualification:
        """Which encoder the workers use. The first call for an input loads and tests it."""
        if not self.tries_fast_encoder:
            return Qualification(EncoderChoice.REFERENCE)
        return qualify(self.staged, self.rules, self.storage, self.sample.records)

    @cached_property
    def _readings(self) -> Readings:
        def reading(plan: Plan) -> ReadSettings:
            recipe, limits = plan.recipe, limits_of(plan.recipe)
            # A fingerprint sorts keys, but a template prints an argument's own in their order.
            arguments = repr(sorted(plan.rules.template_arguments.items()))
            settings = (plan.staged.fingerprint, plan.rules, arguments, recipe.format, limits)
            return ReadSettings(
                plan.storage,
                limits,
                plan.results.url("spill"),
                plan.rules.task,
                fingerprint(LOGIC_VERSION, *settings),
                also_read=recipe.carry,
            )

        return {name: reading(self.of_source(name)) for name in self.source_rules}


def plan_records(
    recipe: Recipe, inputs: Inputs, storage: Storage, earlier_date: str | None = None
) -> RecordPlan:
    """All that a sample can settle. String labels and a percentile are left to `survey`.

    Without input files, as under `Tokenize`, the task stays the recipe's.
    """
    sample = Sample(recipe.task, Records([], []), [])
    sample = take_sample(recipe, inputs.files, storage) if inputs.files else sample
    staged = resolve_tokenizer(recipe, storage)
    inputs, sample = with_template(inputs, sample, recipe, staged)
    if staged.processor and has_images(sample):
        check_images(recipe, staged)
        inputs = with_named_images(inputs, sample)
    rules = resolve_rules(recipe, sample.task, staged, earlier_date)
    rules = with_prompt_column(rules, sample.records)
    if rules.task is Task.CLASSIFY and not rules.labels:
        rules = replace(rules, labels=class_names(inputs.files, storage, limits_of(recipe)))
    source_rules = rules_by_source(recipe, rules, staged)
    return RecordPlan(
        recipe=recipe, inputs=inputs, sample=sample, staged=staged, source_rules=source_rules
    )


def make_plan(recipe: Recipe, inputs: Inputs, workspace: Workspace) -> Plan:
    storage = workspace.storage
    earlier_date = workspace.previous.manifest.recipe.get("date") if workspace.previous else None
    records = plan_records(recipe, inputs, storage, earlier_date)
    staged = records.staged
    check_postprocess(recipe, records.source_rules[None], staged, records.inputs.files)
    return Plan(
        **vars(records),
        evaluation=EvaluationSet.of(recipe, storage),
        store=workspace.store,
        results=JobResults(workspace.scratch, storage),
        surveys={},
        notices=staged.notices,
    )


def plan_for_workers(plan: Plan, runner: Runner) -> WorkerPlan:
    """The plan as workers get it: with the encoder that passed its checks, and the tokenizer where
    they can read it.

    Both take time, so call it only where a job has to run.
    """
    staged, storage = plan.staged, plan.storage
    # A small vocabulary is ready sooner if each worker loads it while Beam builds the job.
    if isinstance(runner, LocalRunner) and staged.vocab_size >= LARGE_VOCABULARY:
        tokenizer = staged.folder, staged.vocabulary_fingerprint
        runner.load_once(partial(preload_encoders, *tokenizer, plan.tries_fast_encoder))
    else:
        runner.warm_up()
    refuse_faulty_input(
        plan.sample.heads, plan.recipe, plan.inputs.files, staged, plan.source_rules, storage
    )
    encoder = plan.qualification().encoder
    if not runner.is_local:
        folder = plan.results.url("tokenizer")
        for name in staged.files:
            storage.write(join(folder, name), storage.read(join(staged.folder, name)))
        staged = msgspec.structs.replace(staged, folder=folder)
    return WorkerPlan(
        inputs=plan.inputs.grouped,
        readings=plan.readings(),
        staged=staged,
        rules={name: replace(it, encoder=encoder) for name, it in plan.source_rules.items()},
        format=plan.recipe.format,
        store=plan.store,
        results=plan.results,
    )
