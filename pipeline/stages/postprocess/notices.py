"""The notes and warnings of the postprocess stage."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.stages.postprocess.results import SelectedUnits
from tokenloom.pipeline.terminal import counted, listed
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.postprocess.settings import StoredUnit
from tokenloom.transforms.postprocess.sidecars.carry import Carried
from tokenloom.transforms.postprocess.split import VALIDATION, SharedPrompts
from tokenloom.transforms.storage.store import shown
from tokenloom.transforms.units import TRAIN, locate

_FEW_ITEMS, _MANY_FOR_ONE_ITEM = 5, 5
_SHARE_TOLERANCE = 0.01
# Beyond about four epochs, repeated data teaches little and is learned by heart.
_MOST_QUIET_REPEATS = 4


def notices_of_selection(selected: SelectedUnits, carried: Sequence[Carried]) -> Iterator[Notice]:
    if selected.settings.pack_to:
        yield note(
            "packed_attention",
            "Some models, such as BLOOM, MPT and Mamba, let packed examples see each other. "
            "Test yours with tokenloom.torch.Collator.check_packing.",
        )
    yield from _missed_shares(selected)
    yield from _repeats(selected)
    if selected.plan.evaluation.files:
        yield from _decontamination(selected)
    for each in carried:
        if each.column != each.field:
            yield note(
                "carried_renamed",
                f'The field "{each.field}" is carried as "{each.column}", since its name is taken.',
            )


def notices_of_splits(plan: Plan, written: Collection[str]) -> Iterator[Notice]:
    """Notices about splits that got no rows. `written` are the splits that have rows."""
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


def _decontamination(selected: SelectedUnits) -> Iterator[Notice]:
    """A note with the count for each evaluation file, and a warning if a few items make most."""
    names = [shown(file.url) for file in selected.plan.evaluation.files]
    counts = selected.contaminated()
    by_file = Counter(dict.fromkeys(range(len(names)), 0))
    by_item: Counter[tuple[int, int]] = Counter()
    for (file, line, _), count in counts.items():
        by_file[file] += count
        by_item[file, line] += count
    total = counts.total()
    each = listed((f"{count:,} for {names[file]}" for file, count in by_file.most_common()), 12)
    yield note("decontaminated", f"--decontaminate left out {counted(total, 'record')}: {each}.")
    few = {item: n for item, n in by_item.most_common(_FEW_ITEMS) if n >= _MANY_FOR_ONE_ITEM}
    if 2 * sum(few.values()) > total:
        places = "; ".join(f"{names[file]}, line {line} ({n:,})" for (file, line), n in few.items())
        sources = sorted({name for file, line, name in counts if name and (file, line) in few})
        whose = f" They are in the source{'s' * (len(sources) > 1)} {listed(sources)}."
        yield warning(
            "few_items_remove_most",
            f"{sum(few.values()):,} of the {total:,} contaminated records match just "
            f"{counted(len(few), 'evaluation item')}: {places}.{whose if sources else ''} If that "
            "is a common phrase and no leak, remove those items or raise decontaminate_ngram.",
        )


def _missed_shares(selected: SelectedUnits) -> Iterator[Notice]:
    for name, (asked, achieved) in selected.shares().items():
        source = selected.plan.recipe.sources[name]
        if selected.settings.limit:
            cause = "--limit samples the mix and repeats no record."
        elif source.repeat:
            # It gave all that was asked of it, whatever the others did.
            continue
        elif source.budget is not None:
            cause = "records are taken whole, and never beyond a budget."
        else:
            cause = "records are taken whole. A larger mix_total comes closer."
        if abs(asked - achieved) > _SHARE_TOLERANCE:
            yield note(
                "mix_share_missed",
                f"The source {name} is {achieved:.1%} of the mix and not {asked:.1%}, "
                f"since {cause}",
            )


def _repeats(selected: SelectedUnits) -> Iterator[Notice]:
    """A note for a few repeats by weight, and a warning for more.

    A budget or a total is easily taken for a cap, so there any repeat is a warning. A user who
    gives `repeat` or the gate `max_repeats` has said what is fine.
    """
    if not (mix := selected.settings.mix):
        return
    recipe = selected.plan.recipe
    for name, times in selected.repeats.items():
        if times < 2 or (source := mix.sources[name]).repeat:
            continue
        subject = "The input" if name is None else f"The source {name}"
        fact = (
            f"{subject} is too small for {selected.quotas[name].target:,} "
            f"{mix.by.replace('_', ' ')}, so its records are used up to {times:,} times each."
        )
        is_allowed = recipe.max_repeats_of(name) is not None
        is_allowed |= "records_repeated" in recipe.of_source(name).allow_warning
        if is_allowed or (source.weight is not None and times <= _MOST_QUIET_REPEATS):
            yield note("records_repeated", fact)
            continue
        if source.weight is not None:
            remedy = "The model may learn them by heart. Lower its weight or mix_total"
        else:
            option = "mix_total" if source.budget is None else "its budget"
            remedy = f"Lower {option}, or use --limit, which never repeats a record"
        yield warning(
            "records_repeated", f"{fact} {remedy}. To allow it, set the gate max_repeats."
        )
