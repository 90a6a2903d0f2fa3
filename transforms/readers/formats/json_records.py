"""Spans of JSON text to records: by a fast decoder, and by a careful one where that has doubts."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from tokenloom.transforms.core.nesting import MAX_NESTING, is_too_deep, too_deep
from tokenloom.transforms.core.numbers import parse_float
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.shapes import names_a_speaker
from tokenloom.transforms.readers.errors import decode_text, too_large
from tokenloom.transforms.readers.formats.json_scan import Offsets, find_byte
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.window import count_byte

_BATCH = 128
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_KINDS = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}
_WRAPPINGS: dict[type, str] = {
    list: ' An array is a conversation only if its items are objects with a "role".',
    str: ' Write a text as {"text": "..."}.',
}

_decode = msgspec.json.Decoder(float_hook=parse_float).decode
_encode = msgspec.json.Encoder(enc_hook=float).encode

# The records in a span that the fast decoder refused, or why there are none.
Recover = Callable[[bytes], Iterator[dict[str, Any] | Rejected]]


def decode_spans(
    data: bytes,
    spans: tuple[Offsets, Offsets],
    lines: Offsets,
    line_count: int,
    limits: Limits,
    recover: Recover,
) -> RawRecords:
    """Between the spans there is only white space and commas."""
    records = RawRecords([], [], [], line_count)
    for first in range(0, len(lines), _BATCH):
        starts, ends = (offsets[first : first + _BATCH] for offsets in spans)
        numbers = lines[first : first + _BATCH].tolist()
        text = data[starts[0] : ends[-1]]
        starts, ends = starts - starts[0], ends - starts[0]
        values = _decode_sound(text, starts, ends, limits)
        if None not in values:
            records.values.extend(values)
            records.lines.extend(numbers)
            continue
        for value, line, start, end in zip(
            values, numbers, starts.tolist(), ends.tolist(), strict=True
        ):
            if value is not None:
                outcomes: Iterable[dict[str, Any] | Rejected] = (value,)
            elif end - start > limits.max_record_size:
                outcomes = (too_large(limits),)
            else:
                outcomes = recover(text[start:end])
            for outcome in outcomes:
                if isinstance(outcome, Rejected):
                    records.rejects.append(outcome.at(line))
                else:
                    records.values.append(outcome)
                    records.lines.append(line)
    return records


def _decode_sound(text: bytes, starts: Offsets, ends: Offsets, limits: Limits) -> list[Any]:
    """The record of each span, or None where it may have a fault."""
    view, spans = memoryview(text), list(zip(starts.tolist(), ends.tolist(), strict=True))
    largest = limits.max_record_size
    values: list[Any] = []
    for start, end in spans:
        try:
            values.append(_decode(view[start:end]) if end - start <= largest else None)
        except (ValueError, msgspec.DecodeError, RecursionError):
            values.append(None)
    openers = find_byte(text, "{", ignoring=0x20)
    crowded = np.searchsorted(openers, ends) - np.searchsorted(openers, starts) > MAX_NESTING
    for index in np.flatnonzero(crowded).tolist():
        if is_too_deep(values[index]):
            values[index] = None
    colons = find_byte(text, ":")
    # A key's colon follows a quote or white space. A record with no more of those than it has keys
    # is flat and has lost none.
    after_keys = colons[np.frombuffer(text, np.uint8)[colons - 1] <= ord('"')]
    most_keys = np.searchsorted(after_keys, ends) - np.searchsorted(after_keys, starts)
    unsure = {
        index: view[spans[index][0] : spans[index][1]]
        for index, (value, keys) in enumerate(zip(values, most_keys.tolist(), strict=True))
        if value is not None and (type(value) is not dict or len(value) != keys)
    }
    # A key that was overwritten takes its colon with it.
    kept_colons = count_byte(_encode([values[index] for index in unsure]), ":")
    if count_colons(b" ".join(unsure.values())) != kept_colons:
        for index, own in unsure.items():
            if count_colons(bytes(own)) != _encode(values[index]).count(b":"):
                values[index] = None
    return [value if type(value) is dict else _as_conversation(value) for value in values]


def count_colons(text: bytes) -> int:
    """The colons in JSON text, also escaped ones. Too high a count only costs a check."""
    plain = count_byte(text, ":") if len(text) > 4096 else text.count(b":")
    return plain + len(_ESCAPED_COLON.findall(text))


def _as_conversation(value: object) -> dict[str, Any] | None:
    """A bare list of turns stands for {"messages": [...]}."""
    if not isinstance(value, list) or not all(isinstance(turn, dict) for turn in value):
        return None
    return {"messages": value} if any(map(names_a_speaker, value)) else None


def decode_record(text: bytes) -> dict[str, Any] | Rejected:
    """Decodes with the standard library, which says more about a fault and reads Python's NaN."""
    try:
        value = _careful_decoder.decode(decode_text(text))
        if is_too_deep(value):
            return too_deep()
        _encode(value)
    except Rejected as rejected:
        return rejected
    except RecursionError:
        return too_deep()
    except UnicodeEncodeError as error:
        return Rejected(
            Reason.INVALID_TEXT,
            f"A string holds \\u{ord(error.object[error.start]):04x}, which is half of a "
            "surrogate pair and no character. It was probably cut in the middle of an emoji.",
        )
    except ValueError as error:
        return Rejected(Reason.INVALID_JSON, f"The record is not valid JSON: {_explain(error)}.")
    if isinstance(value, dict):
        return value
    detail = f"The record is {_KINDS.get(type(value), 'a number')}, not an object with fields."
    advice = _WRAPPINGS.get(type(value), "")
    return _as_conversation(value) or Rejected(Reason.NOT_AN_OBJECT, detail + advice)


def _explain(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "a number has too many digits"
    if error.doc.startswith(("#", "//", "/*", "```")):
        return "it is a comment or a code fence, which JSON does not allow"
    if error.doc[: error.pos].rstrip().endswith(",") and error.doc.startswith(
        ("}", "]"), error.pos
    ):
        return "a comma comes just before a closing bracket"
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    rest = error.doc[error.pos : error.pos + 20].rstrip()
    return f"{cause[0].lower()}{cause[1:]} at {repr(rest) if rest else 'its end'}"


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) != value:
            raise Rejected(
                Reason.INVALID_JSON,
                f"The key {key[:60]!r} occurs twice with different values. Keep one of them.",
            )
    return fields


# NaN is how pandas writes a missing value.
_careful_decoder = json.JSONDecoder(
    object_pairs_hook=_without_conflicts,
    parse_float=parse_float,
    parse_constant=lambda name: None if name == "NaN" else parse_float(name),
)
