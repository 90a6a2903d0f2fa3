"""Raw records to canonical ones. The layout is found for each record, so files may mix them."""

from collections import Counter
from contextlib import suppress
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import (
    Completion,
    Conversation,
    Judged,
    Pair,
    Prompt,
    Ranking,
    RawRecords,
    Record,
    Records,
)
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping
from tokenloom.transforms.normalize.finishing import (
    as_plain_text,
    first_example,
    for_each_example,
    formatted,
    read_template_arguments,
    with_defaults,
    without_answer,
)
from tokenloom.transforms.normalize.images import RecordImages
from tokenloom.transforms.normalize.layout import Raw, Reading
from tokenloom.transforms.normalize.layouts.preference import prompt_is_inferred
from tokenloom.transforms.normalize.layouts.scored import check_margin
from tokenloom.transforms.normalize.messages.endings import check_complete
from tokenloom.transforms.normalize.placeholders import with_images, with_prompt_as_turn
from tokenloom.transforms.normalize.roles import (
    Columns,
    Match,
    first_fit,
    lift_nested,
    matches,
    mismatch,
    paths_of,
)
from tokenloom.transforms.normalize.unread_text import UnreadMeter
from tokenloom.transforms.normalize.unused import (
    UnusedFields,
    check_not_media,
    is_media_address,
    media_reject,
    without,
)
from tokenloom.transforms.normalize.values import fold, is_blank

# Records whose keys are data, such as ids, would otherwise each leave a match behind.
_MOST_MATCHES = 1024
_NESTED = (dict, list)


def normalize(
    raw: RawRecords, columns: Columns, task: Task, shaping: Shaping = NO_SHAPING
) -> Records:
    """Every record ends in `values` or in `rejects`, which also keeps those of `raw`."""
    reader = RecordReader(columns, task, shaping)
    values, lines, rejects = [], [], list(raw.rejects)
    counters, counted = Counter(raw.counters), reader.reading.counted
    for record, line in zip(raw.values, raw.lines, strict=True):
        try:
            values.append(reader.read(record)[0])
            lines.append(line)
        except Rejected as rejected:
            rejects.append(rejected.at(line))
            counted.clear()
        if counted:
            counters.update(counted)
            counted.clear()
    if task is not Task.SEQ2SEQ and not shaping.prompt_format and (count := _count_plain(values)):
        counters["string_prompts"] += count
    rejects.sort(key=lambda reject: reject.line)
    unused = frozenset(reader.reading.unused.paths)
    return Records(values, lines, rejects, unused, dict(counters), reader.meter.found)


def _unwrapped(value: Any) -> Any:
    """
    >>> [_unwrapped(it) for it in (["Wren."], [[None]], ["Wren.", "Cod."], [{"text": "Wren."}])]
    ['Wren.', None, ['Wren.', 'Cod.'], [{'text': 'Wren.'}]]
    """
    inner = value
    while isinstance(inner, list) and len(inner) == 1:
        (inner,) = inner
    return value if isinstance(inner, dict | list) and inner else inner


def _count_plain(records: list[Record]) -> int:
    kinds = Counter(map(type, records))
    if not kinds.keys().isdisjoint((Pair, Ranking, Judged, Prompt)):
        kinds = Counter(map(type, map(first_example, records)))
    return kinds[Completion]


