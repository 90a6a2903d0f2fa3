"""JSON Lines."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.suffixes import JSON
from tokenloom.transforms.normalize.field_names import count_familiar
from tokenloom.transforms.normalize.shapes import names_a_speaker
from tokenloom.transforms.readers.cuts import LineFormat
from tokenloom.transforms.readers.format import Detected, FileStart
from tokenloom.transforms.readers.formats.json_records import decode_record, decode_spans
from tokenloom.transforms.readers.formats.json_scan import (
    find_byte,
    find_containers,
    first_fields,
)
from tokenloom.transforms.readers.settings import Limits

_OBJECT_LINE = re.compile(rb'\{\s*".*\}\s*')
_ARRAY_LINE = re.compile(rb'\[\s*\{\s*".*\]\s*')
_PADDING = b", \t\r"


@dataclass(frozen=True)
class JsonLines(LineFormat):
    def parse(self, data: bytes, limits: Limits) -> RawRecords:
        ends = find_byte(data, "\n")
        if data and not data.endswith(b"\n"):
            ends = np.append(ends, len(data))
        starts = np.append(0, ends + 1)[:-1]
        lengths = ends - starts
        is_cr = (lengths == 1) & (np.frombuffer(data, np.uint8)[starts] == ord("\r"))
        filled = np.flatnonzero((lengths > 0) & ~is_cr)
        spans = starts[filled], ends[filled]
        return decode_spans(data, spans, filled + 1, len(ends), limits, _recover)


def _recover(line: bytes) -> Iterator[dict[str, Any] | Rejected]:
    line = line.removeprefix(codecs.BOM_UTF8).strip(_PADDING)
    if not line.startswith(b"{") and not line.decode(errors="replace").strip():
        return
    outcome = decode_record(line)
    if isinstance(outcome, Rejected) and (parts := _joined_objects(line, outcome)):
        yield from map(decode_record, parts)
    else:
        yield outcome


def _joined_objects(line: bytes, fault: Rejected) -> list[bytes]:
    """The objects of a line that holds several.

    `cat` puts two records on a line when the first file has no last newline.
    """
    # The scan costs several good lines, so it needs a sign: more after an object, or the same
    # opening again.
    if "extra data" not in fault.detail and line.find(line[: line.find(b":") + 1], 1) < 0:
        return []
    if not re.search(rb"\}[\s,\xef\xbb\xbf]*\{", line):
        return []
    found = find_containers(line)
    gaps = zip([0, *found.ends], [*found.starts, len(line)], strict=True)
    if any(line[start:end].strip(_PADDING + codecs.BOM_UTF8) for start, end in gaps):
        return []
    return [line[start:end] for start, end in zip(found.starts, found.ends, strict=True)]


def detect(sample: FileStart) -> Detected | None:
    """Recognises JSON Lines: most lines are whole objects, or the second is one and no part of the
    first."""
    lines = [line for line in sample.data.split(b"\n", 200)[:200] if line.strip()]
    # Not an array of records, though it starts like one.
    is_chat = lines and _ARRAY_LINE.fullmatch(lines[0]) and _are_turns(first_fields(lines[0], 0))
    if is_chat and (len(lines) > 1 or sample.named_format == "jsonl"):
        return Detected(JsonLines())
    if len(lines) < 2:
        return None
    objects = [bool(_OBJECT_LINE.fullmatch(line)) for line in lines]
    is_continued = lines[0].rstrip().endswith((b"[", b"{", b","))
    starts_as_json = lines[0].startswith((b"[", b'{"'))
    if sum(objects) * 2 > len(lines) or (objects[1] and starts_as_json and not is_continued):
        return Detected(JsonLines())
    return None


def _are_turns(fields: tuple[str, ...]) -> bool:
    """Whether these are a message's keys.

    A record can have a field "from" or "role" too, beside those of its layout.
    """
    return names_a_speaker(fields) and not count_familiar(fields, with_tools=False)


def detect_by_suffix(sample: FileStart) -> Detected | None:
    return Detected(JsonLines()) if sample.named_format in JSON else None
