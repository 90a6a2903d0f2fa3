import contextlib
import datetime
import json
import random
from decimal import Decimal
from functools import partial
from gzip import compress

import pyarrow as pa
import pytest

from tests.transforms.readers.reading import RECORDS, ROUNDS, WRITERS, as_arrow, as_parquet
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.readers import Limits, load, split

each_format = pytest.mark.parametrize("write", [as_parquet, as_arrow])
each_file = pytest.mark.parametrize("name", ["groups.parquet", "stream.arrow", "file.arrow"])


@each_format
def test_the_null_keys_that_a_struct_adds_are_dropped(folder, write):
    calls = [{"city": "Oslo"}, {"days": 3, "at": {"hour": 9}}, {"at": {"tags": ["a", None]}}]
    records = [{"messages": [{"tool_calls": [{"arguments": call}]}]} for call in calls]
    assert folder.clean("a", write(records)) == records


@each_format
def test_other_types_become_plain_values(folder, write):
    columns = {
        "date": (pa.date32(), datetime.date(2031, 4, 5), "2031-04-05"),
        "moment": (pa.timestamp("ns"), datetime.datetime(2031, 4, 5, 6), "2031-04-05T06:00:00"),
        "price": (pa.decimal128(5, 2), Decimal("1.50"), 1.5),
        "whole": (pa.decimal128(5, 0), Decimal(7), 7),
        "single": (pa.float32(), 0.1, 0.1),
        "missing": (pa.float64(), float("nan"), None),
        "map": (pa.map_(pa.string(), pa.list_(pa.binary())), [("k", [b"v"])], {"k": ["v"]}),
        "category": (pa.dictionary(pa.int8(), pa.string()), "a", "a"),
        "json": (pa.json_(), '{"a": [1, null]}', {"a": [1, None]}),
        "large": (pa.large_list(pa.large_string()), ["a"], ["a"]),
        "nothing": (pa.null(), None, None),
    }
    table = pa.table({name: pa.array([v, None], kind) for name, (kind, v, _) in columns.items()})
    first, second = folder.clean("a", write(table))
    assert json.dumps(first) == json.dumps({name: column[2] for name, column in columns.items()})
    assert first["price"].spelling == "1.50"
    assert second == dict.fromkeys(columns)


@pytest.mark.slow
def test_the_files_of_a_saved_dataset_are_read(folder):
    import datasets

    datasets.Dataset.from_list(RECORDS).save_to_disk(folder.path / "saved")
    (path,) = (folder.path / "saved").glob("*.arrow")
    assert folder.clean("a.arrow", path.read_bytes()) == RECORDS


@each_format
def test_a_bad_row_is_rejected_by_its_number(folder, write):
    texts = pa.array([b"a", b"\xff", b"b", b"c" * 5000, b"d"]).view(pa.string())
    result = folder.read("a", write(pa.table({"text": texts})), max_record_size=1000)
    assert result.lines == [1, 3, 5]
    assert result.rejects == [(2, "invalid_text"), (4, "record_too_large")]


@each_format
def test_a_file_without_rows_has_no_records(folder, write):
    assert folder.clean("a", write(pa.table({"text": pa.array([], pa.string())}))) == []


@each_format
def test_two_columns_of_one_name_are_refused(folder, write):
    table = pa.table([["a"], ["b"]], names=["text", "text"])
    assert '2 columns are named "text"' in folder.refusal("a", write(table))


@each_format
def test_one_large_batch_of_repeated_values_is_spread_over_units(folder, write):
    records = [{"text": "abc"[index % 3] * 1000} for index in range(1000)]
    units = folder.split(folder.save("a", write(records)), unit_size=100_000)
    assert len(units) >= 10
    assert max(unit.size for unit in units) < 110_000
    assert folder.clean("a", write(records), unit_size=100_000) == records


@pytest.mark.parametrize(
    "encode",
    [
        lambda texts: texts.cast(pa.string_view()),
        lambda texts: texts.dictionary_encode(),
        lambda texts: pa.DictionaryArray.from_arrays(range(200), texts.cast(pa.string_view())),
    ],
    ids=["view", "dictionary", "categorical of polars"],
)
def test_rows_that_share_their_bytes_are_measured_and_split_alone(folder, encode):
    texts = [f"{index:0500}" for index in range(200)]
    column = encode(pa.array(texts))
    turns = pa.LargeListArray.from_arrays(range(201), pa.StructArray.from_arrays([column], ["v"]))
    data = as_arrow(pa.table({"text": column, "turns": turns}))
    values = folder.clean("a", data, unit_size=20_000, max_record_size=5000)
    assert values == [{"text": text, "turns": [{"v": text}]} for text in texts]
    units = folder.split(folder.save("a", data), unit_size=20_000)
    assert sum(unit.size for unit in units) < 250_000


