"""Runs the jobs of the postprocess stage. The driver holds a few numbers for each unit, no row."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from tokenloom.pipeline import graph
from tokenloom.pipeline.options.loading import suggestion
from tokenloom.pipeline.options.recipe import Recipe, Source
from tokenloom.pipeline.output.draft import Draft, DraftOrigins, DraftShard
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.plan.postprocess_checks import is_mixed, wants_postprocess
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.stages.postprocess import notices
from tokenloom.pipeline.stages.postprocess.results import SelectedUnits
from tokenloom.pipeline.stages.postprocess.sidecars import needed_sidecars, provide_sidecars
from tokenloom.pipeline.stages.tokenize import TokenizedUnits, draft_of_units
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.units import TRAIN
from tokenloom.transforms.postprocess.exchange.shard_assignment import plan_shards
from tokenloom.transforms.postprocess.exchange.shard_builder import (
    ORIGINS,
    PROVENANCE,
    SHARDS,
    BuiltShard,
    ShardBuilder,
)
from tokenloom.transforms.postprocess.mix import Mix, MixSource, Quota
from tokenloom.transforms.postprocess.selection import Selection
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.postprocess.sidecars.carry import Carried, type_holding
from tokenloom.transforms.postprocess.split import VALIDATION, SharedPrompts
from tokenloom.transforms.profiles import to_profile
from tokenloom.transforms.profiles.profile import Padding
from tokenloom.transforms.tokenize.tasks.schema import row_schema

_BYTES_OF_A_TOKEN = 4
# A shard is packed as a whole. Its last row is seldom full, so it should have many.
_FEWEST_PACKED_ROWS = 128
_PACKED_SHARD_TOKENS = (2**22, 2**25)


def postprocess(tokenized: TokenizedUnits, plan: Plan, runner: Runner) -> Draft:
    """Where no step is asked for, the units' own shards are the output."""
    units = list(_stored_units(tokenized))
    settings = _settings(plan, units)
    if units and wants_postprocess(plan.recipe):
        redone = provide_sidecars(settings.sidecars, tokenized, plan, runner)
        draft = _reshard(_select_rows(tokenized, units, settings, plan, runner), runner)
        draft.stats.notices += redone
    else:
        draft = draft_of_units(tokenized, plan.rules)
    draft.stats.notices += notices.notices_of_splits(plan, draft.stats.splits)
    for shared in _shared_prompts(units, settings, plan, runner):
        draft.stats.shared_prompts.setdefault(shared.split, {})[shared.earlier] = shared.count
        draft.stats.notices.append(notices.shared_prompts_warning(shared, units))
    return draft


def _select_rows(
    tokenized: TokenizedUnits,
    units: list[StoredUnit],
    settings: PostprocessSettings,
    plan: Plan,
    runner: Runner,
) -> SelectedUnits:
    results = plan.results
    job = partial(graph.select_rows, units=units, settings=settings, results=results)
    runner.run(Job("Selecting rows", job))
    selections = sorted(results.read("selections", list[Selection]), key=lambda it: it.unit)
    quotas = results.read("quotas", list[tuple[str | None, Quota]]) if settings.mix else []
    selected = list(zip(units, selections, strict=True))
    statistics = results.statistics("selected")
    return SelectedUnits(tokenized, plan, settings, selected, dict(quotas), statistics)


def _reshard(selected: SelectedUnits, runner: Runner) -> Draft:
    plan, settings = selected.plan, selected.settings
    splits, assignments = plan_shards(selected.units, settings, _shard_size(plan.recipe, settings))
    builder = ShardBuilder(settings, splits, tuple(_carried(selected)))
    shards = []
    if assignments:
        job = partial(graph.reshard, assignments=assignments, builder=builder, results=plan.results)
        runner.run(Job("Writing shards", job))
        for number, written, origins in sorted(plan.results.read("shards", list[BuiltShard])):
            url, split = settings.url(SHARDS, number), builder.split_of(number)
            shards.append(
                DraftShard(
                    url, split, written, DraftOrigins(settings.url(ORIGINS, number), origins)
                )
            )
    stats = selected.stats(shards)
    stats.notices = list(notices.notices_of_rows(selected, builder.carried))
    return Draft(shards, stats, selected.rejects)


