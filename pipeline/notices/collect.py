"""Gathers the notices of every step into the statistics of a draft."""

from dataclasses import replace

import msgspec

from tokenloom.pipeline.notices.of_filters import notices_of_filters
from tokenloom.pipeline.notices.of_messages import notices_of_messages
from tokenloom.pipeline.notices.of_output import notices_of_output, notices_of_rows
from tokenloom.pipeline.notices.of_records import notices_of_records
from tokenloom.pipeline.notices.of_run import notices_of_run
from tokenloom.pipeline.notices.of_sources import naming_sources, notices_of_sources
from tokenloom.pipeline.notices.of_weights import notices_of_empty_reasoning, notices_of_weights
from tokenloom.pipeline.options.loading import recorded
from tokenloom.pipeline.output.draft import Draft, stats_of
from tokenloom.pipeline.output.manifest import Manifest
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.publish.publishing import manifest_of
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.notices import Notice, allowing


def with_notices(draft: Draft, units: TokenizedUnits, plan: Plan, workspace: Workspace) -> Draft:
    """The draft with all its notices. Notes come first, so that warnings end the summary."""
    manifest = manifest_of(draft, units, plan)
    found = [
        *notices_of_run(manifest, draft.stats, units, plan, workspace),
        *plan.notices,
        *notices_of_filters(units, plan),
        *units.notices,
        *draft.stats.notices,
        *notices_of_sources(draft, plan.recipe, workspace.previous_stats()),
        *notices_of_content(manifest, draft, plan),
        *notices_of_messages(draft.stats, units.statistics.counters, plan.recipe),
    ]
    found = allowing(plan.recipe.allow_warning, found)
    notices = sorted(dict.fromkeys(found), key=lambda notice: notice.level == "warning")
    return replace(draft, stats=msgspec.structs.replace(draft.stats, notices=notices))


def notices_of_content(manifest: Manifest, draft: Draft, plan: Plan) -> list[Notice]:
    """The notices that follow from the statistics of each source and of the whole."""
    of_each = {name: _of_source(name, manifest, draft, plan) for name in draft.by_source}
    by_source = naming_sources(of_each, plan.recipe)
    codes = {notice.code for notice in by_source}
    return [
        *notices_of_weights(draft.stats, plan.rules),
        *by_source,
        # What a source has a notice for is not said again of the whole.
        *(it for it in notices_of_output(manifest, draft.stats) if it.code not in codes),
    ]


def _of_source(name: str | None, manifest: Manifest, draft: Draft, plan: Plan) -> list[Notice]:
    """Judges a source as if it were the whole output, under its own options."""
    statistics, plan = draft.by_source[name], plan.of_source(name)
    stats = stats_of(statistics, plan.rules, [], {})
    recipe = recorded(replace(plan.recipe, sources={}))
    found = [
        *notices_of_rows(msgspec.structs.replace(manifest, recipe=recipe), stats),
        *notices_of_records(stats, statistics, plan),
        *notices_of_empty_reasoning(stats, plan.rules),
    ]
    return allowing(plan.recipe.allow_warning, found)