@each_format
@pytest.mark.parametrize(
    ("kind", "count", "expected"),
    [
        (pa.timestamp("ns"), 1_500_000_001, "1970-01-01T00:00:01.500000001"),
        (pa.timestamp("ns"), -1, "1969-12-31T23:59:59.999999999"),
        (pa.timestamp("ns", "+02:00"), 7, "1970-01-01T02:00:00.000000007+02:00"),
        (pa.timestamp("ms", "Asia/Tokyo"), 1500, "1970-01-01T09:00:01.500000+09:00"),
        (pa.timestamp("ms", "Mars/Olympus"), 1000, "1970-01-01T00:00:01+00:00"),
        (pa.timestamp("ms"), 253_402_300_800_000, "10000-01-01T00:00:00.000"),
        (pa.date32(), 2_932_897, "10000-01-01"),
        (pa.date64(), 86_400_000, "1970-01-02"),
        (pa.time64("ns"), 61_000_000_002, "00:01:01.000000002"),
        (pa.time32("ms"), 61_000, "00:01:01"),
        (pa.duration("ns"), 61_000_000_002, "0:01:01.000000002"),
        (pa.duration("s"), 86_401, "1 day, 0:00:01"),
    ],
    ids=str,
)
def test_every_moment_and_duration_has_a_text(folder, write, kind, count, expected):
    column = pa.array([count], pa.int32() if kind.bit_width == 32 else pa.int64()).view(kind)
    nested = pa.ListArray.from_arrays([0, 1], pa.StructArray.from_arrays([column], ["at"]))
    keyed = pa.MapArray.from_arrays([0, 1], column, column)
    (found,) = folder.clean("a", write(pa.table({"at": column, "log": nested, "by": keyed})))
    assert (found["at"], found["log"]) == (expected, [{"at": expected}])
    # pyarrow 21 itself loses a zone, or that it is a duration, inside a Parquet map.
    if write is as_arrow or not pa.__version__.startswith("21."):
        assert found["by"] == {expected: expected}


@pytest.mark.parametrize(
    "write",
    [
        as_parquet,
        as_arrow,
        partial(as_parquet, row_group_size=2),
        lambda t: compress(as_parquet(t)),
    ],
)
@pytest.mark.parametrize("unit_size", [300, 1 << 20])
def test_a_column_that_is_not_used_keeps_only_its_name(folder, write, unit_size):
    texts = [f"{number:0100}" for number in range(20)]
    broken = pa.array([b"\xff"] * 20).view(pa.string())
    columns = {"raw": broken, "a.b": texts, "a": [{"b": 1}] * 20, "tags": [["x"]] * 20}
    columns |= {"vector": [[0.5]] * 20, "blob": [b"a"] * 20, "at": pa.array([1] * 20, pa.date32())}
    file, limits = folder.save("a", write(pa.table(columns))), Limits(unit_size=unit_size)

    def read(uses):
        units = split(file, folder.storage, str(folder.path / "spill"), limits, uses)
        found = (load(unit, folder.storage, limits).parse().values for unit in units)
        return [list(value.items()) for values in found for value in values]

    def only(kept):
        return list((dict.fromkeys(columns) | kept).items())

    assert read(lambda name, _: name == "a.b") == [only({"a.b": text}) for text in texts]
    telling = read(lambda name, is_telling: is_telling and name not in ("raw", "a.b"))
    assert telling == [only({"a": {"b": 1}, "tags": ["x"]})] * 20
    assert read(lambda name, _: False) == [only({})] * 20


def test_an_unused_parquet_column_is_not_fetched(folder, requests):
    generator = random.Random(0)
    data = as_parquet([{"text": "a", "audio": generator.randbytes(20_000)} for _ in range(200)])
    limits = Limits(unit_size=100_000, max_record_size=1000)
    [unit] = split(folder.save("a", data), folder.storage, "", limits, lambda it, _: it == "text")
    assert len(load(unit, folder.storage, limits).parse().values) == 200
    assert sum(requests) < len(data) / 5


def test_small_row_groups_are_not_copied(folder):
    records = [{"text": f"{index:0100}"} for index in range(1000)]
    file = folder.save("a.parquet", as_parquet(records, row_group_size=50))
    assert len(folder.split(file, unit_size=20_000)) > 4
    assert not (folder.path / "spill").exists()


def test_parquet_that_grows_past_the_limit_is_refused(folder):
    data = as_parquet([{"text": "a" * 1000}] * 1000)
    assert "--max-decompressed-size" in folder.refusal("a", data, max_decompressed_size=100_000)


@pytest.mark.slow
@each_file
def test_a_file_cut_off_anywhere_is_refused(folder, name):
    data = WRITERS[name](RECORDS)
    for size in range(0, len(data), 4):
        assert "cut off" in folder.refusal(name, data[:size])


@pytest.mark.slow
@each_file
def test_a_damaged_file_gives_records_or_a_message_but_no_crash(folder, name):
    generator = random.Random(name)
    data = WRITERS[name](RECORDS)
    for _ in range(ROUNDS):
        damaged = bytearray(data)
        damaged[generator.randrange(8, len(data))] ^= 1 << generator.randrange(8)
        with contextlib.suppress(TokenloomError):
            result = folder.read(name, damaged)
            # Nothing in an Arrow file vouches for its footer's list of batches.
            counts = {len(RECORDS), 0} if name == "file.arrow" else {len(RECORDS)}
            assert len(result.values) + len(result.rejects) in counts
