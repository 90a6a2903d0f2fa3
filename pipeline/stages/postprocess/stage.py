"""Runs the jobs of the postprocess stage. The driver holds a few numbers for each unit, no row."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from tokenloom.pipeline import graph
from tokenloom.pipeline.options.loading import suggestion
from tokenloom.pipeline.options.recipe import Recipe, Source, is_mixed, wants_postprocess
from tokenloom.pipeline.output.draft import Draft, DraftOrigins, DraftShard
from tokenloom.pipeline.output.manifest import SourceStats
from tokenloom.pipeline.plan.images import check_images
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.spilled import SpilledDict, SpilledList
from tokenloom.pipeline.stages.postprocess import notices
from tokenloom.pipeline.stages.postprocess.results import SelectedUnits
from tokenloom.pipeline.stages.postprocess.sidecars import needed_sidecars, provide_sidecars
from tokenloom.pipeline.stages.tokenize import TokenizedUnits, draft_of_units, own_shards
from tokenloom.transforms.core.choices import MixBy, unit_of_mix
from tokenloom.transforms.core.columns import IMAGES, LOSS_WEIGHTS, SEQ_LENGTHS, needed_columns
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.statistics import percentile
from tokenloom.transforms.postprocess.exchange.shard_assignment import (
    Assignment,
    ShardPlan,
    plan_shards,
)
from tokenloom.transforms.postprocess.exchange.shard_builder import (
    ORIGINS,
    PROVENANCE,
    SHARDS,
    BuiltShard,
    ShardBuilder,
)
from tokenloom.transforms.postprocess.mix import Mix, MixSource, Quota
from tokenloom.transforms.postprocess.selection import Portion, Selection
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit
from tokenloom.transforms.postprocess.sidecars.carry import Carried, type_holding
from tokenloom.transforms.postprocess.split import VALIDATION, SharedPrompts
from tokenloom.transforms.profiles import check_columns, messages, to_profile
from tokenloom.transforms.profiles.profile import Padding
from tokenloom.transforms.tokenize.tasks.schema import empty_table, row_schema
from tokenloom.transforms.units import TRAIN
from tokenloom.transforms.writers import Format
from tokenloom.transforms.writers.jsonl import features_of
from tokenloom.transforms.writers.shards import WrittenShard

_BYTES_OF_A_TOKEN = 4
# A shard is packed as a whole. Its last row is seldom full, so it should have many.
_FEWEST_PACKED_ROWS = 128
_PACKED_SHARD_TOKENS = (2**22, 2**25)


def postprocess(tokenized: TokenizedUnits, plan: Plan, runner: Runner) -> Draft:
    """The draft of the output. Where no step is asked for, it is the units' own shards."""
    units: Sequence[StoredUnit] = SpilledList(_stored_units(tokenized))
    settings = _settings(plan, units)
    if units and tokenized.needs_postprocess:
        redone = provide_sidecars(settings.sidecars, tokenized, plan, runner)
        draft = _reshard(_select_rows(tokenized, units, settings, plan, runner), runner)
        draft.stats.notices += redone
    else:
        draft = draft_of_units(tokenized, plan.rules)
    _describe_sources(draft, plan.recipe)
    draft.stats.notices += notices.notices_of_splits(plan, draft.stats.splits)
    for shared in _shared_prompts(units, settings, plan, runner):
        draft.stats.shared_prompts.setdefault(shared.split, {})[shared.earlier] = shared.count
        draft.stats.notices.append(notices.shared_prompts_warning(shared, units))
    return draft


def _describe_sources(draft: Draft, recipe: Recipe) -> None:
    """Gives every named source its entry in the statistics, also one without a record."""
    draft.stats.sources = {name: SourceStats() for name in recipe.sources} | draft.stats.sources
    for name, statistics in draft.by_source.items():
        if name is not None:
            source = draft.stats.sources[name]
            source.p95_length = percentile(statistics.lengths.get("before", {}), 95)
            source.unused_fields = sorted(statistics.unused_fields)


