"""The files and splits of a dataset on the Hub, as `datasets.load_dataset` would choose them."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, TypeVar

import msgspec

from tokenloom.transforms.core.errors import TokenloomError, UsageError, printable
from tokenloom.transforms.core.units import TRAIN
from tokenloom.transforms.storage import File, Storage, join
from tokenloom.transforms.storage.listing import Listing
from tokenloom.transforms.storage.store import shown

T = TypeVar("T")

_DATASET = re.compile(r"hf://datasets/[\w.-]+/[\w.-]+(@(refs/(convert|pr)/)?[^/]+)?")
_SPLIT_NAME = r"\w+(?:\.\w+)*"
_SHARD = re.compile(rf"data/({_SPLIT_NAME})-\d{{5}}-of-\d{{5}}[^/]*\.[^/]*")
_SPLIT_WORDS = {
    TRAIN: "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
# Where a split's word can stand: in a folder's name or, failing that, in a file's.
_WORD_PLACES = (
    r"(^|[-._ 0-9/])({})([-._ 0-9][^/]*)?/",
    r"(^|[-._ 0-9/])({})[-._ 0-9][^/]*$",
)
# By suffix. Where formats are equally common, the earlier one is the data.
_FORMATS = {
    "parquet": "parquet",
    "arrow": "arrow",
    "jsonl": "json",
    "json": "json",
    "ndjson": "json",
    "csv": "csv",
    "xlsx": "xlsx",
    "txt": "text",
    "tsv": "tsv",
}
_NEVER_DATA = re.compile(
    r"(.*/)?(\..*|__[^/]*/.*|(config|dataset_info|dataset_infos|dataset_dict)\.json)"
)
_LARGEST_CARD = 16 << 20
_MOST_NAMES_SHOWN = 20


class _CardSplit(msgspec.Struct):
    split: Annotated[str, msgspec.Meta(pattern=rf"\A{_SPLIT_NAME}\Z")]
    path: str | list[str]


class _Subset(msgspec.Struct):
    """An entry under `configs` in a dataset's card."""

    config_name: str | int = "default"
    data_files: str | list[str | _CardSplit] | None = None
    data_dir: str | None = None
    default: bool = False


def is_dataset(url: str) -> bool:
    """
    >>> is_dataset("hf://datasets/acme/chats@v2"), is_dataset("hf://datasets/acme/chats/data")
    (True, False)
    """
    return _DATASET.fullmatch(url) is not None


def list_dataset(url: str, subset_name: str | None, storage: Storage) -> Listing:
    files = {file.url.removeprefix(join(url, "")): file for file in storage.files_under(url)}
    if not files:
        raise TokenloomError(f"There is no dataset {shown(url)}. Check its name and revision.")
    subset = _chosen(_subsets_in(files.get("README.md"), storage), subset_name, url)
    folder = posixpath.normpath(subset.data_dir or ".") + "/"
    folder = folder.removeprefix("./")
    below = {path[len(folder) :]: file for path, file in files.items() if path.startswith(folder)}
    paths = [path for path in below if not _NEVER_DATA.fullmatch(path)]
    splits = _by_card(subset, paths, url) if subset.data_files else _by_names(paths)
    data_format = _commonest_format(splits.get(TRAIN) or next(iter(splits.values())))
    if data_format is None:
        raise TokenloomError(
            f"{shown(url)} has no data file that can be read. Loading scripts are not run, and "
            f"archives are not unpacked. If it has a Parquet copy, name those files: "
            f"{shown(url.partition('@')[0])}@refs/convert/parquet/SUBSET/train"
        )
    # A file that is in two splits is held out of training.
    split_of = {
        path: split
        for split in sorted(splits, key=lambda split: split != TRAIN)
        for path in splits[split]
        if data_format in _formats_of(path)
    }
    # What a card leaves out belongs to other subsets, and is not worth a word.
    seen = {path for chosen in splits.values() for path in chosen} if subset.data_files else paths
    return Listing(
        files=[below[path] for path in split_of],
        skipped=sorted(below[path].url for path in seen if path not in split_of),
        splits={below[path].url: split for path, split in split_of.items()},
    )


