"""{"text": ...}"""

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Document
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.strings import strings_in
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.prose import is_running_text
from tokenloom.transforms.normalize.values import as_text, is_missing, quoted

TEXT: Names = {Role.TEXT: ("text",)}


def read_text(record: Raw, fields: Fields) -> str:
    text = as_text(record[fields.text], fields.text)
    if not text or text.isspace():
        raise Rejected(Reason.EMPTY_TEXT, f"{quoted(fields.text)} is empty.")
    return text


def _build(record: Raw, fields: Fields) -> Document:
    """A document. A blank one is no fault: a corpus of lines, such as WikiText, has many."""
    if is_missing(record[fields.text]) and not any(map(is_running_text, strings_in(record))):
        raise Rejected(Reason.BLANK_DOCUMENT, f"{quoted(fields.text)} is blank.")
    return Document(read_text(record, fields))


LAYOUT = Layout((Task.TEXT,), TEXT, {}, _build)
