"""Arrow values as the plain ones that the same record would have in JSON."""

import datetime
import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.readers.numbers import parse_float

Convert = Callable[[Any], Any]

_decode_json = msgspec.json.Decoder(float_hook=parse_float).decode


def converter(kind: pa.DataType) -> Convert | None:
    """What to apply to the result of `as_py`. None where that is plain already."""
    convert = _converter_of_present(kind)
    return convert and (lambda value: None if value is None else convert(value))


def _converter_of_present(kind: pa.DataType) -> Convert | None:
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _json if kind.extension_name == "arrow.json" else _other
    if types.is_struct(kind):
        return _struct(kind)
    if types.is_map(kind):
        item = converter(kind.item_type) or _same
        return lambda pairs: {str(_other(key)): item(value) for key, value in pairs}
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return converter(kind.value_type)
    if hasattr(kind, "value_type"):
        element = converter(kind.value_type)
        return element and (lambda values: [element(value) for value in values])
    if types.is_floating(kind):
        return _float(np.dtype(f"f{kind.byte_width}").type)
    if types.is_decimal(kind):
        return int if kind.scale <= 0 else lambda value: parse_float(f"{value:f}")
    is_text = types.is_string(kind) or types.is_large_string(kind)
    return None if is_text or types.is_integer(kind) or types.is_boolean(kind) else _other


def _struct(kind: pa.StructType) -> Convert:
    """A struct has every key that any record has. The null ones were not in this record."""
    converters = {field.name: convert for field in kind if (convert := converter(field.type))}
    return lambda struct: {
        key: converters[key](value) if key in converters else value
        for key, value in struct.items()
        if value is not None
    }


def _float(precision: Callable[[float], Any]) -> Convert:
    """A 32-bit 0.1 stays 0.1, not 0.10000000149. NaN is how pandas writes a missing value."""
    return lambda value: None if math.isnan(value) else float(str(precision(value)))


def _json(text: str) -> Any:
    try:
        return _decode_json(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _other(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        # Older writers store text as bytes. Anything else, such as an image, stays bytes.
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return value if isinstance(value, str | int | float | list | dict) else str(value)


def _same(value: Any) -> Any:
    return value
