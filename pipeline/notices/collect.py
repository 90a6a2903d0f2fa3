"""Gathers the notices of every step into the statistics of a draft."""

from dataclasses import replace

import msgspec

from tokenloom.pipeline.notices.of_output import notices_of_output
from tokenloom.pipeline.notices.of_records import notices_of_records
from tokenloom.pipeline.notices.of_run import notices_of_run
from tokenloom.pipeline.output.draft import Draft
from tokenloom.pipeline.output.publishing import manifest_of
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.stages.tokenize import TokenizedUnits


def with_notices(draft: Draft, units: TokenizedUnits, plan: Plan, workspace: Workspace) -> Draft:
    """Notes come first, so that the warnings are the last lines of the summary."""
    manifest = manifest_of(draft, units, plan)
    found = [
        *notices_of_run(manifest, draft.stats, units, plan, workspace),
        *plan.notices,
        *units.notices,
        *draft.stats.notices,
        *notices_of_output(manifest, draft.stats),
        *notices_of_records(draft.stats, units.statistics.counters, plan),
    ]
    notices = sorted(dict.fromkeys(found), key=lambda notice: notice.level == "warning")
    return replace(draft, stats=msgspec.structs.replace(draft.stats, notices=notices))
