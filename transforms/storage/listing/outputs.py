"""An output of tokenloom as an input: its manifest lists the shards, and LATEST the version."""

import msgspec

from tokenloom.transforms.core.choices import Profile
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import File, Storage, join
from tokenloom.transforms.storage.store import shown

_LARGEST_MANIFEST = 64 << 20
_LONGEST_VERSION = 64


class _Shard(msgspec.Struct):
    path: str
    split: str


class _Manifest(msgspec.Struct):
    format_version: int
    recipe: dict[str, object]
    shards: list[_Shard]


def output_shards(folder: str, found: list[File], storage: Storage) -> dict[File, str] | None:
    """The split of each shard of the current version. None if the folder is not an output."""
    by_url = {file.url: file for file in found}
    if latest := by_url.get(join(folder, "LATEST")):
        version = storage.read_range(latest, 0, _LONGEST_VERSION).decode(errors="replace")
        folder = join(folder, version.strip())
    if not (file := by_url.get(join(folder, "manifest.json"))):
        return None
    try:
        data = storage.read_range(file, 0, _LARGEST_MANIFEST)
        manifest = msgspec.json.decode(data, type=_Manifest)
    except (ValueError, RecursionError):
        return None
    if manifest.recipe.get("profile") != Profile.MESSAGES:
        raise TokenloomError(
            f"{shown(folder)} is an output that holds tokens, and an input must hold records. "
            "Name the files that it was made from, or write it with --profile messages."
        )
    splits = {join(folder, shard.path): shard.split for shard in manifest.shards}
    if missing := next((url for url in splits if url not in by_url), None):
        raise TokenloomError(
            f"{shown(missing)} is missing, but manifest.json lists it. Write that output again."
        )
    return {by_url[url]: split for url, split in splits.items()}