def _select_rows(
    tokenized: TokenizedUnits,
    units: Sequence[StoredUnit],
    settings: PostprocessSettings,
    plan: Plan,
    runner: Runner,
) -> SelectedUnits:
    results = plan.results
    job = partial(graph.select_rows, units=units, settings=settings, results=results)
    runner.run(Job("Selecting rows", job))
    selections = SpilledDict((str(it.unit), it) for it in results.stream("selections", Selection))
    quotas = results.read("quotas", list[tuple[str | None, Quota]]) if settings.mix else []
    selected: Sequence[tuple[StoredUnit, Selection]] = SpilledList(
        (unit, selections[str(unit.number)]) for unit in units
    )
    statistics = results.statistics("selected")
    return SelectedUnits(tokenized, plan, settings, selected, dict(quotas), statistics)


def _reshard(selected: SelectedUnits, runner: Runner) -> Draft:
    plan, settings = selected.plan, selected.settings
    size = _shard_size(plan.recipe, settings)
    planned = plan_shards(selected.units, set(_unchanged(selected)), settings, size)
    optional = needed_columns(selected.statistics.counts)
    check_columns(settings.profile, optional)
    if IMAGES in optional:
        check_images(plan.recipe, plan.staged)
    shapes = messages.column_shapes(selected.tokenized.statistics.counters)
    # The builder travels in the job's graph, which has no room for an entry for each unit.
    sections = {section: it for section, it in planned.sections.items() if it.shards}
    builder = ShardBuilder(settings, sections, tuple(_carried(selected)), optional, shapes)
    assignments: Sequence[Assignment] = SpilledList(planned.assignments)
    if assignments:
        job = partial(graph.reshard, assignments=assignments, builder=builder, results=plan.results)
        runner.run(Job("Writing shards", job))
    built = plan.results.stream("shards", tuple[int, WrittenShard, str]) if assignments else ()
    shards: Sequence[DraftShard] = SpilledList(_in_order(built, planned, selected))
    stats = selected.stats(shards)
    stats.notices = list(notices.notices_of_selection(selected, builder.carried))
    features = features_of(builder.record_schema) if settings.format is Format.JSONL else []
    return Draft(shards, stats, selected.rejects, selected.by_source, features)


def _in_order(
    built: Iterable[BuiltShard], planned: ShardPlan, selected: SelectedUnits
) -> Iterator[DraftShard]:
    """The new shards of each section, and after them the unchanged unit's own."""
    by_number = SpilledDict((str(shard[0]), shard) for shard in built)
    own = own_shards(selected.tokenized) if planned.followed_by else ()
    url = selected.settings.url
    for section, new in planned.sections.items():
        for number, written, sha256 in filter(None, map(by_number.get, map(str, new.shards))):
            origins = DraftOrigins(url(ORIGINS, number), sha256)
            yield DraftShard(url(SHARDS, number), section.split, written, origins)
        if section in planned.followed_by:
            yield own[planned.followed_by[section]]


def _unchanged(selected: SelectedUnits) -> Iterator[int]:
    """The numbers of the units whose own shards can go into the output as they are."""
    settings, optional = selected.settings, needed_columns(selected.statistics.counts)
    if settings.changes_rows:
        return
    made = (unit.result.counts for unit in selected.tokenized.units if unit.shard_url)
    for (unit, selection), counts in zip(selected.units, made, strict=True):
        once = selection.passes == 1 and not selection.extents[Portion.REMAINDER].rows
        if (
            once
            and selection.extents[Portion.EVERY_PASS].rows == counts.rows_written
            and needed_columns(counts) == optional
            and not settings.shuffles(unit.split)
        ):
            yield unit.number


def _shared_prompts(
    units: Sequence[StoredUnit], settings: PostprocessSettings, plan: Plan, runner: Runner
) -> list[SharedPrompts]:
    """The prompts that given splits share. What --validation-fraction holds out shares none."""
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
    with_rows = ((unit, unit.shard_url) for unit in tokenized.units if unit.shard_url)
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


