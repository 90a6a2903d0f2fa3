"""Finds the units that earlier runs tokenized, and that this one can take as they are."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenloom.pipeline.output.reuse_index import ReuseIndex, signature
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.transforms.core.units import PUBLISHED, UnitFile, UnitId, UnitResult


@dataclass(frozen=True)
class Reusable:
    # By key: the units of earlier runs, finished or not, whose files are all there and undamaged.
    results: dict[str, UnitResult]
    # By key and kind: the URLs of their files that are in an output, and not in the unit store.
    published: dict[tuple[str, UnitFile], str]
    # The units of the inputs that are known to be unchanged, and need not even be read.
    unchanged: list[UnitId]
    # By key: the path of a damaged or missing file, for each unit that has one.
    damaged: dict[str, str]


def find_reusable(plan: Plan, workspace: Workspace) -> Reusable:
    results, damaged = _stored_results(workspace)
    in_outputs = _paths_by_checksum(workspace)
    paths, checksums, published = {}, {}, {}
    for key, result in results.items():
        for kind, sha256 in result.files.items():
            path = workspace.unit_path(key, kind)
            if kind in PUBLISHED and path not in workspace.files and sha256 in in_outputs:
                path = in_outputs[sha256]
                published[key, kind] = workspace.files[path].url
            paths[key, kind], checksums[path] = path, sha256
    intact = workspace.intact(checksums)
    damaged |= {key: path for (key, _), path in paths.items() if path not in intact}
    usable = {key: result for key, result in results.items() if key not in damaged}
    return Reusable(
        results=usable,
        published={place: url for place, url in published.items() if place[0] in usable},
        unchanged=list(_unchanged_units(plan, workspace.reuse_index, usable)),
        damaged=damaged,
    )


def _stored_results(workspace: Workspace) -> tuple[dict[str, UnitResult], dict[str, str]]:
    """By key: the results that can be read, and the paths of those that are damaged or missing."""
    indexed = workspace.reuse_index.unit_results
    unit_files = filter(None, map(workspace.unit_file, workspace.files))
    stored = {key for key, kind in unit_files if kind == UnitFile.RESULT}
    results = {
        key: indexed[key]
        for key in stored & indexed.keys()
        if workspace.is_untouched(workspace.unit_path(key, UnitFile.RESULT))
    }
    read = in_parallel(workspace.store.result, stored - results.keys())
    results |= {result.key: result for result in read if result}
    lost = (stored | indexed.keys()) - results.keys()
    # Release 0.1 noted no checksums, so its work cannot be told from damaged work.
    checkable = {key: result for key, result in results.items() if result.checksums}
    return checkable, {key: workspace.unit_path(key, UnitFile.RESULT) for key in lost}


def _paths_by_checksum(workspace: Workspace) -> dict[str, str]:
    """The files of the current output, and after a rollback those of the last run's version."""
    checksums = {path: sha256 for path, (_, sha256) in workspace.reuse_index.checked.items()}
    if workspace.previous:
        checksums |= workspace.checksums_of(workspace.previous)
    return {
        sha256: path
        for path, sha256 in checksums.items()
        if path in workspace.files and not workspace.unit_file(path)
    }


def _unchanged_units(
    plan: Plan, index: ReuseIndex, usable: dict[str, UnitResult]
) -> Iterator[UnitId]:
    if index.settings_hash != plan.settings_hash:
        return
    for input in plan.inputs.grouped:
        keys = index.keys.get(signature(input) or "", [])
        if all(key in usable for key in keys):
            yield from (UnitId(input.position, number, key) for number, key in enumerate(keys))
