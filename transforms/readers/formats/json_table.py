"""A whole table in one JSON object, as pandas' `to_json` writes it. It is turned into JSON Lines.

columns (the default)   {"prompt": {"0": "a", "1": "b"}, "completion": {"0": "c", "1": "d"}}
index                   {"0": {"prompt": "a", "completion": "c"}, "1": {...}}
split                   {"columns": ["prompt", "completion"], "index": [0], "data": [["a", "c"]]}
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec
from msgspec import Raw

from tokenloom.transforms.normalize.field_names import count_familiar
from tokenloom.transforms.normalize.shapes import names_a_speaker
from tokenloom.transforms.readers.errors import Unreadable
from tokenloom.transforms.readers.format import Detected, FileStart
from tokenloom.transforms.readers.formats.json_records import count_colons
from tokenloom.transforms.readers.formats.json_scan import (
    MOST_KEYS,
    STRING,
    find_containers,
    members,
)
from tokenloom.transforms.readers.formats.jsonl import JsonLines
from tokenloom.transforms.readers.settings import MIB, spell_size
from tokenloom.transforms.readers.window import Window

# No record is whole before the last column, so the file is held in memory.
_MAX_TABLE_SIZE = 256 * MIB
_AS_LINES = 'Save it by to_json(orient="records", lines=True).'
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_SPLIT = re.compile(rb'\s*\{\s*"columns"\s*:\s*\[\s*"')

# The values stay JSON text, so that a fault in one rejects only its own record.
_Rows = Iterable[dict[str, Raw]]


class _Split(msgspec.Struct, forbid_unknown_fields=True):
    columns: list[str]
    data: list[list[Raw]]
    index: Raw = Raw()


def detect(sample: FileStart) -> Detected | None:
    data = sample.data
    opening = re.match(rb"\s*\{", data)
    if not opening or (len(ends := find_containers(data).ends) and data[ends[0] :].strip()):
        return None
    rows = _orientation(data, dict(members(data, opening.end())))
    return Detected(JsonLines(), convert=partial(_as_lines, rows)) if rows else None


def _orientation(data: bytes, outer: dict[str, int]) -> Callable[[bytes], _Rows] | None:
    """The reader for this orient of a pandas table.

    None for an object that may as well be one record.
    """
    if _SPLIT.match(data) and len(outer) > 1 and outer.keys() <= {"columns", "index", "data"}:
        return _split_rows
    if not outer or any(data[start : start + 1] not in b"{" for start in outer.values()):
        return None
    inner = [key for key, _ in members(data, next(iter(outer.values())) + 1)]
    if not inner or names_a_speaker(inner):
        return None
    if _are_numbers(inner) != _are_numbers(outer):
        return _rows_by_column if _are_numbers(inner) else _rows_by_index
    # The rows have labels of their own, so the fields' names must say which level is which.
    if count_familiar(inner):
        return _rows_by_index if len(outer) > 2 and not count_familiar(outer) else None
    is_long = len(inner) == MOST_KEYS and len(outer) < MOST_KEYS
    return _rows_by_column if is_long or (len(inner) > 2 and count_familiar(outer)) else None


def _are_numbers(keys: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, keys))


def _as_lines(rows: Callable[[bytes], _Rows], window: Window) -> Iterator[bytes]:
    data = window.peek(_MAX_TABLE_SIZE + 1)
    if len(data) > _MAX_TABLE_SIZE:
        raise Unreadable(
            f"it holds a whole table in one object, which is read up to "
            f"{spell_size(_MAX_TABLE_SIZE)}. {_AS_LINES}"
        )
    window.advance(len(data))
    if b"NaN" in data:
        # A missing value, where `json.dump` wrote what `to_dict` gave.
        data = re.sub(b"(%b)|NaN" % STRING, lambda found: found[1] or b"null", data)
    try:
        for row in rows(data):
            yield msgspec.json.encode(row).replace(b"\n", b" ") + b"\n"
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(
            f"the table in its JSON object is cut off or irregular ({error}). {_AS_LINES}"
        ) from None


def _two_levels(data: bytes) -> dict[str, dict[str, Raw]]:
    table = msgspec.json.decode(data, type=dict[str, dict[str, Raw]])
    if count_colons(data) != count_colons(msgspec.json.encode(table)):
        raise ValueError("a row's label or a column's name occurs twice")
    return table


def _rows_by_index(data: bytes) -> _Rows:
    return _two_levels(data).values()


def _rows_by_column(data: bytes) -> _Rows:
    columns = _two_levels(data)
    for label in dict.fromkeys(label for column in columns.values() for label in column):
        yield {name: column[label] for name, column in columns.items() if label in column}


def _split_rows(data: bytes) -> _Rows:
    table = msgspec.json.decode(data, type=_Split)
    if len(set(table.columns)) < len(table.columns):
        raise ValueError("a column's name occurs twice")
    if any(len(row) != len(table.columns) for row in table.data):
        raise ValueError("a row does not have a value for each column")
    return (dict(zip(table.columns, row, strict=True)) for row in table.data)