def _subsets_in(card: File | None, storage: Storage) -> list[_Subset]:
    import yaml
    from huggingface_hub.repocard import REGEX_YAML_BLOCK

    text = storage.read_range(card, 0, _LARGEST_CARD).decode("utf-8-sig", "replace") if card else ""
    if not card or not (header := REGEX_YAML_BLOCK.search(text)):
        return []
    try:
        metadata = msgspec.convert(yaml.safe_load(header[2]) or {}, dict[object, object])
        return msgspec.convert(metadata.get("configs") or [], list[_Subset])
    except (yaml.YAMLError, ValueError, msgspec.ValidationError, RecursionError) as error:
        raise TokenloomError(
            f"The header of {shown(card.url)} cannot be read: "
            f"{printable(' '.join(str(error).split()))}. Name the dataset's files with a glob."
        ) from None


def _chosen(subsets: list[_Subset], name: str | None, url: str) -> _Subset:
    by_name = {str(subset.config_name): subset for subset in subsets or [_Subset()]}
    defaults = [key for key, it in by_name.items() if it.default or len(by_name) == 1]
    if subset := by_name.get(name or next(iter(defaults), "default")):
        return subset
    names = printable(", ".join(list(by_name)[:_MOST_NAMES_SHOWN]))
    if len(by_name) > _MOST_NAMES_SHOWN:
        names += f" and {len(by_name) - _MOST_NAMES_SHOWN} more"
    lacks = f'subset "{printable(name)}"' if name else "default subset"
    raise UsageError(f"{shown(url)} has no {lacks}. Name one with --subset: {names}.")


def _by_card(subset: _Subset, paths: list[str], url: str) -> dict[str, list[str]]:
    from fsspec.utils import glob_translate

    splits: dict[str, list[str]] = {}
    for entry in _as_list(subset.data_files or []):
        split, globs = (TRAIN, entry) if isinstance(entry, str) else (entry.split, entry.path)
        for glob in _as_list(globs):
            # Cards write "**.csv" for "**/*.csv", which fsspec refuses.
            regular = re.sub(r"\*{2,}(?=[^/*])", "**/*", posixpath.normpath(glob))
            regular = re.sub(r"(?<=[^/*])\*{2,}", "*", regular)
            if not (found := list(filter(re.compile(glob_translate(regular)).match, paths))):
                raise TokenloomError(
                    f'The card of {shown(url)} names "{printable(glob)}" for the split {split}, '
                    "and no file matches that. Name the dataset's files with a glob."
                )
            splits.setdefault(split, []).extend(found)
    return splits or {TRAIN: []}


def _as_list(value: str | list[T]) -> Sequence[T | str]:
    return [value] if isinstance(value, str) else value


def _by_names(paths: list[str]) -> dict[str, list[str]]:
    """
    >>> _by_names(["my_train.csv", "dev1.csv", "contest.csv"])
    {'train': ['my_train.csv'], 'validation': ['dev1.csv']}
    """
    splits: dict[str, list[str]] = {}
    for shard in filter(None, map(_SHARD.fullmatch, paths)):
        splits.setdefault(shard[1], []).append(shard[0])
    for place in _WORD_PLACES:
        splits = splits or {
            split: found
            for split, words in _SPLIT_WORDS.items()
            if (found := [it for it in paths if re.search(place.format(words), it)])
            and _commonest_format(found)
        }
    return splits or {TRAIN: paths}


def _formats_of(path: str) -> list[str]:
    suffixes = posixpath.basename(path).lower().split(".")[1:]
    return [_FORMATS[suffix] for suffix in suffixes if suffix in _FORMATS]


def _commonest_format(paths: Collection[str]) -> str | None:
    counts = Counter(name for path in paths for name in _formats_of(path))
    return max(_FORMATS.values(), key=counts.__getitem__) if counts else None
