"""{"text": ...}"""

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Document
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.values import as_text, quoted

TEXT: Names = {Role.TEXT: ("text",)}


def read_text(record: Raw, fields: Fields) -> str:
    text = as_text(record[fields.text], fields.text)
    if not text or text.isspace():
        raise Rejected(Reason.EMPTY_TEXT, f"{quoted(fields.text)} is empty.")
    return text


LAYOUT = Layout((Task.TEXT,), TEXT, {}, lambda record, fields: Document(read_text(record, fields)))
