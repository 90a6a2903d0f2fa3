"""Puts small files together, so that 20,000 of them do not make 20,000 units and shards.

Where a group ends depends on the name and size of its last file, not on its position. So a file
that is added, changed or removed redoes its own group and leaves the others as they were.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from tokenloom.transforms.storage import File
from tokenloom.transforms.units import MOST_FILES_APART, Input

# A file is small below this share of a unit. A group has about the next share, or this many files.
_SMALL, _GROUP_SHARE, _GROUP_FILES = 1 / 64, 1 / 4, 256


def group_small_files(inputs: Sequence[Input], unit_size: int) -> list[Input]:
    """The same files in the same order, without the empty ones, and numbered anew."""
    filled = [input for input in inputs if input.file.size]
    groups = _groups(filled, unit_size) if len(filled) > MOST_FILES_APART else filled
    return [it if it.position == at else replace(it, position=at) for at, it in enumerate(groups)]


def _groups(inputs: list[Input], unit_size: int) -> Iterator[Input]:
    def kind(input: Input) -> tuple[bool, str | None, str]:
        return input.file.size < _SMALL * unit_size, input.source, input.split

    for (is_small, *_), alike in groupby(inputs, kind):
        if not is_small:
            yield from alike
            continue
        group: list[Input] = []
        size = 0
        for input in alike:
            group.append(input)
            size += input.file.size
            if size >= unit_size or _ends_a_group(input.file, unit_size):
                yield _as_one(group)
                group, size = [], 0
        if group:
            yield _as_one(group)


def _ends_a_group(file: File, unit_size: int) -> bool:
    chance = max(file.size / (_GROUP_SHARE * unit_size), 1 / _GROUP_FILES)
    return zlib.crc32(ascii(file.url.split("/")[-3:]).encode()) < chance * 2**32


def _as_one(group: list[Input]) -> Input:
    return replace(group[0], further_files=tuple(input.file for input in group[1:]))