class RecordReader:
    """Reads one record at a time, and remembers the layouts of each set of field names."""

    def __init__(self, columns: Columns, task: Task, shaping: Shaping = NO_SHAPING) -> None:
        unused, images = UnusedFields(shaping.used_fields), None
        if shaping.template.shows_images:
            images = RecordImages(columns.get(Role.MEDIA), unused)
        self.reading, self._images = Reading(task, shaping, unused, images=images), images
        self.meter = UnreadMeter(self.reading, [role for role, it in columns.items() if not it])
        self._columns = columns
        self._ignored = shaping.ignored_fields
        self._paths = paths_of(columns) if any("." in name for name in columns.values()) else []
        self._matches: dict[tuple[str, ...], list[Match]] = {}
        # Where the names alone decide.
        self._certain: dict[tuple[str, ...], Match] = {}
        has_options = shaping.system or shaping.prompt_format or shaping.min_margin
        self._finishes = bool(has_options) or task in (Task.PROMPT, Task.SEQ2SEQ)

    def read(self, record: Raw) -> tuple[Record, Match]:
        if self._ignored:
            record = without(record, self._ignored)
        if self._paths:
            record = lift_nested(record, self._paths)
        if images := self._images:
            record = images.take_fields(record)
        try:
            built, found = self._build(record)
        except Rejected as rejected:
            is_final = rejected.reason in (Reason.WRONG_TASK, Reason.INCOMPLETE_ANSWER)
            if is_final or not (retried := self._build_tidied(record)):
                raise
            built, found = retried
        if images and images.are_present:
            built = with_images(built, images, self.reading)
        if self._finishes or found.arguments:
            built = self._finish(built, record, found)
        unused = self.reading.unused
        if found.unused or unused.fields or unused.leftovers:
            unread = unused.leftovers
            for key in (*found.unused, *unused.fields):
                unread.append((str(key), record.get(key)))
            self.meter.measure(unread, record, built, found.fields)
        return built, found

    def _build(self, record: Raw) -> tuple[Record, Match]:
        keys, unused = tuple(record), self.reading.unused
        if unused.fields or unused.leftovers:
            unused.fields, unused.leftovers = [], []
        found = self._certain.get(keys) or self._match(keys, record)
        if found.media:
            _check_no_media(record, found)
        if found.endings:
            endings = {key: record[key] for key in found.endings}
            check_complete(endings, "", self.reading.task, record.get("output"))
        for key in found.unused:
            if isinstance(record[key], _NESTED):
                check_complete(record[key], key, self.reading.task)
                self.reading.unused.look_inside(record[key], key, found.allows_media)
        if self._images and self._images.listed:
            record = with_prompt_as_turn(record, found.fields)
        built = found.build(record, found.fields)
        if found.unused and not found.allows_media and type(first_example(built)) is Conversation:
            for key in found.unused:
                if is_media_address(record[key]):
                    raise media_reject(key)
        return built, found

    def _build_tidied(self, record: Raw) -> tuple[Record, Match] | None:
        """A second try, without the lists that some tools put around every text."""
        plain = {
            key: it if fold(key) == Role.LABEL else _unwrapped(it) for key, it in record.items()
        }
        if any(plain[key] is not value for key, value in record.items()):
            try:
                return self._build(plain)
            except Rejected as rejected:
                if rejected.reason is Reason.BLANK_DOCUMENT:
                    raise
            return self._build_without_blanks(record) or self._build_without_blanks(plain)
        return self._build_without_blanks(record)

    def _build_without_blanks(self, record: Raw) -> tuple[Record, Match] | None:
        """A try without the blank fields, which a table of mixed layouts gives each record."""
        filled = {key: value for key, value in record.items() if not is_blank(value)}
        if len(filled) < len(record):
            with suppress(Rejected):
                built, found = self._build(filled)
                # Two answers to a lost prompt may well begin with the same word.
                if not prompt_is_inferred(built, found.layout):
                    return built, found
        return None

    def _match(self, keys: tuple[str, ...], record: Raw) -> Match:
        if keys not in self._matches:
            if len(self._matches) >= _MOST_MATCHES:
                self._matches.clear()
                self._certain.clear()
            self._matches[keys] = matches(keys, self._columns, self.reading)
        options = self._matches[keys]
        if not (found := first_fit(options, record)):
            raise mismatch(record, self._columns, self.reading.task)
        if not options[0].layout.fits:
            self._certain[keys] = found
        for key in found.unused:
            self.reading.unused.add(str(key))
        return found

    def _finish(self, built: Record, record: Raw, found: Match) -> Record:
        reading, fields = self.reading, found.fields
        shaping, task = reading.shaping, reading.task
        if task is Task.PROMPT:
            built = without_answer(built)
        if shaping.min_margin and not (fields.candidates and task is Task.PREFERENCE):
            if isinstance(built, Pair):
                check_margin(record, fields)
            else:
                reading.counted.add("min_margin_not_applied")
        example, form = first_example(built), shaping.prompt_format
        if form and example:
            built = for_each_example(built, lambda it: formatted(it, form, record, fields))
        elif task is Task.SEQ2SEQ:
            built = for_each_example(built, as_plain_text)
        if isinstance(first_example(built), Conversation):
            arguments = read_template_arguments(record, found.arguments)
            reading.unused.leftovers += [
                (f"chat_template_kwargs.{name}", value)
                for name, value in arguments.items()
                if name not in shaping.template.variables and not isinstance(value, bool)
            ]
            built = for_each_example(built, lambda it: with_defaults(it, shaping.system, arguments))
        else:
            self._note_not_applied(record, found, is_formatted=bool(form and example))
        if task is Task.PROMPT and isinstance(built, Completion | Conversation):
            return Prompt(built.prompt if isinstance(built, Completion) else built)
        return built

    def _note_not_applied(self, record: Raw, found: Match, is_formatted: bool) -> None:
        """Notes the fields and options that do nothing for a record with no chat template."""
        reading = self.reading
        for name in found.arguments:
            if not is_blank(record[name]):
                reading.unused.add(name)
        if reading.shaping.system and not is_formatted:
            reading.counted.add("system_not_applied")
        if reading.shaping.prompt_format and not is_formatted:
            reading.counted.add("prompt_format_not_applied")


def _check_no_media(record: Raw, found: Match) -> None:
    for key in found.media:
        if key != found.fields.media:
            check_not_media(key, record[key])
        elif not is_blank(record[key]):
            raise media_reject(key)
