"""The history of an output that `refresh` keeps: listing its versions, going back, and pinning."""

import contextlib
import datetime
import os
from dataclasses import dataclass, replace
from enum import StrEnum, auto

import msgspec

from tokenloom.pipeline.output.folder import LATEST, MANIFEST, Output
from tokenloom.pipeline.output.manifest import to_json
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.output.versions import (
    VERSIONS_FILE,
    VersionStates,
    date_of,
    is_version,
    pointers_to,
    version_names,
)
from tokenloom.pipeline.output.workspace import PRIVATE, OutputRoot
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.terminal import listed
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.core.rules import LOGIC_VERSION
from tokenloom.transforms.storage import Storage, canonical_url, join, redact

# The result of a rollback, from before its commit until it is about to be reported.
_UNREPORTED = f"{PRIVATE}/rollback.json"


class VersionState(StrEnum):
    CURRENT = auto()
    EARLIER = auto()
    ROLLED_BACK = auto()
    # A file is missing, or a shard has the wrong size. `verify` looks inside them.
    DAMAGED = auto()


@dataclass(frozen=True)
class Version:
    version: str
    date: datetime.datetime
    # None where it is damaged.
    rows: int | None
    tokens: int | None
    state: VersionState
    pinned: bool


@dataclass(frozen=True)
class Rollback:
    current: str
    # The versions that this command went back over, whose input `refresh` will not publish again.
    rolled_back: list[str]
    warnings: list[str]


def list_versions(folder: str, storage: Storage) -> list[Version]:
    """The versions, oldest first. It only reads, so it takes no lock."""
    root = _versioned_root(folder, storage)
    states, current = VersionStates.read(root), _current(root)

    def describe(name: str) -> Version:
        date, pinned = date_of(name), name in states.pinned
        try:
            stats = _whole(root, name).stats()
        except TokenloomError:
            return Version(name, date, None, None, VersionState.DAMAGED, pinned)
        state = VersionState.ROLLED_BACK if name in states.rolled_back else VersionState.EARLIER
        state = VersionState.CURRENT if name == current else state
        return Version(name, date, stats.rows_written, stats.tokens, state, pinned)

    return in_parallel(describe, version_names(root))


def rollback(folder: str, version: str | None, storage: Storage) -> Rollback:
    """Points LATEST at `version`, and records the versions after it as rolled back.

    Without a version it goes one back, unless it finds that a killed rollback has done so.
    """
    url, named = split_version(folder)
    if named:
        raise UsageError(f"Name the output, then the version: rollback {redact(url)} {named}")
    root = _versioned_root(url, storage)
    with root.locked():
        if version or not (done := _killed_after_commit(root)):
            done = _go_back(root, version)
        # LATEST has moved, so the rollback has succeeded even if this fails.
        with contextlib.suppress(OSError):
            root.clear_scratch()
            storage.remove([join(root.root, _UNREPORTED)])
    return done


def _killed_after_commit(root: OutputRoot) -> Rollback | None:
    if _UNREPORTED not in root.files:
        return None
    try:
        done = msgspec.json.decode(root.storage.read(join(root.root, _UNREPORTED)), type=Rollback)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if done.current != _current(root):
        return None
    again = "An interrupted rollback had gone back to it already. Repeat this to go further back."
    return replace(done, warnings=[*done.warnings, again])


def _go_back(root: OutputRoot, version: str | None) -> Rollback:
    states, current = VersionStates.read(root), _current(root)
    target = _existing(root, version) if version else _one_before(root, current, states)
    pointers = pointers_to(target, _whole(root, target).manifest)
    passed = [name for name in version_names(root) if target < name <= (current or name)]
    states.rolled_back.pop(target, None)
    fingerprints = {name: _fingerprint(root, name) for name in passed}
    states.rolled_back |= {name: known or "" for name, known in fingerprints.items()}
    warnings = [
        f"{name} is damaged or was made by another release, so refresh cannot recognise its "
        "input. Mend the input before the next refresh, or that will publish it again."
        for name, known in fingerprints.items()
        if not known
    ]
    done = Rollback(target, passed, warnings)
    root.storage.write(join(root.root, _UNREPORTED), to_json(done))
    _commit(root, {VERSIONS_FILE: to_json(states), **pointers})
    return done


