"""The encoding of rows in the exchange, chosen to make `take` fast.

Arrow gathers strings of bytes several times faster than lists, so tokens travel as bytes. A mask is
all ones until padding, so it is not even read: a column of nulls keeps its place.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import (
    ATTENTION_MASK,
    INPUT_IDS,
    OptionalColumn,
    Per,
    declared_columns,
    with_optional_columns,
)
from tokenloom.transforms.core.ragged import Ints, one_chunk
from tokenloom.transforms.postprocess.exchange.tables import lists_of
from tokenloom.transforms.writers import WRITERS, Format

# The key under which a column of bytes names the type of its values.
_VALUE_TYPE = b"values"


def encode_rows(
    shard: bytes, format: Format, task: Task, optional: Collection[OptionalColumn]
) -> pa.Table:
    """The rows of a unit's shard, with the optional columns that the output has."""
    rows = WRITERS[format.of_units].decode(
        shard, skip=lambda name: name.endswith(ATTENTION_MASK.name)
    )
    rows = with_optional_columns(rows, optional)
    declared = declared_columns(rows.schema, task)
    fields, arrays = [], []
    for name in rows.column_names:
        array, metadata = one_chunk(rows[name]), None
        if name in declared and declared[name].per is Per.TOKEN:
            array, metadata = _as_bytes(array), {_VALUE_TYPE: str(array.type.value_type)}
        elif pa.types.is_list(array.type):
            # Parquet gave the items another name, which the shard must not keep.
            nulls = array.is_null() if array.null_count else None
            array = pa.ListArray.from_arrays(array.offsets, array.values, mask=nulls)
        fields.append(pa.field(name, array.type, metadata=metadata))
        arrays.append(array)
    return pa.table(arrays, pa.schema(fields))


def decode_rows(encoded: pa.Table) -> pa.Table:
    columns: dict[str, pa.Array] = {}
    for field in encoded.schema:
        array = one_chunk(encoded[field.name])
        if pa.types.is_null(field.type):
            ids = columns[field.name.replace(ATTENTION_MASK.name, INPUT_IDS.name)]
            offsets = ids.offsets.to_numpy()
            array = lists_of(np.ones(offsets[-1], np.int8), offsets)
        elif value_type := (field.metadata or {}).get(_VALUE_TYPE):
            array = _as_lists(array, pa.type_for_alias(value_type.decode()))
        columns[field.name] = array
    return pa.table(columns)


def _as_bytes(lists: pa.Array) -> pa.Array:
    values = lists.values
    starts = (lists.offsets.to_numpy().astype(np.int64) + values.offset) * values.type.byte_width
    buffers = [None, pa.py_buffer(starts), values.buffers()[1]]
    return pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)


def _as_lists(array: pa.Array, value_type: pa.DataType) -> pa.Array:
    offsets = _offsets(array)
    data = array.buffers()[2][offsets[0] : offsets[-1]]
    values = pa.Array.from_buffers(value_type, len(data) // value_type.byte_width, [None, data])
    return lists_of(values, (offsets - offsets[0]) // value_type.byte_width)


def _offsets(array: pa.Array) -> Ints:
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)
