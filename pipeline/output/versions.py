"""The dated versions that `refresh` makes: their names, pins and rollbacks, and their expiry."""

import datetime

import msgspec

from tokenloom.pipeline.output.folder import LATEST, MANIFEST, VERSION_NAME, DamagedOutput, Output
from tokenloom.pipeline.output.manifest import Manifest
from tokenloom.pipeline.output.workspace import OutputRoot
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import join, redact

# Beside LATEST, because .tokenloom/ is safe to delete and this is not.
VERSIONS_FILE = "versions.json"
# Beside LATEST: it makes `datasets.load_dataset` open the current version, and not all of them
# joined. Unlike a README.md, it cannot be in the way of a user's own.
DATASETS_CONFIG = ".huggingface.yaml"
_NAME_FORMAT = "%Y-%m-%dT%H%M%SZ"


class VersionStates(msgspec.Struct):
    """The content of versions.json, which exists once `pin` or `rollback` has been used."""

    pinned: list[str] = []
    # The manifest's fingerprint, by version. An entry stays after its version is removed, so that
    # `refresh` still does not publish that input.
    rolled_back: dict[str, str] = {}

    @classmethod
    def read(cls, root: OutputRoot) -> "VersionStates":
        if VERSIONS_FILE not in root.files:
            return cls()
        url = join(root.root, VERSIONS_FILE)
        try:
            return msgspec.json.decode(root.storage.read(url), type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise TokenloomError(
                f"{redact(url)} is damaged ({error}). Mend it, or delete it to forget every pin "
                "and rollback."
            ) from None


def pointers_to(version: str, manifest: Manifest) -> dict[str, bytes]:
    """The files that make a version the current one, by path, with LATEST last."""
    config = manifest.datasets_config(f"{version}/")
    return {DATASETS_CONFIG: config.encode(), LATEST: f"{version}\n".encode()}


def restore_datasets_config(root: OutputRoot, current: Output) -> None:
    """Writes that file if it is missing or out of date, as after a command of release 0.2."""
    wanted = pointers_to(root.path_of(current.folder), current.manifest)[DATASETS_CONFIG]
    url = join(root.root, DATASETS_CONFIG)
    if DATASETS_CONFIG not in root.files or root.storage.read(url) != wanted:
        root.storage.write(url, wanted)


def version_names(root: OutputRoot) -> list[str]:
    """The names of the versions that have a manifest, oldest first."""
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
    """The name for a new version: now, or a second after the newest, so that names sort by age."""
    folders = {path.partition("/")[0] for path in root.files}
    used = sorted(filter(is_version, folders | VersionStates.read(root).rolled_back.keys()))
    after = [date_of(newest) + datetime.timedelta(seconds=1) for newest in used[-1:]]
    return max([datetime.datetime.now(datetime.UTC), *after]).strftime(_NAME_FORMAT)


def expired_files(workspace: OutputRoot, keep: int, current: str | None) -> list[str]:
    """The files of all but `keep` versions and the pinned ones.

    The current version counts as the newest, and those that were rolled back as the oldest.
    """
    states = VersionStates.read(workspace)
    names = [it for it in version_names(workspace) if it == current or it not in states.pinned]
    names.sort(key=lambda name: (name == current, name not in states.rolled_back))
    stale = []
    for name in names[: max(0, len(names) - keep)]:
        if name in states.pinned:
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
