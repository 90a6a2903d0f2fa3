"""Removes all that the current version of an output does not need, as erasing a person requires."""

import errno
import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass

from tokenloom.pipeline.operate.history import split_version
from tokenloom.pipeline.output.folder import LATEST, MANIFEST, REJECTS, TOKENIZER, Output
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.output.reuse_index import INDEX_FILE, ReuseIndex
from tokenloom.pipeline.output.versions import (
    DATASETS_CONFIG,
    VERSIONS_FILE,
    VersionStates,
    is_version,
    restore_datasets_config,
    version_names,
)
from tokenloom.pipeline.output.workspace import LOCK, PRIVATE, Workspace
from tokenloom.pipeline.spilled import SpilledDict, spilled_set
from tokenloom.pipeline.terminal import listed
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import TEMPORARY_SUFFIX, Storage, join, redact
from tokenloom.transforms.units import UnitFile

# The paths that an output can have, to find them where no manifest lists them any more. The last
# two are what `datasets` caches beside Arrow shards, and a file that was still being written.
_OF_AN_OUTPUT = re.compile(
    r"""
      (manifest|stats|dataset_dict)\.json | README\.md | report\.html | rejects/rejects\.jsonl
    | origins/(index\.json | [0-9a-f]{32}\.origins)
    | [^/]+/(state\.json | dataset_info\.json | [^/]+-\d{5,}-[0-9a-f]{16}\.\w+)
    | [^/]+/cache-[^/]+\.arrow
    | ([^/]+/)?\.([^/]+\.)?[0-9a-f]{8,32}\.tmp
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Purged:
    removed_versions: list[str]
    removed_files: int
    # Versions that stay because they are pinned, with all that they hold.
    pinned: list[str]
    # Files under the output that tokenloom did not write, and so did not remove.
    foreign_files: list[str]
    warnings: list[str]


def purge(folder: str, storage: Storage, keep_pinned: bool = False) -> Purged:
    """Removes earlier versions and unused work. A pinned one stops it, unless `keep_pinned`."""
    url, named = split_version(folder)
    if named:
        raise UsageError(
            f"purge removes every version but the current one, so name the output: {redact(url)}"
        )
    workspace = Workspace(url, storage, versioned=Output.open(url, storage).folder != url)
    with workspace.locked():
        current = workspace.previous or Output.open(url, storage)
        earlier = [name for name in version_names(workspace) if name != current.manifest.version]
        pinned = [name for name in VersionStates.read(workspace).pinned if name in earlier]
        if pinned and not keep_pinned:
            raise TokenloomError(
                "Nothing was removed, because these versions are pinned: "
                f"{', '.join(pinned)}. Unpin each with `tokenloom pin {redact(url)} VERSION "
                "--undo`, or pass --keep-pinned to keep them with their records."
            )
        _require_whole(current, workspace)
        origins = Origins.of_output(current)
        units = set(origins.index.units) if origins else set()
        stale, foreign = _sort_files(workspace, current, pinned, units)
        _remove(stale, units, workspace)
        if workspace.versioned:
            restore_datasets_config(workspace, current)
    removed = [name for name in earlier if name not in pinned]
    return Purged(removed, len(stale), pinned, foreign, _warnings(current, pinned, foreign))


def _require_whole(current: Output, workspace: Workspace) -> None:
    """Raises if the current version is damaged, since an earlier one may then be needed."""
    if damaged := sorted(workspace.damaged(workspace.checksums_of(current).items())):
        raise TokenloomError(
            f"Nothing was removed, because {listed(damaged, 3)} in {redact(workspace.root)} is "
            "missing or was changed. Run the job again first."
        )


def _sort_files(
    workspace: Workspace, current: Output, pinned: Collection[str], units: Collection[str]
) -> tuple[list[str], list[str]]:
    """The paths to remove, and those that are not tokenloom's."""
    needed = {*workspace.checksums_of(current), workspace.path_of(current.url(MANIFEST))}
    needed |= {LATEST, VERSIONS_FILE, DATASETS_CONFIG, f"{PRIVATE}/{INDEX_FILE}"}
    # Beside a single output's own folders there may be a user's, with files of the same names.
    folders = {posixpath.dirname(path) for path in (*needed, REJECTS)}
    stale, foreign = [], []
    for path in workspace.files:
        top, _, inside = path.partition("/")
        if path in needed or top in pinned or path.startswith(f"{PRIVATE}/{LOCK}"):
            continue
        if top == PRIVATE:
            # Sidecars go too: one may hold a field that the recipe no longer carries.
            key, kind = workspace.unit_file(path) or ("", "")
            if key not in units or kind not in tuple(UnitFile):
                stale.append(path)
        elif top == current.manifest.version:
            # A trainer's cache here was made from the current rows, and may be in use.
            if not _OF_AN_OUTPUT.fullmatch(inside):
                foreign.append(path)
        elif is_version(top) and workspace.versioned:
            is_ours = _OF_AN_OUTPUT.fullmatch(inside) or inside.startswith(f"{TOKENIZER}/")
            (stale if is_ours else foreign).append(path)
        else:
            is_ours = posixpath.dirname(path) in folders
            is_ours &= path.endswith(TEMPORARY_SUFFIX) or not workspace.versioned
            (stale if is_ours and _OF_AN_OUTPUT.fullmatch(path) else foreign).append(path)
    return stale, sorted(foreign)


def _remove(stale: list[str], units: Collection[str], workspace: Workspace) -> None:
    """Removes the files, and only then writes the reuse index, since the disk may be full."""
    earlier, current = workspace.reuse_index, workspace.previous
    index = ReuseIndex(
        keys=SpilledDict(it for it in earlier.keys.items() if all(key in units for key in it[1])),
        unit_results=SpilledDict(it for it in earlier.unit_results.items() if it[0] in units),
        published=spilled_set(workspace.checksums_of(current) if current else ()),
        # A survey's labels are text from the input that the index describes.
        surveys=earlier.surveys if all(key in units for key in earlier.unit_results) else {},
    )
    staying = filter(workspace.is_untouched, earlier.checked.keys() - stale)
    checksums = {path: earlier.checked[path][1] for path in staying}
    workspace.check_lock()
    workspace.transaction.remove_now(stale)
    # On a disk, removing one name of a file changes the identity of its others.
    workspace.list_files()
    try:
        workspace.remember(index, checksums)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # The old index may hold labels from removed records, and a run can do without one.
        workspace.storage.remove([join(workspace.root, PRIVATE, INDEX_FILE)])


def _warnings(current: Output, pinned: list[str], foreign: list[str]) -> list[str]:
    recipe, warnings = current.manifest.recipe, []
    if pinned:
        warnings.append(f"Kept with all their records, since they are pinned: {', '.join(pinned)}.")
    if foreign:
        warnings.append(
            f"These files were kept, since tokenloom did not write them: {listed(foreign)}."
        )
    parts = [recipe, *recipe.get("sources", {}).values()]
    for option in [it for it in ("exclude", "where") if any(part.get(it) for part in parts)][:1]:
        warnings.append(
            f"The `{option}` expression is recorded in {MANIFEST}. If it names a person, use an "
            "opaque id in it, or delete their records from the input instead."
        )
    return warnings
