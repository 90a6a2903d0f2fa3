"""Tokenizes the records of a unit, batch by batch, so that each is in a row or in a reject."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import EncoderChoice
from tokenloom.transforms.core.columns import OPTIONAL_COLUMNS, with_optional_columns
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
from tokenloom.transforms.images.expansion import Expander
from tokenloom.transforms.images.real_processor import RealProcessor
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize.batch import Built, Example
from tokenloom.transforms.tokenize.min_length import without_short_rows
from tokenloom.transforms.tokenize.tasks import row_maker
from tokenloom.transforms.tokenize.tasks.schema import empty_table, row_schema
from tokenloom.transforms.tokenize.traces import trace_metadata
from tokenloom.transforms.tokenize.weights import ANNOTATIONS

# Enough to make the cost of a NumPy call vanish, and little enough for the reference encoder,
# which holds some hundred bytes for each token.
BATCH_CHARACTERS = 1 << 20


class RecordTokenizer:
    def __init__(self, staged: StagedTokenizer, rules: Rules, storage: Storage) -> None:
        self.staged, self.rules = staged, rules
        encoders, images = load_encoders(staged, storage), _expander(staged, storage)
        self._reference = _Batcher(TextEncoder(staged, encoders, encoders.reference), rules, images)
        self._fast = None
        if rules.encoder is not EncoderChoice.REFERENCE:
            with contextlib.suppress(Unsupported):
                audited = AuditedEncoder(encoders.fast, encoders.reference)
                self._fast = _Batcher(TextEncoder(staged, encoders, audited), rules, images)

    def tokenize(self, records: Records) -> Tokenized:
        """The result's rejects include those that `records` came with."""
        if self._fast is None:
            return self._reference.tokenize(records)
        with contextlib.suppress(Mismatch):
            return self._fast.tokenize(records)
        return replace(self._reference.tokenize(records), redone=True)


def tokenize_with(codec: TextEncoder, rules: Rules, records: Records) -> Tokenized:
    """Raises Mismatch."""
    return _Batcher(codec, rules, _expander(codec.staged, Storage())).tokenize(records)


def _expander(staged: StagedTokenizer, storage: Storage) -> Expander | None:
    if not (processor := staged.processor):
        return None
    files = staged.folder, staged.files, storage
    return Expander(processor, lambda: RealProcessor.load(*files, processor.arguments))


@dataclass(frozen=True)
class _Batch:
    examples: Sequence[Example]
    # For each example, its record's position in the unit.
    owners: Ints

    def halves(self) -> Iterator["_Batch"]:
        records = np.unique(self.owners)
        middle = int(np.searchsorted(self.owners, records[len(records) // 2]))
        for half in slice(middle), slice(middle, None):
            yield _Batch(self.examples[half], self.owners[half])


class _Batcher:
    def __init__(self, codec: TextEncoder, rules: Rules, images: Expander | None) -> None:
        self._images = images
        self._maker = row_maker(codec, rules)
        self._schema = row_schema(codec.staged, rules)
        self._encoder_name = codec.encoder.name
        self._rules = rules

    def tokenize(self, records: Records) -> Tokenized:
        by_record: dict[int, Reject] = {}
        lines, batches = ints(records.lines), self._batches(records, by_record)
        parts = [part for batch in batches for part in self._build(batch, lines, by_record)]
        rejects = [*records.rejects, *(by_record[record] for record in sorted(by_record))]
        metadata = pa.Table.from_batches([metadata for _, metadata in parts], ROW_METADATA)
        needed = [it for it in OPTIONAL_COLUMNS if metadata[it.needed_by].to_numpy().any()]
        tables = [with_optional_columns(rows, needed) for rows, _ in parts]
        return Tokenized(
            rows=pa.concat_tables(tables) if tables else empty_table(self._schema),
            metadata=metadata,
            rejects=sorted(rejects, key=lambda reject: reject.line),
            encoder=self._encoder_name,
        )

    def _batches(self, records: Records, by_record: dict[int, Reject]) -> Iterator[_Batch]:
        examples: list[Example] = []
        owners: list[int] = []
        size, examples_of = 0, self._maker.examples
        for position, record in enumerate(records.values):
            try:
                of_record = examples_of(self._images.expanded(record) if self._images else record)
            except Rejected as rejected:
                by_record[position] = rejected.at(records.lines[position])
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
        self, batch: _Batch, lines: Ints, by_record: dict[int, Reject]
    ) -> Iterator[tuple[pa.Table, pa.RecordBatch]]:
        examples, owners = batch.examples, batch.owners
        try:
            built = self._maker.build(examples)
        except EncodeError as error:
            if (record := int(owners[0])) != owners[-1]:
                for half in batch.halves():
                    yield from self._build(half, lines, by_record)
                return
            detail = f"The tokenizer cannot encode it: {printable(str(error)[:200])}"
            by_record[record] = Reject(int(lines[record]), Reason.INVALID_TEXT, detail)
            return
        for example, rejected in sorted(built.rejects.items()):
            record = int(owners[example])
            by_record.setdefault(record, rejected.at(int(lines[record])))
        optional = [(it.name, it.type) for it in OPTIONAL_COLUMNS if it.name in built.columns]
        shown = [
            (name, it.type) for name, it in built.columns.items() if name.endswith(ANNOTATIONS)
        ]
        schema = pa.schema([*self._schema, *shown, *optional])
        rows = pa.table([built.columns[name] for name in schema.names], schema)
        metadata = _metadata(built, examples, owners, lines, self._rules)
        if built.rejects:
            # A record is kept with all of its rows, or not at all.
            kept = ~np.isin(metadata["record"].to_numpy(), owners[list(built.rejects)])
            rows, metadata = rows.filter(kept), metadata.filter(kept)
        if self._rules.min_length:
            rows, metadata, too_short = without_short_rows(rows, metadata, self._rules.min_length)
            by_record |= too_short
        yield rows, metadata


def _metadata(
    built: Built, examples: Sequence[Example], owners: Ints, lines: Ints, rules: Rules
) -> pa.RecordBatch:
    control, templated, twice = np.zeros((3, len(examples)), bool)
    labels: list[int | None] = [None] * len(examples)
    for position, example in enumerate(examples):
        labels[position] = example.label
        for row_text in example.texts:
            if row_text.has_control_strings:
                control[position] = True
            if row_text.rendered:
                templated[position] = True
                if row_text.rendered.templated_twice:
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
    elif templated.any():
        of_examples |= trace_metadata(examples, owners, built.metadata, rules)
    columns = built.metadata | of_examples
    never = np.zeros(len(columns["record"]), bool)
    return pa.record_batch([columns.get(it, never) for it in ROW_METADATA.names], ROW_METADATA)
