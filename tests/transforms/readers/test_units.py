import gzip
import json
import pickle
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.transforms.readers.reading import RECORDS, ROUNDS, WRITERS, as_csv, as_jsonl, many, read
from tokenloom.transforms.readers import Limits, load, split

texts = st.text('ab "\\,;\n{}[]:é🙂\u2028', max_size=12)
records = st.lists(
    st.tuples(texts, texts).map(lambda pair: {"prompt": f"p{pair[0]}", "completion": pair[1]}),
    min_size=2,
    max_size=8,
)
unit_sizes = st.integers(1, 400)
packings = st.sampled_from([str.encode, lambda text: gzip.compress(text.encode("utf-16"))])

# The text before, between and after the records, and how one record is written.
SHAPES = {
    "a.jsonl": ("", "\n", "", lambda record: as_jsonl([record])[:-1]),
    "a.json": ("\n[", ",\n", "]", lambda record: json.dumps(record, indent=1)),
    "wrapped.json": ('{\n"n": 1,\n"data": [\n', ",\n", "]}", json.dumps),
    "objects.json": ("", "\n", "\n", lambda record: json.dumps(record, indent=1)),
    "a.csv": ("Title\nprompt,completion\n", "\n", "", lambda record: as_csv([record])[18:-1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
@settings(max_examples=ROUNDS // 2)
@given(records, unit_sizes, packings, st.sampled_from(["\n", "\r\n"]), st.randoms())
def test_every_record_is_read_once_with_its_true_line(name, records, unit_size, pack, eol, blanks):
    text, between, after, write = SHAPES[name]
    lines = []
    for index, record in enumerate(records):
        text += (between if index else "") + "\n" * blanks.randrange(3)
        lines.append(text.count("\n") + 1)
        text += write(record)
    result = read(name, pack((text + after).replace("\n", eol)), unit_size=unit_size)
    assert (result.values, result.lines, result.rejects) == (records, lines, [])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["array.json", "a.parquet", "groups.parquet", "stream.arrow"])
@settings(max_examples=ROUNDS // 4)
@given(records, unit_sizes)
def test_records_without_lines_are_read_once_with_their_numbers(name, records, unit_size):
    result = read(name, WRITERS[name](records), unit_size=unit_size)
    assert (result.values, result.lines) == (records, list(range(1, len(records) + 1)))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "array.json"])
def test_appending_leaves_the_digests_of_earlier_units(folder, name):
    before = folder.digests(name, WRITERS[name](many(50)), unit_size=10_000)
    after = folder.digests(name, WRITERS[name](many(80)), unit_size=10_000)
    assert len(set(before)) == len(before) > 4
    assert after[: len(before) - 1] == before[:-1]


@pytest.mark.parametrize("name", WRITERS)
def test_a_digest_follows_the_content_and_not_the_name(folder, name):
    pear = [{**RECORDS[0], "completion": "Pear."}, *RECORDS[1:]]
    digests = folder.digests(name, WRITERS[name](RECORDS))
    assert digests == folder.digests(f"other-{name}", WRITERS[name](RECORDS))
    assert digests != folder.digests(name, WRITERS[name](pear))


def test_a_digest_follows_the_header_of_a_table(folder):
    assert folder.digests("a.csv", "x,y\n1,2\n") != folder.digests("a.csv", "y,x\n1,2\n")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_files_spill_under_their_own_names_and_the_same_on_a_retry(folder, name):
    def spilled():
        return {path.name: path.read_bytes() for path in (folder.path / "spill").iterdir()}

    data = gzip.compress(WRITERS[name](many(50)))
    files = [folder.save("one.gz", data), folder.save("two.gz", data)]
    units = [unit for file in files for unit in folder.split(file, unit_size=10_000)]
    first = spilled()
    assert [unit for file in files for unit in folder.split(file, unit_size=10_000)] == units
    assert spilled() == first
    assert len(first) == len(units) > 8
    assert pickle.loads(pickle.dumps(units)) == units


@pytest.mark.parametrize("name", ["a.jsonl", "pretty.json", "a.csv"])
def test_a_small_file_costs_two_requests(folder, requests, name):
    assert folder.clean(name, WRITERS[name](RECORDS)) == RECORDS
    assert len(requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "array.json.gz"])
def test_memory_does_not_grow_with_the_file(folder, name):
    def peak(count):
        data = WRITERS[name.removesuffix(".gz")](many(count))
        file = folder.save(name, gzip.compress(data, 1) if name.endswith(".gz") else data)
        limits, arrow_peak, arrow_before = Limits(unit_size=1 << 17), 0, pa.total_allocated_bytes()
        tracemalloc.start()
        for unit in split(file, folder.storage, str(folder.path / "spill"), limits):
            load(unit, folder.storage, limits).parse()
            arrow_peak = max(arrow_peak, pa.total_allocated_bytes() - arrow_before)
        python_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return python_peak + arrow_peak

    assert peak(10_000) < 1.3 * peak(4000)


@pytest.mark.slow
def test_reading_text_imports_no_library_of_another_format(folder):
    script = """
import sys
from tokenloom.transforms import readers, storage
disk = storage.Storage()
assert readers.head(disk.stat(sys.argv[1]), disk, readers.Limits(), 9).values
print(*sys.modules)
"""
    path = folder.save("a.jsonl", as_jsonl(RECORDS)).url
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"pyarrow", "openpyxl", "fsspec", "tenacity"} & set(modules)
