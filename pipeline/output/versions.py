"""The dated versions that `refresh` makes: their names, their marks, and which `keep` removes."""

import datetime

import msgspec

from tokenloom.pipeline.output.folder import MANIFEST, VERSION_NAME, DamagedOutput, Output
from tokenloom.pipeline.output.workspace import OutputRoot, Workspace
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import join, redact

# Beside LATEST, because .tokenloom/ is safe to delete and this is not.
MARKS = "versions.json"
_NAME_FORMAT = "%Y-%m-%dT%H%M%SZ"


class Marks(msgspec.Struct):
    """What `pin` and `rollback` have noted. The file exists once either has been used."""

    pinned: list[str] = []
    # The manifest's fingerprint, by version. An entry outlives its version, so that the same input
    # stays held back.
    rolled_back: dict[str, str] = {}

    @classmethod
    def read(cls, root: OutputRoot) -> "Marks":
        if MARKS not in root.files:
            return cls()
        url = join(root.root, MARKS)
        try:
            return msgspec.json.decode(root.storage.read(url), type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise TokenloomError(
                f"{redact(url)} is damaged ({error}). Mend it, or delete it to forget every pin "
                "and rollback."
            ) from None


def version_names(root: OutputRoot) -> list[str]:
    """Of the versions that have a manifest, oldest first."""
    places = (path.partition("/") for path in root.files)
    return sorted(name for name, _, rest in places if rest == MANIFEST and is_version(name))


def is_version(name: str) -> bool:
    return bool(VERSION_NAME.fullmatch(name))


def date_of(version: str) -> datetime.datetime:
    """
    >>> date_of("2026-03-01T020000Z").isoformat()
    '2026-03-01T02:00:00+00:00'
    """
    return datetime.datetime.strptime(version, _NAME_FORMAT).replace(tzinfo=datetime.UTC)


def next_version(root: OutputRoot) -> str:
    """Now, or a second after the newest name in use, so that names always sort by age."""
    folders = {path.partition("/")[0] for path in root.files}
    used = sorted(filter(is_version, folders | Marks.read(root).rolled_back.keys()))
    after = [date_of(newest) + datetime.timedelta(seconds=1) for newest in used[-1:]]
    return max([datetime.datetime.now(datetime.UTC), *after]).strftime(_NAME_FORMAT)


def expired_files(workspace: Workspace, keep: int) -> list[str]:
    """The files of all but `keep` versions and the pinned ones.

    The current version counts as the newest, and those that were rolled back as the oldest.
    """
    current = workspace.previous.manifest.version if workspace.previous else None
    marks = Marks.read(workspace)
    names = [it for it in version_names(workspace) if it == current or it not in marks.pinned]
    names.sort(key=lambda name: (name == current, name not in marks.rolled_back))
    stale = []
    for name in names[: max(0, len(names) - keep)]:
        if name in marks.pinned:
            continue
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
