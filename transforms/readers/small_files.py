"""Reads a group of small files as one unit."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.readers.units import UnitBytes
from tokenloom.transforms.units import FILE_SHIFT


def parse_group(contents: Sequence[UnitBytes], numbers: Mapping[str, int]) -> RawRecords:
    """The records of all the files. Each file's place in `numbers` goes into its lines."""
    group = RawRecords([], [], [], 0)
    offsets = {url: number << FILE_SHIFT for url, number in numbers.items()}
    counters: Counter[str] = Counter()
    for content in contents:
        raw, offset = content.parse(), offsets[content.url]
        group.values.extend(raw.values)
        group.lines.extend(line + offset for line in raw.lines)
        group.rejects.extend(
            msgspec.structs.replace(it, line=it.line + offset) for it in raw.rejects
        )
        counters.update(raw.counters)
        offsets[content.url] += raw.line_count
    group.counters.update(counters)
    return group
