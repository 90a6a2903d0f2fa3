"""Hashes the records in columns, with the same results as `tokenize/hashes.py`.

That hashes a record's MessagePack bytes. Here the same bytes are joined from the columns.
"""

import re

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.transforms.columnar.records import WHITESPACE, SimpleRecords, record_of
from tokenloom.transforms.core.ragged import Array, Ints, offsets_of
from tokenloom.transforms.encoders.text_column import utf8_of
from tokenloom.transforms.tokenize.hashes import hash_bytes


def hash_columns(simple: SimpleRecords) -> Array:
    # A record whose texts are "0", "1" and "2" shows what stands around each text.
    model = msgspec.msgpack.encode(record_of(*"012"[: len(simple.texts)]))
    around = re.split(rb"\xa1([012])", model)
    parts = []
    for before, number in zip(around[::2], around[1::2], strict=False):
        texts = simple.texts[int(number)]
        parts += [_binary(before), _headers(utf8_of(texts).lengths), texts.view(pa.large_binary())]
    packed = pc.binary_join_element_wise(*parts, _binary(around[-1]), _binary(b""))
    prompts = pc.utf8_trim(simple.texts[0], WHITESPACE).view(pa.large_binary())
    return hash_bytes(packed.to_numpy(False), prompts.to_numpy(False))


def _binary(value: bytes) -> pa.Scalar:
    return pa.scalar(value, pa.large_binary())


def _headers(sizes: Ints) -> pa.Array:
    """What MessagePack puts before a string: a tag, then its size in 0, 1, 2 or 4 bytes.

    >>> [header.hex() for header in _headers(np.array([5, 32, 256, 65536])).to_pylist()]
    ['a5', 'd920', 'da0100', 'db00010000']
    """
    kind = np.searchsorted([1 << 5, 1 << 8, 1 << 16], sizes, "right")
    tags, widths = np.where(kind, 0xD8 + kind, 0xA0 + sizes), np.array([0, 1, 2, 4])[kind]
    numbers = (tags << 8 * widths | np.where(kind, sizes, 0)).astype(">i8")
    data = numbers.view(np.uint8).reshape(-1, 8)[np.arange(8) >= 7 - widths[:, None]]
    buffers = [None, pa.py_buffer(offsets_of(widths + 1)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)
