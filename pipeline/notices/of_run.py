"""The notices whose cause only the run can see: its inputs, its tokenizer, the earlier output."""

import os
import re
from collections.abc import Iterator

from tokenloom.pipeline.output.manifest import Manifest, OutputStats
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.plan.split_names import is_held_out, plain_purpose_of, purpose_of
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.pipeline.terminal import listed
from tokenloom.transforms.chat import renderer_for
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.encoders.loading import load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import redact
from tokenloom.transforms.units import TRAIN

_CONTROL_TAG = re.compile(r"<[|｜][^\s<>{}'\"]+[|｜]>|<\w+_of_turn>")


def notices_of_run(
    manifest: Manifest,
    stats: OutputStats,
    tokenized: TokenizedUnits,
    plan: Plan,
    workspace: Workspace,
) -> Iterator[Notice]:
    staged, earlier = plan.staged, workspace.previous
    if skipped := plan.inputs.skipped:
        yield note("skipped_files", f"Skipped, as not data: {listed(skipped, 10)}.")
    if cause := plan.qualification().note:
        yield note("reference_encoder", cause)
    for path in workspace.edited_files():
        message = f"{path} had been changed since the last run, and was written again."
        yield note("edit_overwritten", message)
    if redone := sum(unit.result.redone for unit in tokenized.units):
        yield warning(
            "audit_failed",
            f"The fast encoder failed its audit in {redone:,} of {len(tokenized.units):,} units, "
            "which the reference redid. Use --encoder reference to be sure of the others.",
        )
    before = earlier.manifest.labels if earlier else {}
    if moved := [name for name, id in before.items() if manifest.labels.get(name, id) != id]:
        yield warning(
            "label_ids_moved",
            f'The label "{moved[0]}" has another id than in the earlier output. '
            "List label_names in the recipe to pin the ids.",
        )
    yield from _evaluation_files_trained(plan)
    if stats.templated and staged.template_spells_eos:
        yield warning(
            "eos_split",
            "This tokenizer splits the template's EOS into ordinary text, so the model will not "
            'learn to stop. Set "normalized": false for it in tokenizer.json and '
            "tokenizer_config.json.",
        )
    if stats.templated and not staged.template_spells_eos:
        yield from _never_stops(plan)
    if manifest.recipe["chat_template"]:
        yield from _unfit_template(stats, staged)


def _evaluation_files_trained(plan: Plan) -> Iterator[Notice]:
    """By the names of the files, and of the folders that they do not all share."""
    asked = {name for name, source in plan.recipe.sources.items() if source.split}
    inputs = [it for it in plan.inputs.files if it.split == TRAIN and it.source not in asked]
    urls = [redact(it.file.url) for it in inputs]
    shared = len(os.path.commonprefix(urls).rpartition("/")[0])  # noqa: RUF071
    paths = [url[shared:].lstrip("/") for url in urls]
    held_out, has_train = sorted(filter(is_held_out, paths)), TRAIN in map(purpose_of, paths)
    if not has_train:
        held_out = [it for it in held_out if plain_purpose_of(it)]
    if 0 < len(held_out) < len(paths):
        remedy = (
            "take only a folder's training files with --from-split train (in a source, split: "
            "train), or narrow the input with a glob such as 'train*'"
            if has_train and not plan.recipe.from_split
            else "name only the other files as the input"
        )
        yield warning(
            "evaluation_file_trained",
            f"{listed(held_out, 3)} went into the same rows as the training files. If that is an "
            f"evaluation set, {remedy}.",
        )


def _unfit_template(stats: OutputStats, staged: StagedTokenizer) -> Iterator[Notice]:
    tags = _CONTROL_TAG.findall(staged.chat_templates["default"])
    if not stats.templated:
        yield warning(
            "template_unused",
            "--chat-template was not used, because no record is a chat or an instruction. To put a "
            "prompt into it, use --column instruction=prompt --column output=completion.",
        )
    elif foreign := sorted(set(tags) - {*staged.control_strings, *staged.added_strings}):
        yield warning(
            "template_tokens_split",
            f"The template has {listed(foreign, 3)}, which this vocabulary splits into ordinary "
            "text. Use the tokenizer that the template was made for, or add them as tokens.",
        )


def _never_stops(plan: Plan) -> Iterator[Notice]:
    """Warns if answers end with a token at which generation does not stop.

    Without a config that says otherwise, generation is taken to stop at the tokenizer's EOS.
    """
    staged = plan.staged
    if not (ending := renderer_for(staged, plan.rules).end_of_turn()):
        return
    backend = load_encoders(staged, plan.storage).reference.backend
    ids = backend.encode(ending, add_special_tokens=False).ids
    if set(ids).isdisjoint(staged.generation_stop_ids or [staged.eos_id]):
        remedy = f"Add {ids[-1]} to eos_token_id in the model's generation_config.json"
        yield warning(
            "generation_does_not_stop",
            f"Answers are trained to end with {ending}, at which generation will not stop. "
            f"{remedy if len(ids) == 1 else 'Give it as a stop string when you serve the model'}.",
        )
