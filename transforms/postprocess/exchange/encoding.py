"""The encoding of rows in the exchange, chosen to make `take` fast.

Arrow gathers strings of bytes several times faster than lists, so ids travel as bytes. A mask is
all ones until padding, so it is not even read: a column of nulls keeps its place.
"""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Ints, one_chunk
from tokenloom.transforms.postprocess.exchange.tables import lists_of
from tokenloom.transforms.writers import WRITERS, Format

_MASK = "attention_mask"
_ID_BYTES = 4


def encode_rows(shard: bytes, format: Format) -> pa.Table:
    rows = WRITERS[format].decode(shard, skip=lambda name: name.endswith(_MASK))
    return pa.table([_as_bytes(column) for column in rows.columns], rows.column_names)


def decode_rows(encoded: pa.Table) -> pa.Table:
    columns = {name: _as_ids(one_chunk(encoded[name])) for name in encoded.column_names}
    for name in encoded.column_names:
        if pa.types.is_null(columns[name].type):
            offsets = columns[name.replace(_MASK, "input_ids")].offsets.to_numpy()
            columns[name] = lists_of(np.ones(offsets[-1], np.int8), offsets)
    return pa.table(columns)


def _as_bytes(column: pa.ChunkedArray) -> pa.Array:
    array = one_chunk(column)
    if not pa.types.is_list(array.type):
        return array
    values, offsets = array.values, array.offsets.to_numpy()
    if values.type != pa.int32():
        # Parquet gave the items another name, which the shard must not keep.
        nulls = array.is_null() if array.null_count else None
        return pa.ListArray.from_arrays(pa.array(offsets), values, mask=nulls)
    starts = (offsets.astype(np.int64) + values.offset) * _ID_BYTES
    buffers = [None, pa.py_buffer(starts), values.buffers()[1]]
    return pa.Array.from_buffers(pa.large_binary(), len(array), buffers)


def _as_ids(array: pa.Array) -> pa.Array:
    if array.type != pa.large_binary():
        return array
    offsets = _offsets(array)
    data = array.buffers()[2][offsets[0] : offsets[-1]]
    return lists_of(np.frombuffer(data, np.int32), (offsets - offsets[0]) // _ID_BYTES)


def _offsets(array: pa.Array) -> Ints:
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)
