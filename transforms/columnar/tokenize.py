"""Tokenizes a unit's simple records and its other ones, and puts the rows back in input order."""

from dataclasses import replace
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.transforms.columnar.hashes import hash_columns
from tokenloom.transforms.columnar.records import SimpleRecords, matching
from tokenloom.transforms.core.ragged import Flags, Ints, Ragged, ints, offsets_of
from tokenloom.transforms.core.records import Records
from tokenloom.transforms.core.rows import Tokenized
from tokenloom.transforms.encoders import long_texts
from tokenloom.transforms.encoders.literal import any_of
from tokenloom.transforms.encoders.text_column import TextColumn, utf8_of
from tokenloom.transforms.tokenize import RecordTokenizer
from tokenloom.transforms.tokenize.batch import SimpleExamples
from tokenloom.transforms.tokenize.hashes import hash_records, with_hash_columns, with_hashes


def tokenize_unit(
    tokenizer: RecordTokenizer, simple: SimpleRecords | None, others: Records
) -> Tokenized:
    """The rows of all records, with their hashes in the metadata."""
    if simple is None:
        tokenized = tokenizer.tokenize(others)
        return replace(tokenized, metadata=with_hashes(tokenized.metadata, others))
    sides = _sides(simple)
    if not (stay := _fit_columns(sides, tokenizer)).all():
        others, simple = _with(others, simple.filter(~stay)), simple.filter(stay)
        sides = [side.take(np.flatnonzero(stay)) for side in sides]
    tokenized = tokenizer.tokenize(others, SimpleExamples(sides, simple.lines))
    hashes = np.concatenate([hash_records(others.values), hash_columns(simple)])
    metadata = with_hash_columns(tokenized.metadata, hashes)
    if not others.values:
        return replace(tokenized, metadata=metadata)
    lines = np.concatenate([ints(others.lines), simple.lines])
    positions = np.argsort(np.argsort(lines, kind="stable"))
    records = positions[metadata["record"].to_numpy()].astype(np.int32)
    metadata = metadata.set_column(metadata.column_names.index("record"), "record", [records])
    order = np.argsort(records, kind="stable")
    return replace(tokenized, rows=_take(tokenized.rows, order), metadata=metadata.take(order))


def _sides(simple: SimpleRecords) -> list[TextColumn]:
    """What `TextMarker` makes of each record: a document, or its prompt before each answer."""
    first, *answers = simple.texts
    sides, nothing = [], pa.scalar("", pa.large_string())
    for answer in answers:
        texts = pc.binary_join_element_wise(first, answer, nothing)
        marks = np.zeros((len(texts), 4), np.int64)
        marks[:, 2], marks[:, 3] = utf8_of(first).lengths, utf8_of(texts).lengths
        sides.append(TextColumn(texts, Ragged(marks.ravel(), offsets_of(np.full(len(texts), 4)))))
    return sides or [TextColumn.unmarked(first)]


def _fit_columns(sides: list[TextColumn], tokenizer: RecordTokenizer) -> Flags:
    """Control strings, very long texts and `--compat` are left to the code for single records."""
    stay = np.full(len(sides[0]), tokenizer.rules.compat is None)
    for side in sides:
        stay &= side.utf8.lengths <= long_texts.WINDOW
        if controls := tokenizer.staged.control_strings:
            stay &= ~matching(side.array, any_of(controls).pattern)
    return stay


def _with(records: Records, more: SimpleRecords) -> Records:
    lines, values = [*records.lines, *more.lines.tolist()], [*records.values, *more]
    both = sorted(zip(lines, values, strict=True), key=itemgetter(0))
    return replace(records, lines=[line for line, _ in both], values=[value for _, value in both])


def _take(rows: pa.Table, order: Ints) -> pa.Table:
    """`rows.take(order)`, which is slow for lists, from the runs of rows that stay together."""
    if not len(order):
        return rows
    bounds = [0, *(np.flatnonzero(np.diff(order) != 1) + 1), len(order)]
    runs = [rows.slice(order[start], stop - start) for start, stop in pairwise(bounds)]
    return pa.concat_tables(runs).combine_chunks()