def pin(folder: str, version: str, storage: Storage, undo: bool = False) -> list[str]:
    """Returns the versions that are pinned afterwards."""
    root = _versioned_root(folder, storage)
    with root.locked():
        states = VersionStates.read(root)
        # A pin can be undone even if its version was deleted by hand.
        name = version if undo and version in states.pinned else _existing(root, version)
        states.pinned = sorted({*states.pinned} - {name} if undo else {*states.pinned, name})
        _commit(root, {VERSIONS_FILE: to_json(states)})
    return states.pinned


def split_version(folder: str) -> tuple[str, str | None]:
    """The output's root, and the version that `folder` names in it, if any.

    >>> split_version("/out/2026-03-01T020000Z"), split_version("/out/LATEST")
    (('/out', '2026-03-01T020000Z'), ('/out', None))
    """
    url = canonical_url(folder).removesuffix(f"/{LATEST}")
    root, _, name = url.rpartition("/")
    return (root, name) if is_version(name) else (url, None)


def _versioned_root(folder: str, storage: Storage) -> OutputRoot:
    """The folder of versions. It is checked before locking, which would create a mistyped one."""
    root = OutputRoot(split_version(folder)[0], storage)
    root.list_files()
    if MANIFEST in root.files:
        raise TokenloomError(
            f"{redact(root.root)} is a single output, which `tokenloom run` replaces in place. "
            "Only `tokenloom refresh` keeps versions."
        )
    if not version_names(root):
        raise TokenloomError(
            f"{redact(root.root)} has no versions. Name the `output` of a recipe that "
            "`tokenloom refresh` has run."
        )
    return root


def _current(root: OutputRoot) -> str | None:
    """The version that LATEST names, or None if that file is missing or damaged."""
    content = root.storage.read(join(root.root, LATEST)) if LATEST in root.files else b""
    name = content.decode(errors="replace").strip()
    return name if is_version(name) else None


def _existing(root: OutputRoot, version: str) -> str:
    """The name of an existing version, given by that name or by its path."""
    name, names = os.path.basename(version.rstrip("/")), version_names(root)
    if name not in names:
        raise TokenloomError(
            f'{redact(root.root)} has no version "{redact(version)}". '
            f"Its versions, newest first: {listed(reversed(names))}."
        )
    return name


def _one_before(root: OutputRoot, current: str | None, states: VersionStates) -> str:
    if not current:
        raise TokenloomError(
            f"{redact(join(root.root, LATEST))} does not name a version, so name the one to go "
            f"back to: {listed(reversed(version_names(root)))}."
        )
    earlier = [it for it in version_names(root) if it < current and it not in states.rolled_back]
    if not earlier:
        raise TokenloomError(
            f"{redact(root.root)} has no version before {current} to go back to. Mend the input "
            "and refresh. A `keep` of 2 or more leaves one for the next time."
        )
    return earlier[-1]


def _whole(root: OutputRoot, name: str) -> Output:
    """Opens a version, and raises if a file is missing or has the wrong size. It reads no shard."""
    output = Output.open(join(root.root, name), root.storage)
    sizes = {shard.path: shard.size for shard in output.manifest.shards}
    for path in output.manifest.checksums:
        file = root.files.get(f"{name}/{path}")
        if not file or file.size != sizes.get(path, file.size):
            raise TokenloomError(
                f"{redact(output.url(path))} is {'damaged' if file else 'missing'}, so {name} is "
                "not whole. Name another version: `tokenloom versions` lists them."
            )
    return output


def _fingerprint(root: OutputRoot, name: str) -> str | None:
    """The fingerprint that this release gives for that version's input, if it is known."""
    try:
        output = Output.open(join(root.root, name), root.storage)
        origins = Origins.of_output(output)
    except (TokenloomError, FileNotFoundError):
        return None
    is_comparable = origins and origins.index.logic_version == LOGIC_VERSION
    return output.manifest.fingerprint if is_comparable else None


def _commit(root: OutputRoot, contents: dict[str, bytes]) -> None:
    placements = {path: root.stage(path, content) for path, content in contents.items()}
    root.check_lock()
    root.transaction.commit(placements, root.files, [])
