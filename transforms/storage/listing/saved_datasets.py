"""Folders that `save_to_disk` wrote: state.json lists the shards, dataset_dict.json the splits."""

import json

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import File, Storage, join
from tokenloom.transforms.storage.store import shown

_LARGEST_INDEX = 16 << 20
_SPLIT_INDEX = "dataset_dict.json"


def saved_splits(url: str, files: list[File], storage: Storage) -> dict[str, str]:
    """The split of each file, if `url` is a saved `DatasetDict`. One further down is refused."""
    splits = {}
    for index in files:
        folder, _, name = index.url.rpartition("/")
        if name == _SPLIT_INDEX and (listed := _listed(index, "splits", storage)):
            if folder != url:
                refuse_several_splits(folder, [str(split) for split in listed])
                continue
            for split in map(str, listed):
                inside = [it.url for it in files if it.url.startswith(join(folder, split, ""))]
                if not inside:
                    raise _missing(join(folder, split), _SPLIT_INDEX)
                splits.update(dict.fromkeys(inside, split))
    return splits


def with_saved_order(files: list[File], storage: Storage) -> tuple[list[File], list[str]]:
    """Each saved dataset gives its own shards in its own order. Also returns what else it held."""
    by_url = {file.url: file for file in files}
    shards: dict[str, list[File]] = {}
    indexes = set()
    for file in files:
        folder, _, name = file.url.rpartition("/")
        if name == _SPLIT_INDEX and _listed(file, "splits", storage) is not None:
            indexes.add(file.url)
        elif name == "state.json" and (listed := _listed(file, "_data_files", storage)) is not None:
            shards[folder] = [_shard(folder, entry, by_url) for entry in listed]
    saved = set(shards)
    ordered: list[File] = []
    for file in files:
        folder = file.url.rpartition("/")[0]
        if folder in saved:
            ordered += shards.pop(folder, [])
        elif file.url not in indexes:
            ordered.append(file)
    return ordered, sorted(by_url.keys() - {file.url for file in ordered})


def _listed(file: File, key: str, storage: Storage) -> list[object] | None:
    """The list under `key` in an index file. None for a file that only has an index's name."""
    try:
        index = json.loads(storage.read_range(file, 0, _LARGEST_INDEX))
    except (ValueError, RecursionError):
        return None
    listed = index.get(key) if isinstance(index, dict) else None
    return listed if isinstance(listed, list) else None


def refuse_several_splits(folder: str, splits: list[str]) -> None:
    if len(splits) > 1:
        example = "train" if "train" in splits else splits[0]
        raise TokenloomError(
            f"{shown(folder)} holds the splits {shown(', '.join(splits))}, which would be mixed. "
            f"Name the ones to read, as in {shown(join(folder, example))}"
        )


def _shard(folder: str, entry: object, by_url: dict[str, File]) -> File:
    url = join(folder, str(entry.get("filename") if isinstance(entry, dict) else entry))
    if url not in by_url:
        raise _missing(url, "state.json")
    return by_url[url]


def _missing(url: str, index: str) -> TokenloomError:
    return TokenloomError(
        f"{shown(url)} is missing, although {index} beside it lists it. "
        "Name the whole folder, or save the dataset again."
    )
