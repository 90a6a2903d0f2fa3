"""After a run: keeps the work that a later run can reuse, and removes the rest."""

from collections.abc import Iterable
from itertools import groupby

from tokenloom.pipeline.output.folder import LATEST, Output
from tokenloom.pipeline.output.reuse_index import INDEX_FILE, ReuseIndex
from tokenloom.pipeline.output.versions import VERSIONS_FILE, expired_files, restore_datasets_config
from tokenloom.pipeline.output.workspace import LOCK, PRIVATE, Workspace
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.publish.publishing import rolled_back_as
from tokenloom.pipeline.spilled import SpilledDict, spilled_set
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.errors import describe
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.storage import is_local, join, redact
from tokenloom.transforms.units import PUBLISHED, UnitFile


def clean_up(
    output: Output, units: TokenizedUnits, plan: Plan, workspace: Workspace
) -> list[Notice]:
    """Removes spent work and saves the reuse index. Returns the notices that no stats.json holds.

    The output is published by now, so a failure here is only a note.
    """
    is_unchanged = output is workspace.previous
    notices = list(units.notices) if is_unchanged else []
    if is_unchanged and (version := rolled_back_as(units, plan, workspace)):
        message = (
            f"This input gives the version {version}, which was rolled back, so nothing was "
            "published. Mend the input. If it was right after all, go back to that version with "
            "`tokenloom rollback`, or delete its entry in "
            f"{redact(join(workspace.root, VERSIONS_FILE))}."
        )
        notices.append(warning("rolled_back", message))
    try:
        # A run that publishes has applied `keep` in the same transaction.
        keep = plan.recipe.keep if is_unchanged and workspace.versioned else None
        if keep and (stale := expired_files(workspace, keep, output.manifest.version)):
            workspace.transaction.remove(stale, LATEST)
        if is_unchanged and workspace.versioned:
            restore_datasets_config(workspace, output)
        _keep_reusable_work(output, units, plan, workspace)
    except (OSError, KeyboardInterrupt) as error:
        cause = describe(error) if isinstance(error, OSError) else "Interrupted."
        message = f"The output is whole, but clearing up is left to the next run. {cause}"
        notices.append(note("not_cleared_up", message))
    return notices


def _keep_reusable_work(
    output: Output, tokenized: TokenizedUnits, plan: Plan, workspace: Workspace
) -> None:
    published = workspace.checksums_of(output)
    index = _index_of(tokenized, plan, published)
    if output is workspace.previous:
        for path in workspace.damaged(published.items()):
            del published[path]
    # Without postprocessing, the output holds the units' own shards, and one copy is enough.
    in_output = spilled_set(() if tokenized.needs_postprocess else published.values())
    kept: SpilledDict[str] = SpilledDict()
    for unit in tokenized.units:
        elsewhere = {UnitFile.SHARD: unit.shard_url, UnitFile.ORIGINS: unit.origins_url}
        for kind, sha256 in unit.result.files.items():
            if kind not in PUBLISHED or sha256 not in in_output:
                url = elsewhere.get(kind) or workspace.store.url(unit.id.key, kind)
                kept[workspace.path_of(url)] = sha256
        # A result checks itself, so only its identity is noted.
        kept[workspace.unit_path(unit.id.key, UnitFile.RESULT)] = ""

    def is_spent(path: str) -> bool:
        if unit_file := workspace.unit_file(path):
            key, kind = unit_file
            return key not in index.unit_results or (kind in PUBLISHED and path not in kept)
        folder, _, name = path.rpartition("/")
        return folder == PRIVATE and name != INDEX_FILE and not name.startswith(LOCK)

    workspace.clear_scratch()
    workspace.list_files()
    workspace.remove(filter(is_spent, workspace.files))
    if is_local(workspace.root):
        # On a disk, removing one name of a file changes the identity of its others.
        workspace.look_again(path for path in published if path in workspace.files)
    published.extend(kept.items())
    workspace.remember(index, published)


def _index_of(tokenized: TokenizedUnits, plan: Plan, published: Iterable[str]) -> ReuseIndex:
    index = ReuseIndex(published=spilled_set(published), surveys=plan.surveys)
    for position, units in groupby(tokenized.units, lambda unit: unit.input.position):
        keys, names_images = [], False
        for unit in units:
            index.unit_results[unit.id.key] = unit.result
            keys.append(unit.id.key)
            names_images |= unit.id.piece is not None
        # An image can change while the file that names it does not, so such files are always read.
        if names_images:
            index.surveys = {}
        elif known := plan.signature(plan.inputs.grouped[position]):
            # One file can be in two sources.
            index.keys.setdefault(known, keys)
    return index
