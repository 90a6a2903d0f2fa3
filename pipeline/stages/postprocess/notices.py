"""The notes and warnings of the postprocess stage."""

from collections.abc import Collection, Iterator, Sequence

from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.report.terminal import counted
from tokenloom.pipeline.stages.postprocess.results import SelectedUnits
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.core.units import TRAIN, locate
from tokenloom.transforms.postprocess.selection import Portion
from tokenloom.transforms.postprocess.settings import StoredUnit
from tokenloom.transforms.postprocess.sidecars.carry import Carried
from tokenloom.transforms.postprocess.split import VALIDATION, SharedPrompts

_SHARE_TOLERANCE = 0.01


def notices_of_rows(selected: SelectedUnits, carried: Sequence[Carried]) -> Iterator[Notice]:
    if selected.settings.pack_to:
        yield note(
            "packed_attention",
            "Some models, such as BLOOM, MPT and Mamba, let packed examples see each other. "
            "Test yours with tokenloom.torch.Collator.check_packing.",
        )
    yield from _missed_shares(selected)
    yield from _repeats(selected)
    for each in carried:
        if each.column != each.field:
            yield note(
                "carried_renamed",
                f'The field "{each.field}" is carried as "{each.column}", since its name is taken.',
            )


def notices_of_splits(plan: Plan, written: Collection[str]) -> Iterator[Notice]:
    """`written` are the splits that have rows."""
    if not written:
        return
    fraction = plan.recipe.validation_fraction
    if fraction and VALIDATION not in written:
        yield note("no_validation_rows", "No prompt fell to validation, so there is no such split.")
    for split in dict.fromkeys(input.split for input in plan.inputs.files):
        if split in written:
            continue
        if split == TRAIN and fraction and list(written) == [VALIDATION]:
            yield note(
                "no_training_rows",
                "No row is left for training, so there is only a validation split.",
            )
        else:
            yield warning(
                "empty_split",
                f"No row is left for the split {split}, so the output has no such split. Check "
                "its input, and the rejects.",
            )


def shared_prompts_warning(shared: SharedPrompts, units: Sequence[StoredUnit]) -> Notice:
    here, there = (
        "{}, line {}".format(*locate(units[unit].files, line))
        for unit, line in (shared.first, shared.first_in_earlier)
    )
    remedy = (
        f"Scores on {shared.split} will be too good. Give its files to --decontaminate as well, "
        "which leaves their copies out of train."
        if shared.earlier == TRAIN
        else "Their scores are not independent."
    )
    return warning(
        "shared_prompts",
        f"The splits {shared.earlier} and {shared.split} share {counted(shared.count, 'prompt')}, "
        f"as in {there} and {here}. {remedy}",
    )


def _missed_shares(selected: SelectedUnits) -> Iterator[Notice]:
    cause = (
        "--limit samples the mix and repeats no record."
        if selected.settings.limit
        else "records are taken whole. A larger mix_total comes closer."
    )
    for name, (asked, achieved) in selected.shares().items():
        if abs(asked - achieved) > _SHARE_TOLERANCE:
            yield note(
                "mix_share_missed",
                f"The source {name} is {achieved:.1%} of the mix and not {asked:.1%}, "
                f"since {cause}",
            )


def _repeats(selected: SelectedUnits) -> Iterator[Notice]:
    """A weight asks for repeats. A budget or a total is easily taken for a cap, so it warns."""
    if not (mix := selected.settings.mix):
        return
    most: dict[str | None, int] = {}
    for unit, selection in selected.units:
        if unit.split == TRAIN and selection.extents[Portion.EVERY_PASS].rows:
            times = selection.passes + bool(selection.extents[Portion.REMAINDER].rows)
            most[unit.source] = max(most.get(unit.source, 0), times)
    for name, times in most.items():
        if times < 2:
            continue
        source, target = mix.sources[name], selected.quotas[name].target
        subject = "The input" if name is None else f"The source {name}"
        fact = (
            f"{subject} is too small for {target:,} {mix.by.replace('_', ' ')}, so its records "
            f"are used up to {times:,} times each."
        )
        if source.weight is not None:
            yield note("records_repeated", f"{fact} A lower weight or mix_total repeats less.")
        else:
            option = "mix_total" if source.budget is None else "its budget"
            remedy = f"Lower {option}, or use --limit, which never repeats a record."
            yield warning("records_repeated", f"{fact} {remedy}")
