"""Tokenizes records that come from a user's own pipeline, and so from no file or unit."""

import tempfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import apache_beam as beam
import msgspec

from tokenloom.transforms.beam.tokenize import report_counters
from tokenloom.transforms.core.choices import Overflow, Role, Task
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import RawRecords, Records
from tokenloom.transforms.core.rejects import Reason, Reject
from tokenloom.transforms.core.rows import ROW_METADATA
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.normalize import detect_task, normalize
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer, check_rules, qualify


class TokenizeDicts(beam.DoFn):
    """Takes lists of records. It carries its tokenizer.json, since there is no shared folder."""

    def __init__(
        self, staged: StagedTokenizer, zipped: bytes, rules: Rules, columns: dict[Role, str]
    ) -> None:
        self._staged = staged
        self._zipped = zipped
        self._rules = rules
        self._columns = columns

    def setup(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tokenloom-")
        Path(self._folder.name, "tokenizer.json").write_bytes(zlib.decompress(self._zipped))
        self._staged = msgspec.structs.replace(self._staged, folder=self._folder.name)
        self._tokenizers: dict[Task, RecordTokenizer] = {}

    def teardown(self) -> None:
        self._folder.cleanup()

    def process(self, batch: list[Any]) -> Iterator[Any]:
        """A record's position in the batch stands in for its line."""
        by_task, unknown = self._by_task(batch)
        rejects = list(unknown)
        statistics = Statistics.of(ROW_METADATA.empty_table(), unknown)
        for task, raw in by_task.items():
            records = normalize(raw, self._columns, task)
            tokenized = self._tokenizer(task, records).tokenize(records)
            statistics.add(
                Statistics.of(tokenized.metadata, tokenized.rejects, records.unused_fields)
            )
            rejects += tokenized.rejects
            yield from tokenized.rows.to_pylist()
        for reject in rejects:
            if reject.reason is Reason.TOO_LONG and self._rules.overflow is Overflow.ERROR:
                raise TokenloomError(f"{reject.detail} Raise max_length, or change overflow.")
            why = {"reason": reject.reason.value, "detail": reject.detail}
            yield beam.TaggedOutput("rejects", {"record": batch[reject.line], **why})
        report_counters(statistics.counts)
        yield beam.TaggedOutput("statistics", statistics)

    def _by_task(self, batch: list[Any]) -> tuple[dict[Task, RawRecords], list[Reject]]:
        by_task: dict[Task, RawRecords] = {}
        rejects = []
        for position, element in enumerate(batch):
            record = element._asdict() if hasattr(element, "_asdict") else element
            if not isinstance(record, Mapping):
                detail = f"A record is a dict, and this is of type {type(record).__name__}."
                rejects.append(Reject(position, Reason.NOT_AN_OBJECT, detail))
                continue
            fields = {str(name): value for name, value in record.items()}
            try:
                raw = by_task.setdefault(self._task_of(fields), RawRecords([], [], [], 0))
            except TokenloomError as error:
                rejects.append(Reject(position, Reason.UNKNOWN_LAYOUT, str(error)))
                continue
            raw.values.append(fields)
            raw.lines.append(position)
        return by_task, rejects

    def _task_of(self, record: dict[str, Any]) -> Task:
        """Each record decides alone, so that no row depends on how the runner made its batches."""
        if self._rules.task is not Task.AUTO:
            return self._rules.task
        return detect_task(RawRecords([record], [1], [], 1), self._columns, Task.AUTO, "the record")

    def _tokenizer(self, task: Task, sample: Records) -> RecordTokenizer:
        if task not in self._tokenizers:
            rules = replace(self._rules, task=task)
            check_rules(self._staged, rules)
            rules = replace(rules, encoder=qualify(self._staged, rules, Storage(), sample).encoder)
            self._tokenizers[task] = RecordTokenizer(self._staged, rules, Storage())
        return self._tokenizers[task]
