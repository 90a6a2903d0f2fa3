"""Arrow values as the plain ones that the same record would have in JSON."""

import contextlib
import datetime
import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.numbers import parse_float

Convert = Callable[[Any], Any]

_decode_json = msgspec.json.Decoder(float_hook=parse_float).decode
_EPOCH = datetime.datetime(1970, 1, 1)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def as_count(kind: pa.DataType) -> pa.DataType:
    """Moments and durations go to `converter` as the integers that Arrow stores.

    Arrow's own conversion fails on a nanosecond unless it has pandas, and on a year past 9999.
    """
    return (pa.int32() if kind.bit_width == 32 else pa.int64()) if _is_counted(kind) else kind


def _is_counted(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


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
        name = _temporal(kind.key_type) if _is_counted(kind.key_type) else _other
        return lambda pairs: {str(name(key)): item(value) for key, value in pairs}
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return converter(kind.value_type)
    if hasattr(kind, "value_type"):
        element = converter(kind.value_type)
        return element and (lambda values: [element(value) for value in values])
    if _is_counted(kind):
        spell = _temporal(kind)
        # In rare containers, such as list views, the values arrive as Python's.
        return lambda value: spell(value) if isinstance(value, int) else _other(value)
    if types.is_floating(kind):
        return _float(np.dtype(f"f{kind.byte_width}").type)
    if types.is_decimal(kind):
        return int if kind.scale <= 0 else lambda value: parse_float(f"{value:f}")
    is_text = types.is_string(kind) or types.is_large_string(kind)
    return None if is_text or types.is_integer(kind) or types.is_boolean(kind) else _other


def _struct(kind: pa.StructType) -> Convert:
    """Converts a struct without its null keys, which the type has for other records."""
    converters = {field.name: convert for field in kind if (convert := converter(field.type))}
    return lambda struct: {
        key: converters[key](value) if key in converters else value
        for key, value in struct.items()
        if value is not None
    }


def _temporal(kind: pa.DataType) -> Callable[[int], str]:
    """ISO 8601 text, with every digit that is stored."""
    if pa.types.is_date(kind):
        unit = "D" if kind.bit_width == 32 else "ms"
        return lambda count: str(np.datetime64(count, unit).astype("datetime64[D]"))  # type: ignore[call-overload]
    scale, zone = _NANOSECONDS[kind.unit], _zone(kind)

    def spell(count: int) -> str:
        microseconds, nanoseconds = divmod(count * scale, 1000)
        finer = f"{nanoseconds:03}" if nanoseconds else ""
        try:
            since = datetime.timedelta(microseconds=microseconds)
            if pa.types.is_duration(kind):
                return f"{since}{'.000000' if finer and not since.microseconds else ''}{finer}"
            moment = _EPOCH + since
            if zone:
                moment = moment.replace(tzinfo=datetime.UTC).astimezone(zone)
        except OverflowError:
            beyond = np.timedelta64 if pa.types.is_duration(kind) else np.datetime64
            return str(beyond(count, kind.unit)) + ("+00:00" if zone else "")
        text = moment.isoformat(timespec="microseconds" if finer else "auto")
        return (text[:26] + finer + text[26:])[11 if pa.types.is_time(kind) else 0 :]

    return spell


def _zone(kind: pa.DataType) -> datetime.tzinfo | None:
    """A moment in a zone that this machine does not know is still that moment in UTC."""
    if not getattr(kind, "tz", None):
        return None
    zone: datetime.tzinfo = datetime.UTC
    with contextlib.suppress(KeyError, ValueError):
        zone = pa.scalar(0, pa.timestamp("s", kind.tz)).as_py().tzinfo
    return zone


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
