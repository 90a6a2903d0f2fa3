"""Parses a unit into the columns of its simple records, and raw records for all the others."""

from dataclasses import replace
from itertools import compress, repeat
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.columnar.records import (
    ROLES,
    SimpleLayout,
    SimpleRecords,
    are_simple,
)
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.ragged import Flags, Ints, ints, offsets_of
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.readers import UnitBytes
from tokenloom.transforms.readers.formats.arrow import ArrowStream, serialize
from tokenloom.transforms.readers.formats.jsonl import JsonLines
from tokenloom.transforms.shaping import shape

Parsed = tuple[SimpleRecords | None, RawRecords]

# A layout is looked for in this many records at the start of a unit.
_SAMPLED = 16
# A longer text or line is not copied into a column.
_LARGEST = 1 << 18
_TEXT = Annotated[str, msgspec.Meta(max_length=_LARGEST)]
_SCALAR = str | int | float | bool | None


def parse(unit: UnitBytes, input: Input, task: Task) -> Parsed:
    """Between them, the two parts hold what `shape(unit.parse())` gives."""
    shaping, direct = input.shaping, _PARSERS.get(type(unit.format))
    is_shaped = shaping.map or shaping.where or shaping.set
    if direct and task in ROLES and not is_shaped and (parsed := direct(unit, input, task)):
        return parsed
    return take_simple(shape(unit.parse(), shaping), input, task)


def take_simple(raw: RawRecords, input: Input, task: Task) -> Parsed:
    """For records that are parsed and shaped already, from any format."""
    if task not in ROLES or not (layout := SimpleLayout.find(raw.values[:_SAMPLED], input, task)):
        return None, raw
    row_type = _struct(layout)
    rows: list[Any] = []
    for record in raw.values:
        try:
            rows.append(msgspec.convert(record, row_type))
        except (msgspec.ValidationError, UnicodeError):
            rows.append(None)
    lines = ints(raw.lines)
    # The order of records is restored by their lines.
    alone = (np.diff(lines, prepend=-1) != 0) & (np.diff(lines, append=-1) != 0)
    try:
        simple, taken = _columns(layout, rows, alone, lines)
    except UnicodeEncodeError:
        return None, raw
    values = list(compress(raw.values, (~taken).tolist()))
    return simple, replace(raw, values=values, lines=lines[~taken].tolist())


def _from_json_lines(unit: UnitBytes, input: Input, task: Task) -> Parsed | None:
    """msgspec reads a line in a third of the time of pyarrow's reader, and fails on that alone."""
    head = unit.data[:_LARGEST].split(b"\n", _SAMPLED)[:-1]
    layout = SimpleLayout.find(_parse_lines(unit, head).values, input, task)
    if not layout:
        return None
    lines, largest = unit.data.split(b"\n"), min(_LARGEST, unit.limits.max_record_size)
    if not lines[-1]:
        lines.pop()
    decode = msgspec.json.Decoder(_struct(layout)).decode
    rows: list[Any] = []
    for line in lines:
        try:
            rows.append(decode(line) if len(line) <= largest else None)
        except (ValueError, msgspec.DecodeError):
            rows.append(None)

    # The decoder keeps the last of two equal keys. Such a line has more quotes than it should.
    strings = np.full(len(rows), 2 * len(layout.texts) + len(layout.unread) + len(layout.null))
    for number in range(len(layout.unread)):
        values = map(getattr, rows, repeat(f"unread_{number}"), repeat(None))
        strings += ints(map(isinstance, values, repeat(str)))
    starts = offsets_of(ints(map(len, lines)) + 1)
    sound = np.diff(np.searchsorted(_quotes(unit.data), starts)) == 2 * strings

    numbers = np.arange(len(lines)) + unit.lines_before + 1
    simple, taken = _columns(layout, rows, sound, numbers)
    others = _parse_lines(unit, list(compress(lines, (~taken).tolist())))
    return simple, _renumbered(others, numbers[~taken], unit.lines_before + len(lines))


