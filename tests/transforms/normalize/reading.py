"""One record at a time through `detect_task` and `normalize`."""

import json
from contextlib import suppress

import pyarrow as pa

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rules import NO_SHAPING
from tokenloom.transforms.normalize import detect_task, normalize
from tokenloom.transforms.readers.formats.arrow_values import converter

ASK = {"role": "user", "content": "Name a fruit."}
PLUM = {"role": "assistant", "content": "Plum."}
FIG = {"role": "assistant", "content": "Fig."}
BRIEF = {"role": "system", "content": "Be brief."}


def raw(*records):
    return RawRecords(list(records), list(range(1, len(records) + 1)), [], len(records))


def roles(columns):
    return {Role(role): field for role, field in columns.items()}


def detected(*records, task=Task.AUTO, shaping=NO_SHAPING, **columns):
    return detect_task(raw(*records), roles(columns), task, "faq.csv", shaping=shaping)


def normalized(*records, task=None, shaping=NO_SHAPING, **columns):
    task = task or detected(*records, shaping=shaping, **columns)
    return normalize(raw(*records), roles(columns), task, shaping)


def read(record, task=None, **options):
    records = normalized(record, task=task, **options)
    assert records.rejects == []
    return records.values[0]


def reject(record, task=Task.SFT, **options):
    records = normalized(record, task=task, **options)
    assert records.values == []
    return records.rejects[0]


def reason(record, task=Task.SFT, **options):
    return reject(record, task, **options).reason


def stored_forms(record):
    """The record as JSON has it, as the structs of a Parquet file do, and as CSV cells."""
    yield record
    with suppress(pa.ArrowException):  # Arrow has no column of both text and parts.
        (row,) = pa.Table.from_pylist([record]).to_pylist()
        convert = converter(pa.struct(pa.Table.from_pylist([record]).schema))
        yield convert(row)
    for spell in (json.dumps, repr):
        yield {key: it if isinstance(it, str) else spell(it) for key, it in record.items()}
