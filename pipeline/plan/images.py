"""What the sample tells about a run's images."""

from dataclasses import replace

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.plan.inputs import Inputs
from tokenloom.pipeline.plan.sample import Sample
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.core.libraries import require_transformers
from tokenloom.transforms.core.media import NAMED_IMAGES
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.images.messages import images_of
from tokenloom.transforms.units import Input


def with_named_images(inputs: Inputs, sample: Sample) -> Inputs:
    """Notes which files name images. One not sampled does if all others of its source do."""
    sampled: dict[str | None, dict[str, bool]] = {}
    for head in sample.heads:
        names_images = NAMED_IMAGES in head.records(sample.task).counters
        sampled.setdefault(head.input.source, {})[head.input.file.url] = names_images

    def noted(input: Input) -> Input:
        of_source = sampled.get(input.source, {"": False})
        return replace(input, names_images=of_source.get(input.file.url, all(of_source.values())))

    return replace(inputs, grouped=list(map(noted, inputs.grouped)))


def has_images(sample: Sample) -> bool:
    return any(map(images_of, sample.records.values))


def check_images(recipe: Recipe, staged: StagedTokenizer) -> None:
    """Refuses a run whose images could not be used."""
    require_transformers("5.20", "A run with images")
    if recipe.pack:
        require_transformers("5.27", "Packing images")
    processor = staged.processor
    assert processor
    if processor.fault:
        raise TokenloomError(processor.fault)
    if recipe.pack and not processor.packs:
        raise UsageError(processor.packing_refusal)
