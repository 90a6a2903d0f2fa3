"""Arrow streams and files. A piece of any columnar file is a small Arrow stream."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import msgspec
import pyarrow as pa

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.nesting import MAX_NESTING
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.unused import ignore_flag
from tokenloom.transforms.normalize.values import quoted
from tokenloom.transforms.readers.errors import Unreadable, grows_too_large, not_utf8, too_large
from tokenloom.transforms.readers.format import UsesColumn
from tokenloom.transforms.readers.formats.arrow_values import as_count, converter
from tokenloom.transforms.readers.settings import Limits

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
# In a slice. A batch's size counts a dictionary's values once, so it says too little about one.
MOST_ROWS = 1024

_Retype = Callable[[pa.DataType], pa.DataType]


@dataclass(frozen=True)
class ArrowStream:
    def parse(self, data: bytes, limits: Limits) -> RawRecords:
        with refusing_damage("columnar"):
            batches = list(pa.ipc.open_stream(data))
        records = RawRecords([], [], [], sum(map(len, batches)))
        outcomes = (outcome for batch in batches for outcome in _outcomes(batch, limits))
        for number, outcome in enumerate(outcomes, 1):
            if isinstance(outcome, Rejected):
                records.rejects.append(outcome.at(number))
            else:
                records.values.append(outcome)
                records.lines.append(number)
        return records


def _outcomes(batch: pa.RecordBatch, limits: Limits) -> list[dict[str, Any] | Rejected]:
    """A record or a reject for each row. A batch is halved until a bad row is alone."""
    try:
        if batch.nbytes <= limits.max_record_size:
            return [*_records(batch)]
        rejected = too_large(limits)
    except UnicodeDecodeError as error:
        rejected = not_utf8(error)
    except (ValueError, OverflowError, KeyError, pa.ArrowException) as error:
        rejected = Rejected(Reason.INVALID_ROW, f"A value cannot be read: {error}.")
    if len(batch) <= 1:
        return [_naming_its_column(rejected, batch, limits)] * len(batch)
    half = len(batch) // 2
    return _outcomes(batch[:half], limits) + _outcomes(batch[half:], limits)


def _naming_its_column(rejected: Rejected, row: pa.RecordBatch, limits: Limits) -> Rejected:
    """Adds the remedy where one column alone is at fault, since the run may have no use for it."""
    if row.num_columns < 2:
        return rejected
    faulty = [
        name
        for name in row.schema.names
        if any(isinstance(it, Rejected) for it in _outcomes(row.select([name]), limits))
    ]
    if len(faulty) != 1:
        return rejected
    remedy = f"It is in {quoted(faulty[0])}. If that does not matter, add {ignore_flag(faulty[0])}"
    return Rejected(rejected.reason, f"{rejected.detail} {remedy}")


def _records(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = [{} for _ in range(len(batch))]
    counted = _cast(batch, _schema(batch.schema, as_count))
    for field, column in zip(batch.schema, counted.columns, strict=True):
        name, convert, values = field.name, converter(field.type), column.to_pylist()
        for record, value in zip(records, map(convert, values) if convert else values, strict=True):
            record[name] = value
    return records


@contextlib.contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except TokenloomError:
        # The store's own failure, which is an OSError too.
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError, MemoryError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise Unreadable(
            f"its {name} data is cut off or corrupt ({cause}). Copy or download it again."
        ) from None


def check_schema(schema: pa.Schema) -> None:
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise Unreadable(f'{count} columns are named "{name}". Give each its own name.')
    level = schema.types
    for _ in range(MAX_NESTING):
        level = [kind.field(i).type for kind in level for i in range(kind.num_fields)]
    if level:
        raise Unreadable(f"its columns are nested over {MAX_NESTING} levels deep.")


def unused_columns(schema: pa.Schema, uses: UsesColumn) -> tuple[str, ...]:
    return tuple(field.name for field in schema if not uses(field.name, _is_telling(field.type)))


def _is_telling(kind: pa.DataType, in_a_list: bool = False) -> bool:
    """Whether the type matters under any name, as bytes, dates and lists of numbers do not."""
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _is_telling(kind.storage_type, in_a_list)
    if hasattr(kind, "value_type"):
        return _is_telling(kind.value_type, in_a_list or not types.is_dictionary(kind))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return not in_a_list
    return bool(kind.num_fields) or not (types.is_temporal(kind) or "binary" in str(kind))


def with_nulls(batch: pa.RecordBatch, names: list[str], unread: tuple[str, ...]) -> pa.RecordBatch:
    """The columns `names`, of which those that are `unread` hold only nulls."""
    if not unread:
        return batch
    columns = [pa.nulls(len(batch)) if name in unread else batch[name] for name in names]
    return pa.record_batch(columns, names)


def class_names(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    """The class names of each column, from the metadata that `datasets` writes."""
    try:
        features = msgspec.json.decode(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: msgspec.convert(feature["names"], tuple[str, ...])
            for column, feature in features.items()
            if column in schema.names
            and isinstance(feature, dict)
            and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, AttributeError, ValueError, msgspec.DecodeError, RecursionError):
        return {}


def schema(stream: IO[bytes]) -> pa.Schema:
    with refusing_damage("Arrow"):
        found = (pa.ipc.open_file if _is_file(stream) else pa.ipc.open_stream)(stream).schema
        check_schema(found)
    return found


def batches(stream: IO[bytes], limits: Limits, unread: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
    with refusing_damage("Arrow"):
        for whole in _file_batches(stream) if _is_file(stream) else _stream_batches(stream):
            _check_offsets(batch := with_nulls(whole, whole.schema.names, unread))
            yield batch


def _is_file(stream: IO[bytes]) -> bool:
    """Whether it is in Arrow's file format, and not its stream format. It rewinds."""
    stream.seek(0)
    magic = stream.read(6)
    stream.seek(0)
    return magic == b"ARROW1"


