"""Finds the units that earlier runs tokenized, and that this one can take as they are."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenloom.pipeline.output.reuse_index import ReuseIndex, signature
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.transforms.core.units import UnitFile, UnitId, UnitResult


@dataclass(frozen=True)
class Reusable:
    # By key: the units of earlier runs, finished or not, whose files are all there and undamaged.
    results: dict[str, UnitResult]
    # By key: where each one's shard is, in the unit store or in the earlier output.
    shard_urls: dict[str, str]
    # The units of the inputs that are known to be unchanged, and need not even be read.
    unchanged: list[UnitId]


def find_reusable(plan: Plan, workspace: Workspace) -> Reusable:
    results = _complete_results(workspace)
    previous = workspace.checksums_of(workspace.previous) if workspace.previous else {}
    published = {sha256: path for path, sha256 in previous.items()}
    paths, checksums = {}, {}
    for key, result in results.items():
        if shard := result.shard:
            stored = _path(workspace, key, UnitFile.SHARD)
            path = stored if stored in workspace.files else published.get(shard.sha256, stored)
            paths[key], checksums[path] = path, shard.sha256
    intact = workspace.intact(checksums)
    urls = {key: workspace.files[path].url for key, path in paths.items() if path in intact}
    usable = {key: result for key, result in results.items() if key in urls or not result.shard}
    return Reusable(usable, urls, list(_unchanged_units(plan, workspace.reuse_index, usable)))


def _complete_results(workspace: Workspace) -> dict[str, UnitResult]:
    def has(key: str, kind: UnitFile) -> bool:
        return _path(workspace, key, kind) in workspace.files

    candidates = {name.rpartition("/")[2].partition(".")[0] for name in workspace.files}
    keys = [key for key in candidates if has(key, UnitFile.RESULT)]
    known = workspace.reuse_index.unit_results
    results = [known[key] for key in keys if key in known]
    results += filter(None, in_parallel(workspace.store.result, set(keys) - known.keys()))
    return {
        result.key: result
        for result in results
        if has(result.key, UnitFile.STATISTICS)
        and (not result.shard or has(result.key, UnitFile.ROW_METADATA))
        and (not result.counts.rejected or has(result.key, UnitFile.REJECTS))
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


def _path(workspace: Workspace, key: str, kind: UnitFile) -> str:
    return workspace.path_of(workspace.store.url(key, kind))
