"""Drives the second stage. It holds a few numbers for each unit, and nothing for each row."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from tokenloom.pipeline import graph
from tokenloom.pipeline.options.loading import suggestion
from tokenloom.pipeline.options.recipe import Recipe, Source
from tokenloom.pipeline.output.draft import Draft, DraftShard
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.plan.postprocess_checks import is_mixed, wants_postprocess
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.stages.postprocess.accounting import Accounts
from tokenloom.pipeline.stages.postprocess.sidecars import (
    carried_fields,
    provide_sidecars,
)
from tokenloom.pipeline.stages.tokenize import TokenizedUnits, draft_of_units
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.notices import note
from tokenloom.transforms.core.units import TRAIN, UnitFile
from tokenloom.transforms.postprocess.exchange.shard_assignment import (
    PROVENANCE,
    SHARDS,
    ShardAssigner,
    lay_out,
)
from tokenloom.transforms.postprocess.mix import Ask, Mix, Quota
from tokenloom.transforms.postprocess.selection import Selection
from tokenloom.transforms.postprocess.settings import PostprocessSettings, Sidecars, StoredUnit
from tokenloom.transforms.postprocess.sidecars import Carried, type_holding
from tokenloom.transforms.profiles import to_profile
from tokenloom.transforms.storage import redact
from tokenloom.transforms.tokenize.tasks.schema import row_schema
from tokenloom.transforms.writers.shards import WrittenShard

VALIDATION = "validation"

_BYTES_OF_A_TOKEN = 4
# A shard is packed as a whole. Its last row is seldom full, so it should have many.
_FEWEST_PACKED_ROWS = 128
_PACKED_SHARD_TOKENS = (2**22, 2**25)


def postprocess(tokenized: TokenizedUnits, plan: Plan, runner: Runner) -> Draft:
    """Where no step is asked for, the units' own shards are the output."""
    recipe, results = plan.recipe, plan.results
    if not wants_postprocess(recipe) or not (units := list(_stored_units(tokenized))):
        return draft_of_units(tokenized, plan.rules)
    _keep_shards_in_store(tokenized)
    sidecars = provide_sidecars(tokenized, plan, runner)
    settings = _settings(recipe, plan, sidecars)

    mix = _mix(recipe, units) if is_mixed(recipe) else None
    select = partial(graph.select_rows, stored=units, settings=settings, mix=mix, results=results)
    runner.run(Job("Choosing rows", select))
    choices = sorted(results.read("choices", list[Selection]), key=lambda choice: choice.unit)
    chosen = list(zip(units, choices, strict=True))
    quotas = dict(results.read("quotas", list[tuple[str | None, Quota]])) if mix else {}

    carried = tuple(_carried(tokenized, recipe, plan))
    layout, hands = lay_out(chosen, _shard_size(recipe, settings))
    shards = []
    if hands:
        assigner = ShardAssigner(settings, layout, carried)
        write = partial(graph.write_shards, assignments=hands, assigner=assigner, results=results)
        runner.run(Job("Writing shards", write))
        for number, written in sorted(results.read("shards", list[tuple[int, WrittenShard]])):
            split = TRAIN if number in layout.train.shards else VALIDATION
            shards.append(DraftShard(settings.url(SHARDS, number), split, written))

    evaluation_files = [redact(file.url) for file in plan.evaluation.files]
    accounts = Accounts(tokenized, recipe, settings, chosen, quotas, evaluation_files)
    stats = accounts.stats(results.statistics("chosen"), plan.rules, shards)
    renamed = [
        note(
            "carried_renamed",
            f'The field "{each.field}" is carried as "{each.column}", since its name is taken.',
        )
        for each in carried
        if each.column != each.field
    ]
    stats.notices = [*accounts.notices(), *renamed]
    return Draft(shards, stats, accounts.rejects)


def _keep_shards_in_store(tokenized: TokenizedUnits) -> None:
    """The earlier output may hold a unit's only copy, and this stage's shards will replace it."""
    for unit in tokenized.units:
        stored = tokenized.store.url(unit.id.key, UnitFile.SHARD)
        if unit.shard_url and unit.shard_url != stored:
            tokenized.store.storage.link(unit.shard_url, stored)


def _stored_units(tokenized: TokenizedUnits) -> Iterator[StoredUnit]:
    records: Counter[str | None] = Counter()
    with_rows = [(unit, unit.shard_url) for unit in tokenized.units if unit.shard_url]
    for number, (unit, shard_url) in enumerate(with_rows):
        source, kept = unit.input.source, unit.result.counts.records_kept
        yield StoredUnit(
            number=number,
            key=unit.id.key,
            shard_url=shard_url,
            source=source,
            files=unit.input.names,
            line_offset=unit.line_offset,
            records_before=records[source],
            records=kept,
        )
        records[source] += kept


def _settings(recipe: Recipe, plan: Plan, sidecars: Sidecars) -> PostprocessSettings:
    return PostprocessSettings(
        store=plan.store,
        folder=plan.results.url("postprocess"),
        sidecars=sidecars,
        task=plan.rules.task,
        format=recipe.format,
        profile=recipe.profile,
        seed=recipe.seed,
        dedup=recipe.dedup,
        near_dedup=recipe.near_dedup,
        validation_fraction=recipe.validation_fraction,
        mix_by=recipe.mix_by,
        shuffle=recipe.shuffle,
        provenance=recipe.provenance,
        pack_to=plan.rules.max_length if recipe.pack else None,
        pad_to=plan.rules.max_length if recipe.pad_to_max_length else None,
        pad_id=plan.staged.pad_id,
    )


def _mix(recipe: Recipe, units: list[StoredUnit]) -> Mix:
    records = {unit.source: unit.records_before + unit.records for unit in units}
    sources: list[tuple[str | None, Source]] = [*recipe.sources.items()] or [(None, Source())]
    asks = {name: Ask(it.weight, it.budget, records.get(name, 0)) for name, it in sources}
    return Mix(recipe.mix_by, recipe.mix_total, asks)


def _shard_size(recipe: Recipe, settings: PostprocessSettings) -> int:
    """In tokens. With packing it decides the rows, so there it does not follow the unit size."""
    if not settings.pack_to:
        return max(1, recipe.unit_size // _BYTES_OF_A_TOKEN)
    fewest, most = _PACKED_SHARD_TOKENS
    return min(max(_FEWEST_PACKED_ROWS * settings.pack_to, fewest), most)


def _carried(tokenized: TokenizedUnits, recipe: Recipe, plan: Plan) -> Iterator[Carried]:
    if not recipe.carry:
        return
    kinds = plan.results.read("kinds", list[tuple[str, str]])
    rows = row_schema(plan.staged, plan.rules).empty_table()
    taken = {
        *rows.column_names,
        *to_profile(rows, recipe.profile, plan.rules.task).column_names,
        *("seq_lengths", "seq_start_id"),
        *(PROVENANCE if recipe.provenance else ()),
    }
    for field in carried_fields(recipe):
        if not (seen := [kind for name, kind in kinds if name == field]):
            nearest = (
                suggestion(field, tokenized.statistics.unused_fields) or " Leave it out of --carry."
            )
            raise TokenloomError(f'No record has a value in "{field}" to carry.{nearest}')
        yield Carried(field, f"carried_{field}" if field in taken else field, type_holding(seen))
