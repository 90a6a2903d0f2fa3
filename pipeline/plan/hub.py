"""The files and splits of a dataset on the Hub, as `datasets.load_dataset` would choose them."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, TypeVar

import msgspec

from tokenloom.pipeline.plan.split_names import SPLIT_NAME, is_held_out, purpose_of, splits_by_names
from tokenloom.transforms.core.errors import TokenloomError, UsageError, printable
from tokenloom.transforms.core.suffixes import FORMATS, JSON, formats_named_by
from tokenloom.transforms.storage import File, Storage, join
from tokenloom.transforms.storage.listing import Listing
from tokenloom.transforms.storage.store import shown
from tokenloom.transforms.units import TRAIN

T = TypeVar("T")

_DATASET = re.compile(r"hf://datasets/[\w.-]+/[\w.-]+(@(refs/(convert|pr)/)?[^/]+)?")
# Beside other data, these describe it.
_METADATA = re.compile(r"(.*/)?metadata\.(csv|jsonl|parquet)")
_NEVER_DATA = re.compile(
    r"(.*/)?(\..*|__[^/]*/.*|(config|dataset_info|dataset_infos|dataset_dict)\.json)"
)
_LARGEST_CARD = 16 << 20
_MOST_NAMES_SHOWN = 20


class _CardSplit(msgspec.Struct):
    split: Annotated[str, msgspec.Meta(pattern=rf"\A{SPLIT_NAME}\Z")]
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
    files = _files_of(url, storage)
    return _listing(files, _chosen(_subsets_in(files, storage), subset_name, url), url)


def evaluation_files(url: str, storage: Storage) -> list[File]:
    """Those of the validation and test splits of every subset. With no such split, all of them."""
    files = _files_of(url, storage)
    subsets = _subsets_in(files, storage) or [_Subset()]
    listings = [_listing(files, subset, url) for subset in subsets]
    found = [(file, it.splits[file.url]) for it in listings for file in it.files]
    chosen = [file for file, split in found if is_held_out(split)]
    chosen = chosen or [file for file, split in found if purpose_of(split) != TRAIN]
    return list({file.url: file for file in chosen or [file for file, _ in found]}.values())


def _files_of(url: str, storage: Storage) -> dict[str, File]:
    files = {file.url.removeprefix(join(url, "")): file for file in storage.files_under(url)}
    if not files:
        raise TokenloomError(f"There is no dataset {shown(url)}. Check its name and revision.")
    return files


def _listing(files: dict[str, File], subset: _Subset, url: str) -> Listing:
    folder = posixpath.normpath(subset.data_dir or ".") + "/"
    folder = folder.removeprefix("./")
    below = {path[len(folder) :]: file for path, file in files.items() if path.startswith(folder)}
    paths = [path for path in below if not _NEVER_DATA.fullmatch(path)]
    if subset.data_files:
        splits = _by_card(subset, paths, url)
    else:
        splits = splits_by_names(paths, _formats_of) or {TRAIN: paths}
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


def _subsets_in(files: dict[str, File], storage: Storage) -> list[_Subset]:
    """The `configs` of .huggingface.yaml, or else those in the header of the card."""
    for name in (".huggingface.yaml", "README.md"):
        if name in files and (subsets := _configs_of(files[name], storage)) is not None:
            return subsets
    return []


def _configs_of(card: File, storage: Storage) -> list[_Subset] | None:
    import yaml
    from huggingface_hub.repocard import REGEX_YAML_BLOCK

    text = storage.read_range(card, 0, _LARGEST_CARD).decode("utf-8-sig", "replace")
    if card.url.endswith(".md"):
        text = header[2] if (header := REGEX_YAML_BLOCK.search(text)) else ""
    try:
        metadata = msgspec.convert(yaml.safe_load(text) or {}, dict[object, object])
        return msgspec.convert(metadata.get("configs"), list[_Subset] | None)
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
    raise UsageError(
        f"{shown(url)} has no {lacks}. Name one with --subset: {names}."
        " In a source, the key is subset."
    )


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


def _formats_of(path: str) -> list[str]:
    """The formats that a file's name suggests.

    `datasets` reads JSON and JSON Lines as one format.
    """
    return [JSON[0] if name in JSON else name for name in formats_named_by(path)]


def _commonest_format(paths: Collection[str]) -> str | None:
    data = [path for path in paths if _formats_of(path) and not _METADATA.fullmatch(path)]
    counts = Counter(name for path in data or paths for name in _formats_of(path))
    return max(FORMATS.values(), key=counts.__getitem__) if counts else None
