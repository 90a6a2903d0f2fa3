"""Raw records to canonical ones. The layout is found for each record, so files may mix them."""

from collections import Counter
from contextlib import suppress

from tokenloom.transforms.core.choices import Task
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
from tokenloom.transforms.normalize.layout import Raw, Reading
from tokenloom.transforms.normalize.layouts.preference import prompt_is_inferred
from tokenloom.transforms.normalize.layouts.scored import check_margin
from tokenloom.transforms.normalize.roles import (
    Columns,
    Match,
    first_fit,
    lift_nested,
    matches,
    mismatch,
    paths_of,
)
from tokenloom.transforms.normalize.unused import (
    UnusedFields,
    check_not_media,
    is_media_address,
    media_reject,
    without,
)
from tokenloom.transforms.normalize.values import is_blank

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
    return Records(values, lines, rejects, frozenset(reader.reading.unused.paths), dict(counters))


def _count_plain(records: list[Record]) -> int:
    kinds = Counter(map(type, records))
    if not kinds.keys().isdisjoint((Pair, Ranking, Judged, Prompt)):
        kinds = Counter(map(type, map(first_example, records)))
    return kinds[Completion]


class RecordReader:
    """Reads one record at a time, and remembers the layouts of each set of field names."""

    def __init__(self, columns: Columns, task: Task, shaping: Shaping = NO_SHAPING) -> None:
        self.reading = Reading(task, shaping, UnusedFields(shaping.used_fields))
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
        try:
            built, found = self._build(record)
        except Rejected as rejected:
            is_final = rejected.reason is Reason.WRONG_TASK
            if is_final or not (retried := self._build_without_blanks(record)):
                raise
            built, found = retried
        if self._finishes or found.arguments:
            built = self._finish(built, record, found)
        return built, found

    def _build(self, record: Raw) -> tuple[Record, Match]:
        keys = tuple(record)
        found = self._certain.get(keys) or self._match(keys, record)
        if found.media:
            _check_no_media(record, found)
        for key in found.unused:
            if isinstance(record[key], _NESTED):
                self.reading.unused.look_inside(record[key], key, found.allows_media)
        built = found.build(record, found.fields)
        if found.unused and not found.allows_media and type(first_example(built)) is Conversation:
            for key in found.unused:
                if is_media_address(record[key]):
                    raise media_reject(key)
        return built, found

    def _build_without_blanks(self, record: Raw) -> tuple[Record, Match] | None:
        """A table of mixed layouts gives each record every column, with the others' left empty."""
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
        if shaping.min_margin and not fields.candidates:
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
            built = for_each_example(built, lambda it: with_defaults(it, shaping.system, arguments))
        else:
            self._note_not_applied(record, found, is_formatted=bool(form and example))
        if task is Task.PROMPT and isinstance(built, Completion | Conversation):
            return Prompt(built.prompt if isinstance(built, Completion) else built)
        return built

    def _note_not_applied(self, record: Raw, found: Match, is_formatted: bool) -> None:
        """For a record that goes through no chat template."""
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
