"""What stays under an output after a run: the last versions, and the work that can be reused."""

from tokenloom.pipeline.output.folder import LATEST, MANIFEST, VERSION_NAME, DamagedOutput, Output
from tokenloom.pipeline.output.reuse_index import INDEX_FILE, ReuseIndex, signature
from tokenloom.pipeline.output.workspace import PRIVATE, Workspace
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.plan.postprocess_checks import wants_postprocess
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.errors import TokenloomError, describe
from tokenloom.transforms.core.notices import Notice, note
from tokenloom.transforms.core.units import UnitFile
from tokenloom.transforms.storage import is_local, join, redact


def clean_up(
    output: Output, units: TokenizedUnits, plan: Plan, workspace: Workspace
) -> list[Notice]:
    """Drops what no later run can use, and saves the reuse index.

    The output is published by now, so a failure here is only a note, which this returns.
    """
    try:
        _keep_reusable_work(output, units, plan, workspace)
    except (OSError, KeyboardInterrupt) as error:
        cause = describe(error) if isinstance(error, OSError) else "Interrupted."
        message = f"The output is whole, but clearing up is left to the next run. {cause}"
        return [note("not_cleared_up", message)]
    return []


def version_names(workspace: Workspace) -> list[str]:
    folders = {path.partition("/")[0] for path in workspace.files}
    return sorted(filter(VERSION_NAME.fullmatch, folders))


def expire_versions(workspace: Workspace, keep: int) -> None:
    """Applies `keep` where no new version came."""
    if stale := expired_files(workspace, keep):
        seal = join(workspace.scratch, LATEST)
        workspace.storage.write(seal, workspace.storage.read(join(workspace.root, LATEST)))
        workspace.transaction.commit({LATEST: seal}, workspace.files, stale)


def expired_files(workspace: Workspace, keep: int) -> list[str]:
    """Of all but `keep` versions: the one that LATEST names counts as the newest."""
    latest = workspace.previous.manifest.version if workspace.previous else None
    names = [name for name in version_names(workspace) if f"{name}/{MANIFEST}" in workspace.files]
    names.sort(key=lambda name: name == latest)
    stale = []
    for name in names[: max(0, len(names) - keep)]:
        folder = join(workspace.root, name)
        try:
            output = Output.open(folder, workspace.storage)
        except DamagedOutput:
            raise TokenloomError(
                f"--keep cannot remove {redact(folder)}, since its {MANIFEST} is damaged. "
                "Delete that folder and run again."
            ) from None
        stale += [f"{name}/{MANIFEST}", *workspace.checksums_of(output)]
    return stale


def _keep_reusable_work(
    output: Output, tokenized: TokenizedUnits, plan: Plan, workspace: Workspace
) -> None:
    published = workspace.checksums_of(output)
    index = ReuseIndex(plan.settings_hash, published=list(published), surveys=plan.surveys)
    # Without postprocessing, the published shards are the units' own.
    keeps_shards = wants_postprocess(plan.recipe)
    stored = {}
    seen: dict[str, int] = {}
    for unit in tokenized.units:
        index.unit_results[unit.id.key] = unit.result
        # One file can be in two sources.
        known = signature(unit.input)
        if known and seen.setdefault(known, unit.input.position) == unit.input.position:
            index.keys.setdefault(known, []).append(unit.id.key)
        if unit.result.shard and keeps_shards:
            path = workspace.path_of(workspace.store.url(unit.id.key, UnitFile.SHARD))
            stored[path] = unit.result.shard.sha256

    def is_spent(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        key, _, kind = name.partition(".")
        if folder == workspace.path_of(workspace.store.folder):
            return key not in index.unit_results or (kind == UnitFile.SHARD and path not in stored)
        return folder == PRIVATE and name not in ("lock", INDEX_FILE)

    workspace.clear_scratch()
    workspace.list_files()
    workspace.remove(filter(is_spent, workspace.files))
    if is_local(workspace.root):
        # On a disk, removing one name of a file changes the identity of its others.
        workspace.look_again(published)
    workspace.remember(index, published | stored)
