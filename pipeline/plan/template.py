"""Tells the reading of records what the chat template needs, once the tokenizer is staged."""

import os
from dataclasses import replace

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.plan.inputs import Inputs
from tokenloom.pipeline.plan.sample import Sample
from tokenloom.transforms.chat import renderer_for
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.records import Records
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.template_traits import TemplateTraits
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.units import Input


def traits_of(recipe: Recipe, task: Task, staged: StagedTokenizer) -> TemplateTraits:
    if task in (Task.CLASSIFY, Task.SEQ2SEQ, Task.TEXT):
        return TemplateTraits()
    traits = renderer_for(
        staged, Rules(task, template_arguments=recipe.template_arguments)
    ).traits()
    is_templated = not (recipe.prompt_format or recipe.compat)
    return replace(traits, shows_images=staged.processor is not None and is_templated)


def with_template(
    inputs: Inputs, sample: Sample, recipe: Recipe, staged: StagedTokenizer
) -> tuple[Inputs, Sample]:
    """The same, with the template's traits in the `Shaping` of each input."""
    shapings = {}
    for source, shaping in {it.source: it.shaping for it in inputs.files}.items():
        traits = traits_of(recipe.of_source(source), sample.task, staged)
        shapings[source] = replace(shaping, template=traits)

    def fitted(input: Input) -> Input:
        shaping = shapings[input.source]
        if input.name and shaping.template.shows_images and not shaping.image_root:
            # Data from memory has no folder of its own.
            shaping = replace(shaping, image_root=os.getcwd())
        return replace(input, shaping=shaping)

    files = list(map(fitted, inputs.files))
    heads = [replace(head, input=files[head.input.position]) for head in sample.heads]
    sample = replace(sample, heads=heads)
    if sample.task is Task.PROMPT or staged.processor:
        # Only now are images read, and the keys of messages that decide the column `prompt`.
        records = [it for head in heads for it in head.records(sample.task).values]
        lines = list(range(1, len(records) + 1))
        sample = replace(sample, records=Records(records, lines)) if records else sample
    return replace(inputs, files=files, grouped=list(map(fitted, inputs.grouped))), sample
