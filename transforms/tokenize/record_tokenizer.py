"""Tokenizes the records of a unit, batch by batch, so that each is in a row or in a reject."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import EncoderChoice
from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.ragged import Ints, ints
from tokenloom.transforms.core.records import Records
from tokenloom.transforms.core.rejects import Reason, Reject, Rejected
from tokenloom.transforms.core.rows import ROW_METADATA, Tokenized
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.audit import AuditedEncoder
from tokenloom.transforms.encoders.encoder import EncodeError, Mismatch, Unsupported
from tokenloom.transforms.encoders.loading import TextEncoder, load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize.batch import Built, Example, Examples, SimpleExamples
from tokenloom.transforms.tokenize.tasks import row_maker
from tokenloom.transforms.tokenize.tasks.schema import row_schema

# Enough to make the cost of a NumPy call vanish, and little enough for the reference encoder,
# which holds some hundred bytes for each token.
BATCH_CHARACTERS = 1 << 20


class RecordTokenizer:
    def __init__(self, staged: StagedTokenizer, rules: Rules, storage: Storage) -> None:
        self.staged, self.rules = staged, rules
        encoders = load_encoders(staged, storage)
        self._reference = _Batcher(TextEncoder(staged, encoders, encoders.reference), rules)
        self._fast = None
        if rules.encoder is not EncoderChoice.REFERENCE:
            with contextlib.suppress(Unsupported):
                audited = AuditedEncoder(encoders.fast, encoders.reference)
                self._fast = _Batcher(TextEncoder(staged, encoders, audited), rules)

    def tokenize(self, records: Records, simple: SimpleExamples | None = None) -> Tokenized:
        """The result's rejects include those that `records` came with.

        The `simple` examples count as records that follow them.
        """
        if self._fast is None:
            return self._reference.tokenize(records, simple)
        with contextlib.suppress(Mismatch):
            return self._fast.tokenize(records, simple)
        return replace(self._reference.tokenize(records, simple), redone=True)


def tokenize_with(codec: TextEncoder, rules: Rules, records: Records) -> Tokenized:
    """Raises Mismatch."""
    return _Batcher(codec, rules).tokenize(records)


@dataclass(frozen=True)
class _Batch:
    examples: Examples
    # For each example, its record's position in the unit.
    owners: Ints

    def halves(self) -> Iterator["_Batch"]:
        records = np.unique(self.owners)
        middle = int(np.searchsorted(self.owners, records[len(records) // 2]))
        for half in slice(middle), slice(middle, None):
            yield _Batch(self.examples[half], self.owners[half])


class _Batcher:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._maker = row_maker(codec, rules)
        self._schema = row_schema(codec.staged, rules)
        self._encoder_name = codec.encoder.name

    def tokenize(self, records: Records, simple: SimpleExamples | None = None) -> Tokenized:
        refused: dict[int, Reject] = {}
        lines, batches = ints(records.lines), self._batches(records, refused)
        if simple:
            batches = chain(batches, _simple_batches(simple, first=len(lines)))
            lines = np.concatenate([lines, simple.lines])
        parts = [part for batch in batches for part in self._build(batch, lines, refused)]
        rejects = [*records.rejects, *(refused[record] for record in sorted(refused))]
        return Tokenized(
            rows=pa.Table.from_batches([rows for rows, _ in parts], self._schema),
            metadata=pa.Table.from_batches([metadata for _, metadata in parts], ROW_METADATA),
            rejects=sorted(rejects, key=lambda reject: reject.line),
            encoder=self._encoder_name,
        )

    def _batches(self, records: Records, refused: dict[int, Reject]) -> Iterator[_Batch]:
        examples: list[Example] = []
        owners: list[int] = []
        size, examples_of = 0, self._maker.examples
        for position, record in enumerate(records.values):
            try:
                of_record = examples_of(record)
            except Rejected as rejected:
                refused[position] = rejected.at(records.lines[position])
                continue
            for example in of_record:
                examples.append(example)
                owners.append(position)
                for each in example.texts:
                    size += len(each.text)
            if size >= BATCH_CHARACTERS:
                yield _Batch(examples, ints(owners))
                examples, owners, size = [], [], 0
        if examples:
            yield _Batch(examples, ints(owners))

    def _build(
        self, batch: _Batch, lines: Ints, refused: dict[int, Reject]
    ) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        examples, owners = batch.examples, batch.owners
        try:
            built = self._maker.build(examples)
        except EncodeError as error:
            if (record := int(owners[0])) != owners[-1]:
                for half in batch.halves():
                    yield from self._build(half, lines, refused)
                return
            detail = f"The tokenizer cannot encode it: {printable(str(error)[:200])}"
            refused[record] = Reject(int(lines[record]), Reason.INVALID_TEXT, detail)
            return
        for example, rejected in sorted(built.refusals.items()):
            record = int(owners[example])
            refused.setdefault(record, rejected.at(int(lines[record])))
        rows = pa.record_batch([built.columns[name] for name in self._schema.names], self._schema)
        metadata = _metadata(built, examples, owners, lines)
        if built.refusals:
            # A record is kept with all of its rows, or not at all.
            kept = ~np.isin(metadata["record"].to_numpy(), owners[list(built.refusals)])
            rows, metadata = rows.filter(kept), metadata.filter(kept)
        yield rows, metadata


def _simple_batches(simple: SimpleExamples, first: int) -> Iterator[_Batch]:
    offsets = sum(side.utf8.offsets for side in simple.sides)
    starts = np.searchsorted(offsets, range(0, np.max(offsets), BATCH_CHARACTERS))
    for start, stop in pairwise(np.union1d(starts, len(simple)).tolist()):
        yield _Batch(simple[start:stop], np.arange(start, stop) + first)


def _metadata(built: Built, examples: Examples, owners: Ints, lines: Ints) -> pa.RecordBatch:
    control, templated, twice = np.zeros((3, len(examples)), bool)
    labels: list[int | None] = [None] * len(examples)
    for position, example in enumerate(() if isinstance(examples, SimpleExamples) else examples):
        labels[position] = example.label
        for marked in example.texts:
            if marked.has_control_strings:
                control[position] = True
            if marked.rendered:
                templated[position] = True
                if marked.rendered.templated_twice:
                    twice[position] = True
    of_examples = {
        "record": owners,
        "line": lines[owners],
        "control_strings": control,
        "templated": templated,
        "templated_twice": twice,
        "label": pa.array(labels, pa.int64()),
    }
    if built.examples is not None:
        of_examples = {name: column.take(built.examples) for name, column in of_examples.items()}
    columns = built.metadata | of_examples
    never = np.zeros(len(columns["record"]), bool)
    return pa.record_batch(
        [pa.array(columns.get(it.name, never)).cast(it.type) for it in ROW_METADATA],
        ROW_METADATA,
    )