def _check_offsets(batch: pa.RecordBatch) -> None:
    """Raises for a wrong offset, which Arrow would trust and crash on."""
    batch.validate()
    for column in batch.columns:
        try:
            column.validate(full=True)
        except pa.ArrowInvalid as error:
            # That costs only its own record, later.
            if "Invalid UTF8" not in str(error):
                raise


def _file_batches(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
    check_schema(reader.schema)
    return (reader.get_batch(index) for index in range(reader.num_record_batches))


def _stream_batches(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_stream(stream)
    check_schema(reader.schema)
    yield from reader
    # Arrow takes a stream that stops between two batches for a whole one.
    stream.seek(stream.tell() - len(_END_OF_STREAM))
    if stream.read(len(_END_OF_STREAM) + 1) != _END_OF_STREAM:
        raise pa.ArrowInvalid("the stream's end marker is not at the end of the file")


def pieces(source: Iterable[pa.RecordBatch], unit_size: int, allowance: int) -> Iterator[bytes]:
    """The same rows in streams of about a unit each."""
    held: list[pa.RecordBatch] = []
    size = 0
    for part in parts(source, unit_size, allowance):
        if held and size + part.nbytes > unit_size:
            yield serialize(held)
            held, size = [], 0
        held.append(part)
        size += part.nbytes
    if held:
        yield serialize(held)


def parts(source: Iterable[pa.RecordBatch], size: int, allowance: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of at most about `size` bytes."""
    total = 0
    for batch in source:
        for part in slices(batch, size):
            total += part.nbytes
            if total > allowance:
                raise grows_too_large(allowance)
            yield part


def serialize(held: list[pa.RecordBatch]) -> bytes:
    sink = pa.BufferOutputStream()
    # The metadata can hold a file's row count, which would change every piece's digest.
    with pa.ipc.new_stream(sink, held[0].schema.remove_metadata()) as writer:
        for part in held:
            writer.write_batch(part)
    return bytes(sink.getvalue())


def slices(batch: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    """The same rows, in at most about `size` bytes each.

    A plain slice of a dictionary or a string view, as polars writes them, carries the whole column.
    """
    # Arrow cannot look values up in a dictionary of views, so the views go first.
    batch = _cast(batch, _schema(batch.schema, _without_view))
    plain = _schema(batch.schema, _without_dictionary)
    rows = min(max(1, len(batch) * size // max(batch.nbytes, 1)), MOST_ROWS)
    for start in range(0, len(batch), rows):
        yield _cast(batch.slice(start, rows), plain)


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if schema == batch.schema:
        return batch
    columns = [column.cast(kind) for column, kind in zip(batch.columns, schema.types, strict=True)]
    return pa.record_batch(columns, schema)


def _without_view(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_view(kind.value_type))
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _without_dictionary(kind: pa.DataType) -> pa.DataType:
    can_be_cast = pa.types.is_dictionary(kind) and not pa.types.is_nested(kind.value_type)
    return kind.value_type if can_be_cast else kind


def _schema(schema: pa.Schema, retype: _Retype) -> pa.Schema:
    return pa.schema([_field(field, retype) for field in schema])


def _field(field: pa.Field, retype: _Retype) -> pa.Field:
    kind, types = field.type, pa.types
    if types.is_struct(kind):
        kind = pa.struct([_field(child, retype) for child in kind])
    elif types.is_map(kind):
        kind = pa.map_(_field(kind.key_field, retype), _field(kind.item_field, retype))
    elif types.is_list(kind):
        kind = pa.list_(_field(kind.value_field, retype))
    elif types.is_large_list(kind):
        kind = pa.large_list(_field(kind.value_field, retype))
    elif types.is_fixed_size_list(kind):
        kind = pa.list_(_field(kind.value_field, retype), kind.list_size)
    return field.with_type(retype(kind))
