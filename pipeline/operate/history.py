"""The history of an output that `refresh` keeps: listing its versions, going back, and pinning."""

import datetime
import os
from dataclasses import dataclass
from enum import StrEnum, auto

from tokenloom.pipeline.output.folder import LATEST, MANIFEST, Output
from tokenloom.pipeline.output.manifest import to_json
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.output.versions import MARKS, Marks, date_of, is_version, version_names
from tokenloom.pipeline.output.workspace import OutputRoot
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.report.terminal import listed
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.core.rules import LOGIC_VERSION
from tokenloom.transforms.storage import Storage, canonical_url, join, redact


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
    # The versions that this command marked, whose input `refresh` will not publish again.
    rolled_back: list[str]
    warnings: list[str]


def list_versions(folder: str, storage: Storage) -> list[Version]:
    """Oldest first. It only reads, so it needs no lock."""
    root = _versioned_root(folder, storage)
    marks, current = Marks.read(root), _current(root)

    def describe(name: str) -> Version:
        date, pinned = date_of(name), name in marks.pinned
        try:
            stats = _whole(root, name).stats()
        except TokenloomError:
            return Version(name, date, None, None, VersionState.DAMAGED, pinned)
        state = VersionState.ROLLED_BACK if name in marks.rolled_back else VersionState.EARLIER
        state = VersionState.CURRENT if name == current else state
        return Version(name, date, stats.rows_written, stats.tokens, state, pinned)

    return in_parallel(describe, version_names(root))


def rollback(folder: str, version: str | None, storage: Storage) -> Rollback:
    """Points LATEST at `version`, and marks the versions that it goes back over."""
    url, named = split_version(folder)
    if named:
        raise UsageError(f"Name the output, then the version: rollback {redact(url)} {named}")
    root = _versioned_root(url, storage)
    with root.locked():
        marks, current = Marks.read(root), _current(root)
        target = _existing(root, version) if version else _one_before(root, current, marks)
        _whole(root, target)
        passed = [name for name in version_names(root) if target < name <= (current or name)]
        marks.rolled_back.pop(target, None)
        fingerprints = {name: _fingerprint(root, name) for name in passed}
        marks.rolled_back |= {name: known or "" for name, known in fingerprints.items()}
        _commit(root, {MARKS: to_json(marks), LATEST: f"{target}\n".encode()})
    warnings = [
        f"{name} is damaged or was made by another release, so refresh cannot recognise its "
        "input. Mend the input before the next refresh, or that will publish it again."
        for name, known in fingerprints.items()
        if not known
    ]
    return Rollback(target, passed, warnings)


def pin(folder: str, version: str, storage: Storage, undo: bool = False) -> list[str]:
    """Returns the versions that are pinned afterwards."""
    root = _versioned_root(folder, storage)
    with root.locked():
        marks = Marks.read(root)
        # A pin can be undone even if its version was deleted by hand.
        name = version if undo and version in marks.pinned else _existing(root, version)
        marks.pinned = sorted({*marks.pinned} - {name} if undo else {*marks.pinned, name})
        _commit(root, {MARKS: to_json(marks)})
    return marks.pinned


def split_version(folder: str) -> tuple[str, str | None]:
    """The output's root, and the version that `folder` names in it, if any.

    >>> split_version("/out/2026-03-01T020000Z"), split_version("/out/LATEST")
    (('/out', '2026-03-01T020000Z'), ('/out', None))
    """
    url = canonical_url(folder).removesuffix(f"/{LATEST}")
    root, _, name = url.rpartition("/")
    return (root, name) if is_version(name) else (url, None)


def _versioned_root(folder: str, storage: Storage) -> OutputRoot:
    """Checked before the lock is taken, which would leave a folder in a mistyped place."""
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
    """None where LATEST is missing or damaged, which a rollback mends."""
    content = root.storage.read(join(root.root, LATEST)) if LATEST in root.files else b""
    name = content.decode(errors="replace").strip()
    return name if is_version(name) else None


def _existing(root: OutputRoot, version: str) -> str:
    """The version's name. A shell's completion gives its path, which will do."""
    name, names = os.path.basename(version.rstrip("/")), version_names(root)
    if name not in names:
        raise TokenloomError(
            f'{redact(root.root)} has no version "{redact(version)}". '
            f"Its versions, newest first: {listed(reversed(names))}."
        )
    return name


def _one_before(root: OutputRoot, current: str | None, marks: Marks) -> str:
    if not current:
        raise TokenloomError(
            f"{redact(join(root.root, LATEST))} does not name a version, so name the one to go "
            f"back to: {listed(reversed(version_names(root)))}."
        )
    earlier = [it for it in version_names(root) if it < current and it not in marks.rolled_back]
    if not earlier:
        raise TokenloomError(
            f"{redact(root.root)} has no version before {current} to go back to. Mend the input "
            "and refresh. A `keep` of 2 or more leaves one for the next time."
        )
    return earlier[-1]


def _whole(root: OutputRoot, name: str) -> Output:
    """Judges by the listing, so that going back takes seconds however large the version is."""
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
