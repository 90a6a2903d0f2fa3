"""The DoFn behind `tokenloom.Tokenize`: records from a user's pipeline, not from files."""

import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import apache_beam as beam
import msgspec

from tokenloom.transforms.beam.tokenize import report_counters
from tokenloom.transforms.core.choices import Overflow, PromptColumn, Role, Task
from tokenloom.transforms.core.columns import OPTIONAL_COLUMNS
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import Prompt, RawRecords, Records
from tokenloom.transforms.core.rejects import Reason, Reject
from tokenloom.transforms.core.rows import ROW_METADATA, Tokenized
from tokenloom.transforms.core.rules import Rules, Shaping
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.images.files import ImageFiles, with_loaded_images
from tokenloom.transforms.normalize import detect_task, normalize
from tokenloom.transforms.normalize.roles import find_key, lift_nested
from tokenloom.transforms.shaping import shape
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer, check_rules, qualify


class TokenizeDicts(beam.DoFn):
    """Takes lists of records. It carries its tokenizer.json, since there is no shared folder."""

    def __init__(
        self,
        staged: StagedTokenizer,
        zipped: bytes,
        rules: Rules,
        columns: dict[Role, str],
        shaping: Shaping,
        carry: tuple[str, ...],
    ) -> None:
        self._staged = staged
        self._zipped = zipped
        self._rules = rules
        self._columns = columns
        self._shaping = shaping
        self._carry = carry

    def setup(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tokenloom-")
        Path(self._folder.name, "tokenizer.json").write_bytes(zlib.decompress(self._zipped))
        self._staged = msgspec.structs.replace(self._staged, folder=self._folder.name)
        self._tokenizers: dict[tuple[Task, PromptColumn], RecordTokenizer] = {}
        self._image_files = ImageFiles.of(self._shaping, Storage(), os.getcwd())

    def teardown(self) -> None:
        self._folder.cleanup()

    def process(self, batch: list[Any]) -> Iterator[Any]:
        """A record's position stands in for its line: in `batch`, and after shaping in `shaped`."""
        shaped = shape(_as_raw(batch), self._shaping)
        by_task, unknown = self._by_task(shaped.values)
        statistics = Statistics.of(ROW_METADATA.empty_table(), [*shaped.rejects, *unknown])
        later = list(unknown)
        for task, raw in by_task.items():
            records = normalize(raw, self._columns, task, self._shaping)
            records = with_loaded_images(records, lambda _: self._image_files)
            unused = records.unused_fields - set(self._carry)
            for column, part in _by_prompt_column(records):
                made = self._tokenizer(task, column, part).tokenize(part)
                statistics.add(Statistics.of(made.metadata, made.rejects, unused, part.counters))
                later += made.rejects
                yield from self._rows(made, task, column, shaped.values)
        placed = [(it.line, it) for it in shaped.rejects]
        for position, reject in placed + [(shaped.lines[it.line], it) for it in later]:
            if reject.reason is Reason.TOO_LONG and self._rules.overflow is Overflow.ERROR:
                raise TokenloomError(f"{reject.detail} Raise max_length, or change overflow.")
            why = {"reason": reject.reason.value, "detail": reject.detail}
            yield beam.TaggedOutput("rejects", {"record": batch[position], **why})
        report_counters(statistics.counts)
        yield beam.TaggedOutput("statistics", statistics)

    def _by_task(
        self, records: list[dict[str, Any]]
    ) -> tuple[dict[Task, RawRecords], list[Reject]]:
        by_task: dict[Task, RawRecords] = {}
        rejects = []
        for position, record in enumerate(records):
            try:
                raw = by_task.setdefault(self._task_of(record), RawRecords([], [], [], 0))
            except TokenloomError as error:
                rejects.append(Reject(position, Reason.UNKNOWN_LAYOUT, str(error)))
                continue
            raw.values.append(record)
            raw.lines.append(position)
        return by_task, rejects

    def _task_of(self, record: dict[str, Any]) -> Task:
        """Each record decides alone, so that no row depends on how the runner made its batches."""
        if self._rules.task is not Task.AUTO:
            return self._rules.task
        alone = RawRecords([record], [1], [], 1)
        # Another record may have a field that `column` names and this one lacks.
        named = set(self._columns.values())
        return detect_task(alone, self._columns, Task.AUTO, "the record", named, self._shaping)

    def _tokenizer(self, task: Task, column: PromptColumn, sample: Records) -> RecordTokenizer:
        if (task, column) not in self._tokenizers:
            rules = replace(self._rules, task=task, prompt_column=column)
            check_rules(self._staged, rules)
            rules = replace(rules, encoder=qualify(self._staged, rules, Storage(), sample).encoder)
            self._tokenizers[task, column] = RecordTokenizer(self._staged, rules, Storage())
        return self._tokenizers[task, column]

    def _rows(
        self, made: Tokenized, task: Task, column: PromptColumn, records: list[dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        lines = made.metadata["line"].to_pylist()
        needs = {it.name: made.metadata[it.needed_by].to_pylist() for it in OPTIONAL_COLUMNS}
        for number, (row, line) in enumerate(zip(made.rows.to_pylist(), lines, strict=True)):
            # Or a row's keys would depend on the batch that the runner put it in.
            for name, is_needed in needs.items():
                if not is_needed[number]:
                    row.pop(name, None)
            own = set(row)
            if task is Task.PROMPT and column is PromptColumn.JSON:
                row["prompt"] = list(map(msgspec.json.decode, row["prompt"]))
            record = lift_nested(records[line], self._carry) if self._carry else {}
            for field in self._carry:
                value = record.get(find_key(record, field) or field)
                row[f"carried_{field}" if field in own else field] = value
            yield row


def _as_raw(batch: list[Any]) -> RawRecords:
    raw = RawRecords([], [], [], 0)
    for position, element in enumerate(batch):
        record = element._asdict() if hasattr(element, "_asdict") else element
        if isinstance(record, Mapping):
            raw.values.append({str(name): value for name, value in record.items()})
            raw.lines.append(position)
        else:
            detail = f"A record is a dict, and this is of type {type(record).__name__}."
            raw.rejects.append(Reject(position, Reason.NOT_AN_OBJECT, detail))
    return raw


def _by_prompt_column(records: Records) -> Iterator[tuple[PromptColumn, Records]]:
    """A table holds prompts of one kind, and a collection of dicts can hold both."""
    texts, others = Records([], []), replace(records, values=[], lines=[])
    for record, line in zip(records.values, records.lines, strict=True):
        part = texts if isinstance(record, Prompt) and isinstance(record.request, str) else others
        part.values.append(record)
        part.lines.append(line)
    if texts.values:
        yield PromptColumn.TEXT, texts
    yield PromptColumn.JSON, others