def _parse_lines(unit: UnitBytes, lines: list[bytes]) -> RawRecords:
    return replace(unit, data=b"\n".join([*lines, b""]), lines_before=0).parse()


def _quotes(text: bytes) -> Ints:
    r"""Where strings open and close. The escaped quote of \\\" is among them, which is safe."""
    data = np.frombuffer(text, np.uint8)
    at = np.flatnonzero(data == ord('"'))
    quotes: Ints = at[(data[at - 1] != ord("\\")) | (data.take(at - 2, mode="clip") == ord("\\"))]
    return quotes


def _from_arrow(unit: UnitBytes, input: Input, task: Task) -> Parsed | None:
    try:
        table = pa.ipc.open_stream(unit.data).read_all()
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if not len(table) or table.nbytes > unit.limits.max_record_size:
        return None
    layout = SimpleLayout.find(_parse_rows(unit, table[:_SAMPLED]).values, input, task)
    if not layout or not all(_is_text(table[name].type) for name in layout.texts):
        return None
    if not all(_is_scalar(table[name].type) for name in layout.unread):
        return None
    texts = [table[name].cast(pa.large_string()).combine_chunks() for name in layout.texts]
    taken = are_simple(texts)
    for name in layout.null:
        taken &= table[name].is_null().to_numpy()
    numbers = np.arange(len(table)) + unit.lines_before + 1
    others = _parse_rows(unit, table.filter(~taken))
    return (
        SimpleRecords(layout, texts, numbers).filter(taken),
        _renumbered(others, numbers[~taken], unit.lines_before + len(table)),
    )


def _parse_rows(unit: UnitBytes, rows: pa.Table) -> RawRecords:
    if not len(rows):
        return RawRecords([], [], [], 0)
    return replace(unit, data=serialize(rows.to_batches()), lines_before=0).parse()


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_scalar(kind: pa.DataType) -> bool:
    """Of a type whose every value can be read, which a date's cannot."""
    tests = pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating
    return _is_text(kind) or any(test(kind) for test in tests)


_PARSERS = {JsonLines: _from_json_lines, ArrowStream: _from_arrow}


def _struct(layout: SimpleLayout) -> type[msgspec.Struct]:
    """A type that has exactly the layout's fields, as text_0, unread_0, null_0 and so on."""
    kinds = (
        ("text", layout.texts, _TEXT),
        ("unread", layout.unread, _SCALAR),
        ("spent", layout.spent, _SCALAR | list[_SCALAR]),
        ("null", layout.null, None),
    )
    fields: list[Any] = [
        (f"{kind}_{number}", type_, msgspec.field(name=name))
        for kind, names, type_ in kinds
        for number, name in enumerate(names)
    ]
    return msgspec.defstruct("Row", fields, forbid_unknown_fields=True, gc=False)


def _columns(
    layout: SimpleLayout, rows: list[Any], sound: Flags, lines: Ints
) -> tuple[SimpleRecords, Flags]:
    """The simple ones of the rows that are sound and not None, and which those are."""
    taken = sound & np.fromiter(map(bool, rows), bool, len(rows))
    chosen = list(compress(rows, taken.tolist()))
    texts = [
        pa.array(list(map(attrgetter(f"text_{number}"), chosen)), pa.large_string())
        for number in range(len(layout.texts))
    ]
    records = SimpleRecords(layout, texts, lines[taken])
    taken[taken] = simple = are_simple(texts)
    return records.filter(simple), taken


def _renumbered(raw: RawRecords, lines: Ints, line_count: int) -> RawRecords:
    """Records that were parsed apart from the others, with their true lines."""
    true = [0, *lines.tolist()]
    rejects = [msgspec.structs.replace(it, line=true[it.line]) for it in raw.rejects]
    return replace(
        raw, lines=[true[it] for it in raw.lines], rejects=rejects, line_count=line_count
    )
