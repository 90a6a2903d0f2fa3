"""JSON whose records are not lines: an array, or objects that follow one another.

The array may be wrapped in an object, as in {"version": 2, "data": [...]}.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.suffixes import JSON
from tokenloom.transforms.normalize.field_names import (
    count_familiar,
    fit_a_layout,
    is_optional,
    may_list_records,
)
from tokenloom.transforms.normalize.shapes import names_a_speaker, names_both_speakers
from tokenloom.transforms.normalize.unused import names_media
from tokenloom.transforms.readers.cuts import lowest_hash
from tokenloom.transforms.readers.errors import Unreadable
from tokenloom.transforms.readers.format import Detected, FileStart
from tokenloom.transforms.readers.formats import jsonl
from tokenloom.transforms.readers.formats.json_records import decode_record, decode_spans
from tokenloom.transforms.readers.formats.json_scan import (
    KEY,
    STRING,
    Containers,
    Offsets,
    find_byte,
    find_containers,
    first_fields,
    members,
)
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.window import Window

_SEPARATORS = b", \t\r\n" + codecs.BOM_UTF8
_STRAY_VALUE = re.compile(STRING + rb"|[^,\s][^,\n]*", re.DOTALL)
_OPENER = re.compile(rb"[{\[]")
_OPENING = re.compile(rb"\{\s*" + STRING)
_ARRAY_OF_OBJECTS = re.compile(rb'\s*\[\s*(\{\s*["}]|\]\s*\Z|\[\s*\{\s*")')


@dataclass(frozen=True)
class Wrapper:
    """The object around an array of records."""

    key: str
    # Of its first record.
    fields: tuple[str, ...]

    def check_rest(self, rest: bytes, is_whole: bool, line: int) -> None:
        """What follows the array must close the object, and hold no other records."""
        for key, start in members(rest, 0):
            fields = first_fields(rest, start)
            if count_familiar(fields) or set(fields) & set(self.fields):
                raise Unreadable(
                    f'it has records under both "{self.key}" and "{key}". '
                    "Save the ones that you want as a file of their own."
                )
        stop = find_containers(rest).stop
        if stop is None and is_whole:
            raise Unreadable(f'the JSON is cut off after "{self.key}". Copy it again.', line)
        if stop is None or rest[stop:].strip() != b"}" or not _is_members(rest[:stop]):
            raise Unreadable(
                f'the array "{self.key}" ends here, but the file goes on. Look for a stray quote '
                "or bracket. If it holds several pages of records, put each in a file of its own.",
                line,
            )


@dataclass(frozen=True)
class JsonDocument:
    is_array: bool
    # Records share lines, so their numbers stand in for line numbers.
    is_numbered: bool
    wrapper: Wrapper | None = None

    def pieces(self, window: Window, limits: Limits) -> Iterator[bytes]:
        is_done = False
        while not is_done:
            piece, is_done = self._next_piece(window, limits)
            if piece:
                yield piece

    def _next_piece(self, window: Window, limits: Limits) -> tuple[bytes, bool]:
        for data, is_last in window.widening(limits):
            found = find_containers(data)
            if found.stop is not None:
                window.advance(found.stop)
                self._check_ending(window, limits)
                return data[: found.stop], True
            end = int(found.ends[-1]) if len(found.ends) else 0
            if is_last and not self.is_array and not _OPENER.search(data, end):
                return data, True
            if end:
                end = _cut(data, found, limits) or end
                window.advance(end)
                return data[:end], False
            if is_last:
                raise Unreadable(
                    "the JSON is cut off, or a quote or bracket from here on is never closed. "
                    "Repair the file, or copy it again.",
                    window.line_of_content(data),
                )
        raise window.endless_record(limits)

    def _check_ending(self, window: Window, limits: Limits) -> None:
        ending = window.peek(limits.max_record_size + 1)
        is_whole = len(ending) <= limits.max_record_size
        if not self.is_array or not ending.startswith(b"]"):
            raise Unreadable(
                "a bracket closes that was never opened. Look for a stray quote or bracket here "
                "or in the record before.",
                window.line,
            )
        if self.wrapper:
            self.wrapper.check_rest(ending[1:], is_whole, window.line)
        elif ending[1:].strip() or not is_whole:
            raise Unreadable(
                "the JSON array ends here, but the file goes on. Look for a stray quote or "
                "bracket, or put each array in a file of its own.",
                window.line,
            )

    def parse(self, data: bytes, limits: Limits) -> RawRecords:
        starts, ends = _find_values(data)
        if self.is_numbered:
            lines, line_count = np.arange(1, len(starts) + 1), len(starts)
        else:
            newlines = find_byte(data, "\n")
            lines, line_count = np.searchsorted(newlines, starts) + 1, len(newlines)
        return decode_spans(data, (starts, ends), lines, line_count, limits, _recover)


def _cut(data: bytes, found: Containers, limits: Limits) -> int:
    """0 if no record ends where a unit may."""
    late = found.ends >= limits.unit_ends.start
    starts, ends = found.starts[late].tolist(), found.ends[late].tolist()
    records = [data[start:end] for start, end in zip(starts, ends, strict=True)]
    return int(ends[lowest_hash(records)]) if records else 0


def _find_values(data: bytes) -> tuple[Offsets, Offsets]:
    """The containers, and whatever else stands between them."""
    found = find_containers(data)
    gaps = zip([0, *found.ends.tolist()], [*found.starts.tolist(), len(data)], strict=True)
    strays = [
        match.span()
        for start, end in gaps
        if data[start:end].strip(_SEPARATORS)
        for match in _STRAY_VALUE.finditer(data, start, end)
    ]
    if not strays:
        return found.starts, found.ends
    starts, ends = np.array(strays).T
    return np.sort(np.append(found.starts, starts)), np.sort(np.append(found.ends, ends))


def _recover(text: bytes) -> Iterator[dict[str, Any] | Rejected]:
    yield (outcome := decode_record(text))
    # Two stray quotes hide every record between them, and each must count as lost.
    is_broken = isinstance(outcome, Rejected) and outcome.reason is Reason.INVALID_JSON
    if is_broken and (opening := _OPENING.match(text)):
        for _ in range(text.count(opening.group()) - 1):
            yield Rejected(
                Reason.INVALID_JSON,
                "A later record cannot be told apart from the broken one that starts here.",
            )


def detect_array(sample: FileStart) -> Detected | None:
    data = sample.data
    is_named_array = sample.named_format == "json" and re.match(rb"\s*\[", data)
    if is_named_array or _ARRAY_OF_OBJECTS.match(data):
        return _array_from(data, data.index(b"[") + 1, None)
    if found := find_wrapper(data):
        return _array_from(data, *found)
    return None


def _array_from(data: bytes, start: int, wrapper: Wrapper | None) -> Detected:
    is_numbered = _records_share_lines(data[start:])
    lines_before = 0 if is_numbered else data.count(b"\n", 0, start)
    return Detected(JsonDocument(True, is_numbered, wrapper), start, lines_before)


def _records_share_lines(data: bytes) -> bool:
    starts = find_containers(data).starts
    if len(starts) > 1:
        return b"\n" not in data[starts[0] : starts[1]]
    return b"\n" not in data.rstrip()


def detect_objects(sample: FileStart) -> Detected | None:
    """Detects objects that follow one another, where most lines are not whole objects."""
    data = sample.data.lstrip()
    if not re.match(rb'\{\s*"', data):
        return None
    first_line, _, rest = data.partition(b"\n")
    found = find_containers(first_line)
    if len(found.ends) > 1 and not rest.strip():
        return Detected(JsonDocument(is_array=False, is_numbered=True))
    is_open = not len(found.ends) and re.match(rb'\s*["\]}]|\s+\{', rest)
    # One record on a line of its own does not make the pretty-printed ones after it lines.
    if is_open or re.search(rb'(?m)^\{\r?\n\s*"', rest):
        return Detected(JsonDocument(is_array=False, is_numbered=False))
    return Detected(jsonl.JsonLines())


def refuse_preamble(sample: FileStart) -> None:
    """Refuses JSON after other text, every line of which would be a puzzling reject."""
    if sample.named_format in JSON and re.search(rb'(?m)^(\[\s*\{|\{\r?\n)\s*"', sample.data):
        raise Unreadable(
            "something other than JSON comes before the records, such as a comment or a code "
            "fence. Remove it."
        )


def _is_members(text: bytes) -> bool:
    return not text.strip(b", \t\r\n") or bool(KEY.match(text))


def find_wrapper(data: bytes) -> tuple[int, Wrapper] | None:
    """Where the records start, unless the object is itself a record or one of many."""
    opening = re.match(rb"\s*\{", data)
    if not opening:
        return None
    ends = find_containers(data).ends
    if len(ends) and data[ends[0] :].strip():
        return None
    starts = dict(members(data, opening.end()))
    # By key: the fields of the first object in its array, if it holds one.
    arrays = {key: first_fields(data, start) for key, start in starts.items()}
    if _is_a_record(arrays):
        return None
    candidates = [(starts[key] + 1, Wrapper(key, it)) for key, it in arrays.items() if it]
    familiar = [found for found in candidates if count_familiar(found[1].fields)]
    return next(iter(familiar or candidates), None)


def _is_a_record(arrays: dict[str, tuple[str, ...]]) -> bool:
    turns = [key for key, it in arrays.items() if names_a_speaker(it) and count_familiar(it) < 2]
    if set(turns) - {"data"}:
        return True
    # Exchanges alone may be records. Beside images they are one chat about those.
    if any(map(names_both_speakers, arrays.values())) and any(map(names_media, arrays)):
        return True
    own = [
        key
        for key, fields in arrays.items()
        if count_familiar([key]) and not (may_list_records(key) and count_familiar(fields))
    ]
    # An export may name the "query" that found its records.
    has_records = any(count_familiar(fields) > 1 for fields in arrays.values())
    if has_records and len(own) == 1 and not is_optional(own[0]):
        return fit_a_layout(arrays)
    return bool(own)
