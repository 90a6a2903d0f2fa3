"""Finds the units that earlier runs tokenized, and that this one can take as they are."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tokenloom.pipeline.output.reuse_index import ReuseIndex
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.parallel import streamed
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.spilled import SpilledDict, SpilledList, spilled_set
from tokenloom.transforms.storage import join
from tokenloom.transforms.units import PUBLISHED, UnitFile, UnitId, UnitResult


@dataclass(frozen=True)
class Reusable:
    # By key: the units of earlier runs, finished or not, whose files are all there and undamaged.
    results: SpilledDict[UnitResult]
    # By key: the URLs of their files that are in an output, and not in the unit store.
    published: SpilledDict[dict[UnitFile, str]]
    # The units of the inputs that are known to be unchanged, and need not even be read.
    unchanged: Sequence[UnitId]
    # By key: the path of a damaged or missing file, for each unit that has one.
    damaged: SpilledDict[str]


def find_reusable(plan: Plan, workspace: Workspace) -> Reusable:
    results, damaged = _stored_results(workspace)
    in_outputs = _paths_by_checksum(workspace)
    published: SpilledDict[dict[UnitFile, str]] = SpilledDict()
    files: Sequence[tuple[str, str, str]] = SpilledList(
        _files_of(results, in_outputs, published, workspace)
    )
    wrong = workspace.damaged((path, sha256) for _, path, sha256 in files)
    for key, path, _ in files if wrong else ():
        if path in wrong:
            damaged[key] = path
            results.pop(key, None)
            published.pop(key, None)
    unchanged: Sequence[UnitId] = SpilledList(
        _unchanged_units(plan, workspace.reuse_index, results)
    )
    return Reusable(results, published, unchanged, damaged)


def _files_of(
    results: SpilledDict[UnitResult],
    in_outputs: SpilledDict[str],
    published: SpilledDict[dict[UnitFile, str]],
    workspace: Workspace,
) -> Iterator[tuple[str, str, str]]:
    """The key, path and SHA-256 of each file of these units. It fills in `published`."""
    for key, result in results.items():
        urls = {}
        for kind, sha256 in result.files.items():
            path = workspace.unit_path(key, kind)
            if kind in PUBLISHED and path not in workspace.files and sha256 in in_outputs:
                path = in_outputs[sha256]
                urls[kind] = join(workspace.root, path)
            yield key, path, sha256
        if urls:
            published[key] = urls


def _stored_results(workspace: Workspace) -> tuple[SpilledDict[UnitResult], SpilledDict[str]]:
    """By key: the results that can be read, and the paths of those that are damaged or missing."""
    indexed = workspace.reuse_index.unit_results
    results: SpilledDict[UnitResult] = SpilledDict()
    lost: SpilledDict[str] = SpilledDict()

    def take(key: str, result: UnitResult | None) -> None:
        if result is None:
            lost[key] = workspace.unit_path(key, UnitFile.RESULT)
        # Release 0.1 noted no checksums, so its work cannot be told from damaged work.
        elif result.checksums:
            results[key] = result

    trusted = spilled_set()
    for key, result in indexed.items():
        path = workspace.unit_path(key, UnitFile.RESULT)
        if workspace.is_untouched(path):
            take(key, result)
            trusted[key] = None
        elif path not in workspace.files:
            take(key, None)
    unit_files = filter(None, map(workspace.unit_file, workspace.files))
    others = (key for key, kind in unit_files if kind == UnitFile.RESULT and key not in trusted)
    for key, read in streamed(lambda key: (key, workspace.store.result(key)), others):
        take(key, read)
    return results, lost


def _paths_by_checksum(workspace: Workspace) -> SpilledDict[str]:
    """The files of the current output, and after a rollback those of the last run's version."""
    current = workspace.checksums_of(workspace.previous) if workspace.previous else SpilledDict()
    checked = (
        (path, sha256)
        for path, (_, sha256) in workspace.reuse_index.checked.items()
        if not workspace.unit_file(path) and path not in current
    )
    return SpilledDict(
        (sha256, path)
        for path, sha256 in chain(checked, current.items())
        if path in workspace.files
    )


def _unchanged_units(plan: Plan, index: ReuseIndex, usable: Container[str]) -> Iterator[UnitId]:
    for input in plan.inputs.grouped:
        keys = index.keys.get(plan.signature(input) or "", [])
        if all(key in usable for key in keys):
            yield from (UnitId(input.position, number, key) for number, key in enumerate(keys))
