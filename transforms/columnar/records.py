"""Simple records: flat ones whose texts are strings that need no check, held as columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.ragged import Flags, Ints
from tokenloom.transforms.core.records import (
    Completion,
    Document,
    Pair,
    RawRecords,
    Record,
    Records,
)
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.normalize import is_read, normalize
from tokenloom.transforms.normalize.messages import holds_messages
from tokenloom.transforms.normalize.normalizer import RecordReader
from tokenloom.transforms.normalize.roles import matches

# The roles of a simple record's texts.
ROLES = {
    Task.SFT: ("prompt", "completion"),
    Task.PREFERENCE: ("prompt", "chosen", "rejected"),
    Task.TEXT: ("text",),
}
# msgspec takes no name that JSON spells with an escape.
_USUAL_NAME = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]+')
# What `str.isspace` accepts.
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


def record_of(*texts: str) -> Record:
    """The canonical record with these texts, in the order of `ROLES`."""
    if len(texts) == 1:
        return Document(*texts)
    sides = [Completion(texts[0], answer) for answer in texts[1:]]
    return Pair(*sides) if len(sides) == 2 else sides[0]


@dataclass(frozen=True)
class SimpleLayout:
    """The fields of a unit's simple records, as `normalize` read one of them."""

    # Those that hold the texts, in the order of `ROLES`.
    texts: tuple[str, ...]
    # Those that may hold any number, string or flag, since nothing reads them.
    unread: tuple[str, ...]
    # Those that only --where and --set read. They may also hold lists of such values.
    spent: tuple[str, ...]
    # Those that would be read if they had a value, such as "system".
    null: tuple[str, ...]
    # What each such record adds to the statistics.
    unused_fields: frozenset[str]
    counters: dict[str, int]

    @staticmethod
    def find(sample: list[dict[str, Any]], input: Input, task: Task) -> "SimpleLayout | None":
        """That of the first simple record among those with the most common fields."""
        counts = Counter(map(frozenset, sample))
        usual = sorted(sample, key=lambda record: -counts[frozenset(record)])
        return next(filter(None, (_layout_of(record, input, task) for record in usual)), None)


def _layout_of(record: dict[str, Any], input: Input, task: Task) -> SimpleLayout | None:
    if not all(isinstance(name, str) and _USUAL_NAME.fullmatch(name) for name in record):
        return None
    read = normalize(RawRecords([record], [1], [], 1), input.columns, task, input.shaping)
    if not read.values:
        return None
    reader = RecordReader(input.columns, task, input.shaping)
    found = reader.read(record)[1]
    names = tuple(getattr(found.fields, role) for role in ROLES[task])
    texts: list[Any] = [record.get(name) if name else None for name in names]
    if set(map(type, texts)) != {str} or read.values != [record_of(*texts)]:
        return None
    # What --where or --set has read may have any name, if the names alone decide the layout.
    spent: set[str] = set()
    is_shaped = bool(input.shaping.where or input.shaping.set)
    best = matches(tuple(record), input.columns, reader.reading)[:1]
    if is_shaped and best and best[0].layout is found.layout and not found.layout.fits:
        spent = set(best[0].unused) & set(input.shaping.used_fields) - set(names)
        spent -= {*best[0].media, *best[0].arguments}
    shaping = replace(input.shaping, map=None, where=None, set=())
    others = [name for name in record if name not in names and name not in spent]
    null = tuple(name for name in others if is_read(name, input.columns, shaping))
    if any(record[name] is not None for name in null) or len(set(names)) < len(names):
        return None
    if any(isinstance(record[name], dict | list) for name in others):
        return None
    unread = tuple(name for name in others if name not in null)
    return SimpleLayout(names, unread, tuple(spent), null, read.unused_fields, read.counters)


def are_simple(texts: Sequence[pa.LargeStringArray]) -> Flags:
    """The rows in which no text is null or blank, or is messages that were stored as JSON."""
    simple = np.ones(len(texts[0]), bool)
    for column in texts:
        usual = matching(column, f"^[{WHITESPACE}]*[^[{{{WHITESPACE}]")
        doubtful = np.flatnonzero(simple & ~usual)
        simple[doubtful] = [
            bool(text and not text.isspace() and not holds_messages(text))
            for text in column.take(doubtful).to_pylist()
        ]
    return simple


def matching(texts: pa.LargeStringArray, pattern: str) -> Flags:
    found: Flags = pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(False)
    return found


@dataclass(frozen=True)
class SimpleRecords:
    layout: SimpleLayout
    # A column for each of `layout.texts`.
    texts: Sequence[pa.LargeStringArray]
    # No other record is on any of these lines.
    lines: Ints

    def filter(self, keep: Flags) -> "SimpleRecords":
        if keep.all():
            return self
        return SimpleRecords(self.layout, [it.filter(keep) for it in self.texts], self.lines[keep])

    def __iter__(self) -> Iterator[Record]:
        return map(record_of, *(column.to_pylist() for column in self.texts))

    def counted_in(self, others: Records) -> Records:
        """The other records of the unit, with the unused fields and the counters of all."""
        counters = Counter({code: n * len(self.lines) for code, n in self.layout.counters.items()})
        return replace(
            others,
            unused_fields=others.unused_fields | self.layout.unused_fields,
            counters=dict(counters + Counter(others.counters)),
        )
