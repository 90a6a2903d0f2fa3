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
    return splits


def purpose_of(path: str) -> str | None:
    """Train, validation or test: what a split's or a file's name says, or else its nearest folder.

    >>> [purpose_of(it) for it in ("test_sft", "extra_train", "train/dev.csv", "val/0.csv", "a")]
    ['test', 'train', 'validation', 'validation', None]
    """
    for name in reversed(path.lower().split("/")):
        words = re.split(r"[-._ 0-9=]", name)
        for split, own in _SPLIT_WORDS.items():
            if any(word in words for word in own.split("|")):
                return split
    return None


def is_held_out(path: str) -> bool:
    return purpose_of(path) not in (None, TRAIN)
