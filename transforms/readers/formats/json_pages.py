"""JSON whose objects are pages of an API, such as {"data": [...], "next": "c2"}."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.field_names import count_familiar
from tokenloom.transforms.normalize.shapes import names_a_speaker
from tokenloom.transforms.readers.format import Detected, FileStart, TextFormat
from tokenloom.transforms.readers.formats.json_document import JsonDocument
from tokenloom.transforms.readers.formats.json_scan import first_fields, members
from tokenloom.transforms.readers.formats.jsonl import JsonLines
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.window import Window

_ARRAY_KEYS = {"data", "results", "items", "records", "rows", "entries", "value", "values"}
_PAGING_KEY = re.compile(
    r"(?i).*(next|prev|cursor|page|paging|pagination|total|count|more|offset|limit|links).*"
    r"|meta|object|status|ok|success|url|first_id|last_id|@odata\..*"
)
_NO_OBJECT = Rejected(Reason.NOT_AN_OBJECT, "An item of this page is not an object with fields.")


@dataclass(frozen=True)
class JsonPages:
    """Reads the records out of each page. They all have their page's line."""

    pages: TextFormat
    key: str

    def pieces(self, window: Window, limits: Limits) -> Iterator[bytes]:
        return self.pages.pieces(window, limits)

    def parse(self, data: bytes, limits: Limits) -> RawRecords:
        pages = self.pages.parse(data, limits)
        records = replace(pages, values=[], lines=[])
        for page, line in zip(pages.values, pages.lines, strict=True):
            items = page.get(self.key)
            # An object of another kind stays one record, so that nothing in it is lost.
            for item in items if isinstance(items, list) and not count_familiar(page) else [page]:
                if isinstance(item, dict):
                    records.values.append(item)
                    records.lines.append(line)
                else:
                    records.rejects.append(_NO_OBJECT.at(line))
        records.rejects.sort(key=lambda reject: reject.line)
        return records


def with_pages(detected: Detected, sample: FileStart) -> Detected:
    """Pages, if the first object has an array of records and beside it only keys about paging."""
    data = sample.data[detected.start :].lstrip()
    is_json = isinstance(detected.format, JsonLines | JsonDocument) and not detected.convert
    if not is_json or not data.startswith(b"{"):
        return detected
    keys = dict(members(data, 1))
    others = [key for key in keys if not _PAGING_KEY.fullmatch(key)]
    if len(others) != 1 or others[0] not in _ARRAY_KEYS:
        return detected
    fields = first_fields(data, keys[others[0]])
    is_turn = names_a_speaker(fields) and count_familiar(fields) < 2
    if not fields or is_turn or not (len(keys) > 1 or count_familiar(fields)):
        return detected
    return replace(detected, format=JsonPages(detected.format, others[0]))
