"""The driver: one run, from its inputs to a published output."""

from contextlib import closing
from typing import Any

import msgspec

from tokenloom.pipeline.notices.collect import with_notices
from tokenloom.pipeline.notices.of_output import stored_notices
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.folder import Output
from tokenloom.pipeline.output.manifest import Manifest, to_json
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.inputs import Inputs
from tokenloom.pipeline.plan.plan import make_plan
from tokenloom.pipeline.plan.surveys import survey
from tokenloom.pipeline.publish.gates import check_gates
from tokenloom.pipeline.publish.publishing import publish, up_to_date
from tokenloom.pipeline.publish.retention import clean_up
from tokenloom.pipeline.result import Result
from tokenloom.pipeline.runners.job import Runner
from tokenloom.pipeline.stages.postprocess import postprocess
from tokenloom.pipeline.stages.tokenize import TokenizedUnits, tokenize
from tokenloom.transforms.core.notices import Notice
from tokenloom.transforms.storage import redact

# These tell of what one run met, so a later run that changes nothing does not repeat them.
_OF_ONE_RUN = ("edit_overwritten", "work_redone")


def run(recipe: Recipe, inputs: Inputs, workspace: Workspace, runner: Runner) -> Result:
    """Plans, tokenizes, postprocesses and publishes. A wrong option fails before the lock."""
    proposed = make_plan(recipe, inputs, workspace)
    # The workers end before the lock is given up.
    with workspace.locked(), closing(runner):
        plan = survey(proposed, workspace.reuse_index, runner)
        units = tokenize(plan, workspace, runner)
        if not (output := up_to_date(units, plan, workspace)):
            draft = with_notices(postprocess(units, plan, runner), units, plan, workspace)
            # No job follows, and idle workers would only hold memory.
            runner.close()
            check_gates(draft, plan.recipe, workspace, units)
            output = publish(draft, units, plan, workspace)
        left_over = clean_up(output, units, plan, workspace)
    return _result(output, units, output is not workspace.previous, left_over)


def _result(output: Output, units: TokenizedUnits, changed: bool, later: list[Notice]) -> Result:
    """What the caller gets. `later` are the notices that came after publishing."""
    stats = output.stats()
    stored = stored_notices(output.manifest, stats)
    notices = [*(it for it in stored if changed or it.code not in _OF_ONE_RUN), *later]
    return Result(
        output=redact(output.folder),
        manifest=_as_dict(output.manifest),
        stats=msgspec.json.decode(to_json(stats)),
        changed=changed,
        units=len(units.units),
        units_reused=sum(unit.reused for unit in units.units),
        notes=tuple(it.message for it in notices if it.level == "note"),
        warnings=tuple(it.message for it in notices if it.level == "warning"),
        seconds=0.0,
    )


def _as_dict(manifest: Manifest) -> dict[str, Any]:
    """What its JSON decodes to. The long lists share their strings with `manifest`."""
    head = msgspec.json.decode(to_json(msgspec.structs.replace(manifest, shards=[], files={})))
    return {**head, "shards": msgspec.to_builtins(manifest.shards), "files": manifest.files}
