"""The question of an evaluation item, which is read as any record's prompt is."""

from contextlib import suppress

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import (
    Completion,
    Conversation,
    Document,
    LabelledText,
    Record,
)
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.core.strings import strings_in
from tokenloom.transforms.normalize.conversations import SYSTEM_AND_TOOLS
from tokenloom.transforms.normalize.finishing import first_example
from tokenloom.transforms.normalize.hints import likely_request
from tokenloom.transforms.normalize.layout import Raw
from tokenloom.transforms.normalize.normalizer import RecordReader
from tokenloom.transforms.normalize.values import fold, unpacked

# A passage is no part of the question, which is also sought without it.
_SHAPING = Shaping(ignored_fields=("context",))
_SHARED_FIELDS = frozenset(name for names in SYSTEM_AND_TOOLS.values() for name in names)


def requests_in(record: Record) -> list[str]:
    """The user's turns, or else the prompt or the text."""
    if isinstance(record, Document | LabelledText):
        return [record.text]
    example = first_example(record)
    if isinstance(example, Completion):
        return [example.prompt]
    return _turns_of(example, "user")


def _turns_of(chat: object, *roles: str) -> list[str]:
    messages = chat.messages if isinstance(chat, Conversation) else []
    return [message["content"] for message in messages if message["role"] in roles]


class ItemReader:
    def __init__(self) -> None:
        self._readers: dict[tuple[Task, tuple[tuple[Role, str], ...]], RecordReader] = {}

    def read(self, item: Raw) -> tuple[str, list[str]]:
        """Its question, and all its texts but the system prompt and the tools, which clean records
        may well share. Of several turns the question is the longest, since a greeting says nothing.
        """
        record = self._as(Task.PROMPT, item) or self._as(Task.TEXT, item)
        if not record and (columns := likely_request(item)):
            record = self._as(Task.PROMPT, item, *columns.items())
        shared = _turns_of(record and first_example(record), "system", "developer")
        own = [unpacked(value) for key, value in item.items() if fold(key) not in _SHARED_FIELDS]
        texts = [it for it in strings_in(own) if not any(it in system for system in shared)]
        return max(requests_in(record) if record else texts, key=len, default=""), texts

    def _as(self, task: Task, item: Raw, *columns: tuple[Role, str]) -> Record | None:
        if (task, columns) not in self._readers:
            self._readers[task, columns] = RecordReader(
                {Role.MEDIA: "", **dict(columns)}, task, _SHAPING
            )
        with suppress(Rejected):
            return self._readers[task, columns].read(item)[0]
        return None
