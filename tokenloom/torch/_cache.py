"""The cache of decoded shards. Those that nobody has opened for three days are removed.

Each split has a folder, where `datasets` also keeps its own cache files. An empty file in it is
touched on opening and stays locked until that process ends. Versions share shards as hard links.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from tokenloom.pipeline.output.lock import file_lock
from tokenloom.pipeline.output.manifest import Shard
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.encoders.staged import cache_folder
from tokenloom.transforms.storage import Storage

_SECONDS_KEPT = 3 * 24 * 3600
_CLAIM = "tokenloom.claim"
# Never closed, since workers and `to_datasets` use the files after their TokenDataset is gone.
_held: dict[Path, IO[str]] = {}


def cached_paths(shards: Sequence[Shard], cache: str | os.PathLike[str] | None) -> list[str]:
    """The path of each shard's decoded copy, which may not be there yet."""
    root = Path(cache).expanduser().absolute() if cache else cache_folder("shards")
    # The manifest is not trusted with a file's name.
    names = [f"{hashlib.sha256(shard.sha256.encode()).hexdigest()[:32]}.arrow" for shard in shards]
    folder = root / fingerprint(names)
    root.mkdir(parents=True, exist_ok=True)
    # A cache that is read-only, or another user's, still serves what it holds.
    with contextlib.suppress(OSError), file_lock(root / "claims.lock"):
        _hold(folder)
        others = [claim.parent for claim in root.glob(f"*/{_CLAIM}") if claim.parent != folder]
        _share(set(names), others, folder)
        for other in filter(_has_expired, others):
            shutil.rmtree(other, ignore_errors=True)
    return [str(folder / name) for name in names]


def _hold(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / _CLAIM).touch()
    file = (folder / _CLAIM).open()
    fcntl.flock(file, fcntl.LOCK_SH)
    if earlier := _held.get(folder):
        earlier.close()
    _held[folder] = file


def _share(names: set[str], others: list[Path], folder: Path) -> None:
    for other in others:
        for name in names.intersection(os.listdir(other)).difference(os.listdir(folder)):
            Storage().link(str(other / name), str(folder / name))


def _has_expired(folder: Path) -> bool:
    try:
        with (folder / _CLAIM).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return time.time() - os.fstat(file.fileno()).st_mtime > _SECONDS_KEPT
    except OSError:
        return False
