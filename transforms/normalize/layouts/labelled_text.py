"""{"text": ..., "text_pair": ..., "label": ...}"""

import re
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import LabelledText
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Fields, Layout, Raw
from tokenloom.transforms.normalize.layouts.document import TEXT, read_text
from tokenloom.transforms.normalize.values import as_optional_text, is_blank, quoted

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_OTHER_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+][0-9]+)?")


def read_label(value: Any, field: str) -> int | str:
    """A class's number or name, by its spelling: the same for a CSV cell and for JSON.

    >>> [read_label(value, "label") for value in (7, "7", 7.0, True, "007", " spam")]
    [7, 7, 7, 1, '007', 'spam']
    """
    if isinstance(value, bool):
        return int(value)
    if is_blank(value) or isinstance(value, list | dict | bytes) or value != value:
        detail = f"{quoted(field)} must be one integer or one name."
        raise Rejected(Reason.INVALID_LABEL, detail)
    spelling = str(value).strip()
    if integer := _INTEGER.fullmatch(spelling):
        return int(integer[1])
    if _OTHER_NUMBER.fullmatch(spelling):
        detail = f"{quoted(field)} is {quoted(spelling)}, and a class is a name or a whole number"
        raise Rejected(Reason.INVALID_LABEL, f"{detail} of up to 18 digits.")
    return spelling


def _build(record: Raw, fields: Fields) -> LabelledText:
    pair = as_optional_text(record[fields.text_pair], fields.text_pair) if fields.text_pair else ""
    label = read_label(record[fields.label], fields.label)
    return LabelledText(read_text(record, fields), pair or None, label)


LAYOUT = Layout(
    (Task.CLASSIFY,), {**TEXT, Role.LABEL: ("label",)}, {Role.TEXT_PAIR: ("text_pair",)}, _build
)