def _settings(plan: Plan, units: Sequence[StoredUnit]) -> PostprocessSettings:
    recipe, max_length = plan.recipe, plan.rules.max_length
    held_out = [VALIDATION] if recipe.validation_fraction else []
    # Megatron-Bridge finds the end of a sequence as its last token that is not EOS.
    pad_id = plan.staged.eos_id if recipe.pad_to_multiple else plan.staged.pad_id
    sources = _sources(recipe)
    compared = [name for name, source in sources.items() if source.dedup is not False]
    mix_by = unit_of_mix(recipe.mix_by, plan.rules.task)
    return PostprocessSettings(
        store=plan.store,
        folder=plan.results.url("postprocess"),
        sidecars=needed_sidecars(plan),
        task=plan.rules.task,
        format=recipe.format,
        profile=recipe.profile,
        seed=recipe.seed,
        dedup_sources=frozenset(name for name in compared if recipe.dedup or sources[name].dedup),
        near_dedup_sources=frozenset(compared if recipe.near_dedup else ()),
        near_dedup=recipe.near_dedup,
        splits=tuple(dict.fromkeys([TRAIN, *held_out, *(unit.split for unit in units)])),
        validation_fraction=recipe.validation_fraction,
        mix_by=mix_by,
        mix=_mix(recipe, mix_by, units) if is_mixed(recipe) else None,
        limit=recipe.limit,
        source_limits={name: source.limit for name, source in sources.items() if source.limit},
        shuffle=recipe.shuffle,
        provenance=recipe.provenance,
        carry={name: recipe.of_source(name).carry for name in plan.source_rules},
        pack_to=max_length if recipe.pack else None,
        padding=Padding(
            id=pad_id or 0,
            length=max_length if recipe.pad_to_max_length else None,
            multiple=recipe.pad_to_multiple or 1,
        ),
    )


def _sources(recipe: Recipe) -> dict[str | None, Source]:
    """The sources for training. Plain inputs are the source None."""
    named: list[tuple[str | None, Source]] = [*recipe.sources.items()]
    return dict(named or [(None, Source())])


def _mix(recipe: Recipe, by: MixBy, units: Sequence[StoredUnit]) -> Mix:
    records = {it.source: it.records_before + it.records for it in units if it.split == TRAIN}
    sources = {
        name: MixSource(it.weight, it.budget, records.get(name, 0), it.repeat)
        for name, it in _sources(recipe).items()
    }
    return Mix(by, recipe.mix_total, sources)


def _shard_size(recipe: Recipe, settings: PostprocessSettings) -> int:
    """The tokens in a shard. With packing they decide the rows, so `unit_size` is not used."""
    if not settings.pack_to:
        return max(1, recipe.unit_size // _BYTES_OF_A_TOKEN)
    fewest, most = _PACKED_SHARD_TOKENS
    return min(max(_FEWEST_PACKED_ROWS * settings.pack_to, fewest), most)


def _carried(selected: SelectedUnits) -> Iterator[Carried]:
    """Gives each carried field a type, and a name that no other column has."""
    plan, recipe = selected.plan, selected.plan.recipe
    if not recipe.carried:
        return
    types = plan.results.read("value_types", list[tuple[str, str]])
    schema = row_schema(plan.staged, plan.rules)
    if recipe.pack:
        schema = schema.append(pa.field(SEQ_LENGTHS.name, SEQ_LENGTHS.type))
    in_profile = to_profile(
        empty_table(schema), recipe.profile, plan.rules.task, selected.settings.padding
    )
    taken = {
        *schema.names,
        *in_profile.column_names,
        *(column.name for column in needed_columns(selected.statistics.counts)),
        # Readers go by these names alone.
        *(SEQ_LENGTHS.name, LOSS_WEIGHTS.name, "seq_start_id"),
        *((messages.RECORD, *messages.FIELDS) if plan.rules.writes_records else ()),
        *(PROVENANCE if recipe.provenance else ()),
    }
    for field in recipe.carried:
        if not (seen := [kind for name, kind in types if name == field]):
            unused = selected.tokenized.statistics.unused_fields
            nearest = suggestion(field, unused) or " Leave it out of --carry."
            raise TokenloomError(f'No record has a value in "{field}" to carry.{nearest}')
        yield Carried(field, f"carried_{field}" if field in taken else field, type_holding(seen))