def _shared_prompts(
    units: list[StoredUnit], settings: PostprocessSettings, plan: Plan, runner: Runner
) -> list[SharedPrompts]:
    """--validation-fraction splits by prompt, so only splits that were given can share any."""
    if len({unit.split for unit in units}) < 2:
        return []
    job = partial(
        graph.find_shared_prompts,
        units=units,
        settings=settings,
        selected=wants_postprocess(plan.recipe),
        results=plan.results,
    )
    runner.run(Job("Comparing splits", job))
    order = settings.splits.index
    found = plan.results.read("shared", list[SharedPrompts])
    return sorted(found, key=lambda it: (order(it.split), order(it.earlier)))


def _stored_units(tokenized: TokenizedUnits) -> Iterator[StoredUnit]:
    records: Counter[tuple[str, str | None]] = Counter()
    with_rows = [(unit, unit.shard_url) for unit in tokenized.units if unit.shard_url]
    for number, (unit, shard_url) in enumerate(with_rows):
        input, kept = unit.input, unit.result.counts.records_kept
        yield StoredUnit(
            number=number,
            key=unit.id.key,
            shard_url=shard_url,
            input=input.position,
            source=input.source,
            split=input.split,
            files=input.names,
            line_offset=unit.line_offset,
            records=kept,
            records_before=records[input.split, input.source],
        )
        records[input.split, input.source] += kept


def _settings(plan: Plan, units: list[StoredUnit]) -> PostprocessSettings:
    recipe, max_length = plan.recipe, plan.rules.max_length
    held_out = [VALIDATION] if recipe.validation_fraction else []
    # Megatron-Bridge finds the end of a sequence as its last token that is not EOS.
    pad_id = plan.staged.eos_id if recipe.pad_to_multiple else plan.staged.pad_id
    return PostprocessSettings(
        store=plan.store,
        folder=plan.results.url("postprocess"),
        sidecars=needed_sidecars(plan),
        task=plan.rules.task,
        format=recipe.format,
        profile=recipe.profile,
        seed=recipe.seed,
        dedup=recipe.dedup,
        near_dedup=recipe.near_dedup,
        splits=tuple(dict.fromkeys([TRAIN, *held_out, *(unit.split for unit in units)])),
        validation_fraction=recipe.validation_fraction,
        mix_by=recipe.mix_by,
        mix=_mix(recipe, units) if is_mixed(recipe) else None,
        limit=recipe.limit,
        shuffle=recipe.shuffle,
        provenance=recipe.provenance,
        pack_to=max_length if recipe.pack else None,
        padding=Padding(
            id=pad_id or 0,
            length=max_length if recipe.pad_to_max_length else None,
            multiple=recipe.pad_to_multiple or 1,
        ),
    )


def _mix(recipe: Recipe, units: list[StoredUnit]) -> Mix:
    records = {it.source: it.records_before + it.records for it in units if it.split == TRAIN}
    named: list[tuple[str | None, Source]] = [*recipe.sources.items()] or [(None, Source())]
    sources = {name: MixSource(it.weight, it.budget, records.get(name, 0)) for name, it in named}
    return Mix(recipe.mix_by, recipe.mix_total, sources)


def _shard_size(recipe: Recipe, settings: PostprocessSettings) -> int:
    """In tokens. With packing it decides the rows, so there it does not follow the unit size."""
    if not settings.pack_to:
        return max(1, recipe.unit_size // _BYTES_OF_A_TOKEN)
    fewest, most = _PACKED_SHARD_TOKENS
    return min(max(_FEWEST_PACKED_ROWS * settings.pack_to, fewest), most)


def _carried(selected: SelectedUnits) -> Iterator[Carried]:
    """Gives each carried field a type, and a name that no other column has."""
    plan, recipe = selected.plan, selected.plan.recipe
    if not recipe.carry:
        return
    types = plan.results.read("value_types", list[tuple[str, str]])
    schema = row_schema(plan.staged, plan.rules)
    if recipe.pack:
        schema = schema.append(pa.field("seq_lengths", pa.list_(pa.int32())))
    in_profile = to_profile(
        schema.empty_table(), recipe.profile, plan.rules.task, selected.settings.padding
    )
    taken = {
        *schema.names,
        *in_profile.column_names,
        *("seq_lengths", "seq_start_id"),
        *(PROVENANCE if recipe.provenance else ()),
    }
    for field in dict.fromkeys(recipe.carry):
        if not (seen := [kind for name, kind in types if name == field]):
            unused = selected.tokenized.statistics.unused_fields
            nearest = suggestion(field, unused) or " Leave it out of --carry."
            raise TokenloomError(f'No record has a value in "{field}" to carry.{nearest}')
        yield Carried(field, f"carried_{field}" if field in taken else field, type_holding(seen))
