"""Reading a whole file unit by unit, as the pipeline does."""

import bz2
import csv
import functools
import gzip
import io
import json
import lzma
import os
import random
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.readers import Limits, head, load, split
from tokenloom.transforms.storage import Storage

# More makes the seeded fuzzing run longer.
ROUNDS = int(os.environ.get("TOKENLOOM_FUZZ_ROUNDS", "150"))

COMPRESSORS = {
    "gz": gzip.compress,
    "zst": zstandard.ZstdCompressor(write_checksum=True).compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
}
RECORDS = [
    {"prompt": "Name a fruit, please.", "completion": "Plum."},
    {"prompt": 'Say "café" 🙂', "completion": "two\nlines; {and} [more] \\"},
    {"prompt": "a\u2028b\u0085c", "completion": "007"},
]


@dataclass
class Read:
    values: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    # Each is (line, reason).
    rejects: list = field(default_factory=list)
    details: list = field(default_factory=list)


class Folder:
    def __init__(self, path):
        self.path = Path(path)
        self.storage = Storage()

    def save(self, name, data):
        (self.path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return self.storage.stat(str(self.path / name))

    def split(self, file, **limits):
        return list(split(file, self.storage, str(self.path / "spill"), Limits(**limits)))

    def digests(self, name, data, **limits):
        units = self.split(self.save(name, data), **limits)
        return [load(unit, self.storage, Limits(**limits)).digest for unit in units]

    def read(self, name, data, **limits):
        result, offset = Read(), 0
        for unit in self.split(self.save(name, data), **limits):
            records = load(unit, self.storage, Limits(**limits)).parse()
            result.values += records.values
            result.lines += [offset + line for line in records.lines]
            result.rejects += [(offset + each.line, each.reason) for each in records.rejects]
            result.details += [each.detail for each in records.rejects]
            offset += records.line_count
        return result

    def clean(self, name, data, **limits):
        """The records of a file that must have no rejects."""
        result = self.read(name, data, **limits)
        assert result.details == []
        return result.values

    def refusal(self, name, data, **limits):
        with pytest.raises(TokenloomError) as error:
            self.read(name, data, **limits)
        assert str(error.value).startswith(str(self.path / name))
        return str(error.value).removeprefix(str(self.path / name))

    def head(self, name, data, count):
        return head(self.save(name, data), self.storage, Limits(), count)


def read(name, data, **limits):
    """For property tests, which cannot share a fixture between examples."""
    with tempfile.TemporaryDirectory() as path:
        return Folder(path).read(name, data, **limits)


@functools.cache
def many(count):
    generator = random.Random(0)
    return [{"prompt": generator.randbytes(500).hex(), "completion": "a"} for _ in range(count)]


def mutate(line, generator):
    position = generator.randrange(len(line))
    inserted = generator.choice([b"", *(bytes([byte]) for byte in b'"\\{}[]:,u0e.\0\t\xff\xc3')])
    return line[:position] + inserted + line[position + generator.randrange(3) :]


def as_jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_csv(records, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def as_parquet(records, **options):
    sink = io.BytesIO()
    pq.write_table(_table(records), sink, **options)
    return sink.getvalue()


def as_arrow(records, new_writer=pa.ipc.new_stream, rows=None):
    sink, table = io.BytesIO(), _table(records)
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def _table(records):
    return records if isinstance(records, pa.Table) else pa.Table.from_pylist(records)


WRITERS = {
    "a.jsonl": lambda records: as_jsonl(records).encode(),
    "array.json": lambda records: json.dumps(records).encode(),
    "pretty.json": lambda records: json.dumps(records, indent=2, ensure_ascii=False).encode(),
    "wrapped.json": lambda records: json.dumps({"v": 1, "data": records, "n": [2]}).encode(),
    "objects.json": lambda records: "\n".join(json.dumps(r, indent=1) for r in records).encode(),
    "a.csv": lambda records: as_csv(records).encode(),
    "a.tsv": lambda records: as_csv(records, delimiter="\t").encode(),
    "a.parquet": as_parquet,
    "groups.parquet": lambda records: as_parquet(records, row_group_size=max(2, len(records) // 9)),
    "stream.arrow": lambda records: as_arrow(records, rows=100),
    "file.arrow": lambda records: as_arrow(records, pa.ipc.new_file, rows=100),
}
TEXT_NAMES = [name for name in WRITERS if not name.endswith((".parquet", ".arrow"))]
