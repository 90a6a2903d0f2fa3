"""`--carry`: input fields that are copied into columns.

A unit cannot know what the others hold, so its sidecar keeps every value as text, with the kinds of
value that it saw. A column is numbers or booleans only where the whole input agrees.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from tokenloom.transforms.normalize.roles import find_key, lift_nested

_LARGEST_EXACT_FLOAT = 2**53
# The narrowest type that holds every kind of value seen. Anything else stays text.
_TYPES = {
    "bool": {"bool"},
    "int64": {"int", "long"},
    "float64": {"int", "float"},
}


@dataclass(frozen=True)
class Carried:
    """A field, with the name and the Arrow type of its column."""

    field: str
    column: str
    type: str


def carried_texts(originals: Sequence[dict[str, Any]], fields: Sequence[str]) -> pa.Table:
    """One column of strings for each field. A value that is not a string is written as JSON."""
    if any("." in field for field in fields):
        originals = [lift_nested(record, fields) for record in originals]
    columns, schema = [], []
    for field in fields:
        values = [record.get(find_key(record, field) or field) for record in originals]
        kinds = {_kind_of(value) for value in values if value is not None}
        columns.append(pa.array(map(_as_text, values), pa.string()))
        schema.append(pa.field(field, pa.string(), metadata={"kinds": " ".join(sorted(kinds))}))
    return pa.table(columns, pa.schema(schema))


def value_types(texts: pa.Table) -> set[tuple[str, str]]:
    """Each field with each type of value that it has in one unit's sidecar."""
    return {(f.name, kind) for f in texts.schema for kind in f.metadata[b"kinds"].decode().split()}


def type_holding(kinds: Iterable[str]) -> str:
    """
    >>> type_holding(["int"]), type_holding(["int", "float"]), type_holding(["int", "text"])
    ('int64', 'float64', 'string')
    """
    seen = set(kinds)
    return next((name for name, held in _TYPES.items() if seen <= held), "string")


def carried_columns(
    texts: pa.Table, records: pa.ChunkedArray, carried: Sequence[Carried]
) -> Iterator[tuple[str, pa.Array | pa.ChunkedArray]]:
    """Each column for these positions in `texts`. It is all null if `texts` lacks its field."""
    for each in carried:
        has_field = each.field in texts.column_names
        values = texts[each.field].take(records) if has_field else pa.nulls(len(records))
        yield each.column, values.cast(each.type)


def _kind_of(value: Any) -> str:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return "int" if abs(value) <= _LARGEST_EXACT_FLOAT else "long"
    return "float" if isinstance(value, float) else "text"


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, str | float):
        return str(value)
    return msgspec.json.encode(value, enc_hook=str).decode()
