"""Raw records to canonical ones. The layout is found for each record, so files may mix them."""

from contextlib import suppress

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.records import Completion, Conversation, RawRecords, Record, Records
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping
from tokenloom.transforms.normalize.content import media_reject
from tokenloom.transforms.normalize.layout import Raw
from tokenloom.transforms.normalize.layouts.preference import prompt_is_inferred
from tokenloom.transforms.normalize.roles import (
    Columns,
    Match,
    lift_nested,
    match,
    mismatch,
    paths_of,
)
from tokenloom.transforms.normalize.values import is_blank

# Records whose keys are data, such as ids, would otherwise each leave a match behind.
_MOST_MATCHES = 1024
_MEDIA_REMEDY = " If the text stands without it, add --column media="


def normalize(
    raw: RawRecords, columns: Columns, task: Task, shaping: Shaping = NO_SHAPING
) -> Records:
    """Every record ends in `values` or in `rejects`, which also keeps those of `raw`."""
    reader = RecordReader(columns, task)
    values, lines, rejects = [], [], list(raw.rejects)
    for record, line in zip(raw.values, raw.lines, strict=True):
        try:
            values.append(reader.read(record)[0])
            lines.append(line)
        except Rejected as rejected:
            rejects.append(rejected.at(line))
    rejects.sort(key=lambda reject: reject.line)
    return Records(values, lines, rejects, reader.unused_fields(), dict(raw.counters))


class RecordReader:
    """Remembers the layout of each set of field names."""

    def __init__(self, columns: Columns, task: Task, shaping: Shaping = NO_SHAPING) -> None:
        self._columns = columns
        self._task = task
        self._wants_plain_text = task is Task.SEQ2SEQ
        self._paths = paths_of(columns) if any("." in name for name in columns.values()) else []
        self._matches: dict[tuple[str, ...], Match | None] = {}
        self._unused: set[str] = set()

    def read(self, record: Raw) -> tuple[Record, Match]:
        if self._paths:
            record = lift_nested(record, self._paths)
        try:
            return self._build(record)
        except Rejected:
            # A table of mixed layouts gives each record every column, with the others' left empty.
            filled = {key: value for key, value in record.items() if not is_blank(value)}
            if len(filled) < len(record):
                with suppress(Rejected):
                    built, found = self._build(filled)
                    # Two answers to a lost prompt may well begin with the same word.
                    if not prompt_is_inferred(built, found.layout):
                        return built, found
            raise

    def unused_fields(self) -> frozenset[str]:
        found = (found.fields.unused for found in self._matches.values() if found)
        return frozenset(self._unused.union(*found))

    def _build(self, record: Raw) -> tuple[Record, Match]:
        keys = tuple(record)
        found = self._matches.get(keys) or self._match(keys)
        for field in found.media:
            if not is_blank(record[field]):
                raise media_reject(field, field, _MEDIA_REMEDY)
        built = found.layout.build(record, found.fields)
        return _as_plain_text(built) if self._wants_plain_text else built, found

    def _match(self, keys: tuple[str, ...]) -> Match:
        if keys not in self._matches:
            if len(self._matches) >= _MOST_MATCHES:
                self._unused = set(self.unused_fields())
                self._matches.clear()
            self._matches[keys] = match(keys, self._columns, self._task)
        if found := self._matches[keys]:
            return found
        raise mismatch(keys, self._columns, self._task)


def _as_plain_text(record: Record) -> Record:
    """An encoder-decoder model has a source and a target, and no turns."""
    if not isinstance(record, Conversation):
        return record
    request, answer = record.messages[0], record.messages[-1]
    is_one_exchange = [message["role"] for message in record.messages] == ["user", "assistant"]
    if not is_one_exchange or record.tools or answer.keys() & {"tool_calls", "reasoning_content"}:
        raise Rejected(
            Reason.WRONG_TASK,
            "seq2seq takes one request and one answer, and this conversation has more. "
            "Use --task sft.",
        )
    return Completion(request["content"], answer["content"])
