"""`--dry-run`: plans a run and tries a sample. It starts no job, and writes to no output."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from tokenloom.pipeline.notices.collect import notices_of_content
from tokenloom.pipeline.notices.of_filters import notices_of_comparisons
from tokenloom.pipeline.options.recipe import Recipe, is_mixed, postprocess_steps
from tokenloom.pipeline.output.draft import Draft, source_names, stats_of
from tokenloom.pipeline.output.manifest import SourceStats, to_json
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.inputs import Inputs
from tokenloom.pipeline.plan.plan import Plan, make_plan
from tokenloom.pipeline.plan.postprocess_checks import check_lengths_fit
from tokenloom.pipeline.plan.rules import resolved_recipe
from tokenloom.pipeline.publish.gates import failures
from tokenloom.pipeline.publish.publishing import manifest_of
from tokenloom.pipeline.result import Result
from tokenloom.pipeline.sample_run import SampleRun
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.pipeline.terminal import counted, listed
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.notices import allowing
from tokenloom.transforms.core.rejects import NOT_FAULTY, Reject
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.readers.settings import spell_size
from tokenloom.transforms.storage import redact

_RECORDS_OF_A_SOURCE = 200


def dry_run(recipe: Recipe, inputs: Inputs, workspace: Workspace) -> Result:
    """A result whose statistics are those of the sample, and whose notes say what a run would do.

    Raises as a run would for a wrong option, and if no record of the sample gives a row.
    """
    plan = make_plan(recipe, inputs, workspace)
    sample = SampleRun.of(plan, plan.inputs.files, plan.storage, _RECORDS_OF_A_SOURCE)
    notes = [*_what_a_run_would_do(plan, workspace), *sample.notes]
    rules = sample.source_rules
    check_lengths_fit(recipe, rules)
    plan = replace(plan, source_rules=rules, recipe=resolved_recipe(recipe, rules))
    by_source: dict[str | None, Statistics] = {}
    rejects: list[Reject] = []
    names, sources = source_names(plan.inputs.files), dict[str, SourceStats]()
    for piece, statistics, of_piece in sample.tokenized():
        by_source.setdefault(piece.input.source, Statistics()).add(statistics)
        sources.setdefault(names[piece.input.position], SourceStats()).add(statistics.counts)
        place = {"file": piece.input.names[0], "source": piece.input.source}
        rejects += [msgspec.structs.replace(it, **place) for it in of_piece]
    stats = stats_of(Statistics.total(by_source.values()), plan.rules, [], sources)
    faulty = [it for it in rejects if it.reason not in NOT_FAULTY]
    if faulty and not stats.rows_written:
        raise TokenloomError(f"No record of the sample gives a row. {faulty[0].located}")
    draft = Draft([], stats, lambda: iter(rejects), by_source)
    manifest = manifest_of(draft, TokenizedUnits([], plan.store, {}, False), plan)
    found = [
        *plan.notices,
        *notices_of_comparisons(plan),
        *notices_of_content(manifest, draft, plan),
    ]
    stats.notices = found = allowing(recipe.allow_warning, found)
    warnings = [it.message for it in found if it.level == "warning"]
    if fatal := next(failures(plan.recipe, stats, draft.rejects), None):
        warnings.append(f"A run would fail on these records. {fatal}")
    return Result(
        output=redact(workspace.root),
        manifest=msgspec.json.decode(to_json(manifest)),
        stats=msgspec.json.decode(to_json(stats)),
        changed=False,
        units=0,
        units_reused=0,
        notes=(*notes, *(it.message for it in found if it.level == "note")),
        warnings=tuple(warnings),
        seconds=0.0,
        dry_run=True,
    )


def _what_a_run_would_do(plan: Plan, workspace: Workspace) -> Iterator[str]:
    files, root = plan.inputs.files, redact(workspace.root)
    size = spell_size(sum(input.file.size for input in files))
    action = f"replace the output in {root}" if workspace.previous else f"write {root}"
    action = f"add a version to {root}" if workspace.versioned else action
    unless = ", unless nothing has changed" if workspace.previous else ""
    yield f"A run would read {counted(len(files), 'file')} of {size}, and {action}{unless}."
    known = workspace.reuse_index.keys
    if same := sum(len(it.files) for it in plan.inputs.grouped if plan.signature(it) in known):
        yield f"It would reuse the work on {counted(same, 'unchanged file')}."
    if steps := ["the mix"] * is_mixed(plan.recipe) + postprocess_steps(plan.recipe):
        yield f"Not applied to the sample: {listed(steps, 20)}."
