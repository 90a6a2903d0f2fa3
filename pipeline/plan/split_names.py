"""The splits that the names of files and folders stand for, by the words that `datasets` knows."""

import re
from collections.abc import Callable

from tokenloom.transforms.units import TRAIN

SPLIT_NAME = r"\w+(?:\.\w+)*"
_SHARD = re.compile(rf"data/({SPLIT_NAME})-\d{{5}}-of-\d{{5}}[^/]*\.[^/]*")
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
# What a split's plain name may have around it: "split=test", "test-00000-of-00002.parquet".
_AROUND_A_NAME = re.compile(r"^split=|[-._ 0-9]*(of[-0-9]*)?(\..*)?$")


def splits_by_names(
    paths: list[str], is_data: Callable[[str], object] = bool
) -> dict[str, list[str]]:
    """The paths of each split. Empty where no name says one.

    >>> splits_by_names(["my_train.csv", "dev1.csv", "contest.csv"])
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
            and any(map(is_data, found))
        }
    # `datasets` would put train/dev_tools/ into validation too.
    own = {it for it in splits.get(TRAIN, ()) if plain_purpose_of(it) == TRAIN}
    return {
        split: kept
        for split, found in splits.items()
        if (kept := [it for it in found if split == TRAIN or it not in own])
    }


def plain_purpose_of(path: str) -> str | None:
    """What a folder or a file says whose whole name is a split's. Holding out wins.

    >>> [plain_purpose_of(it) for it in ("Test/train.csv", "split=train/0.csv", "dev_tools/a.csv")]
    ['test', 'train', None]
    """
    names = {_AROUND_A_NAME.sub("", it) for it in path.lower().split("/")}
    found = [split for split, own in _SPLIT_WORDS.items() if set(own.split("|")) & names]
    return found[-1] if found else None


def purpose_of(path: str) -> str | None:
    """Train, validation or test: what a plain name says, or else a word in the nearest name.

    >>> [purpose_of(it) for it in ("test_sft", "extra_train", "train/dev.csv", "val/0.csv", "a")]
    ['test', 'train', 'validation', 'validation', None]
    """
    names = path.lower().split("/")
    if (plain := plain_purpose_of(path)) not in (None, TRAIN):
        return plain
    # Below train/, a folder such as dev_tools/ is a topic.
    for name in names[-1:] if plain else reversed(names):
        words = re.split(r"[-._ 0-9=]", name)
        for split, own in _SPLIT_WORDS.items():
            if any(word in words for word in own.split("|")):
                return split
    return plain


def is_held_out(path: str) -> bool:
    return purpose_of(path) not in (None, TRAIN)
