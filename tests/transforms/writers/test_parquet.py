import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenloom.transforms.writers import WRITERS, Format


def table_of(lengths):
    chance = random.Random(0)
    ids = [[chance.randrange(262_144) for _ in range(length)] for length in lengths]
    labels = [[-100] * (len(row) // 2) + row[len(row) // 2 :] for row in ids]
    return pa.table(
        {
            "input_ids": pa.array(ids, pa.list_(pa.int32())),
            "attention_mask": pa.array([[1] * len(row) for row in ids], pa.list_(pa.int8())),
            "labels": pa.array(labels, pa.list_(pa.int32())),
            "label": [length % 2 == 0 for length in lengths],
            "prompt": [[{"role": "user", "content": f"é {length}"}] for length in lengths],
        }
    )


def write(rows, folder):
    path = folder / "shard.parquet"
    path.write_bytes(WRITERS[Format.PARQUET].encode(rows))
    return str(path)


def with_duckdb(path):
    import duckdb

    found = duckdb.read_parquet(path)
    return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]


def with_polars(path):
    import polars

    return polars.read_parquet(path).to_dicts()


@pytest.mark.slow
@pytest.mark.parametrize("read", [with_duckdb, with_polars])
@pytest.mark.parametrize("lengths", [[1], [0, 1, 2, 127, 128, 129, 70_000, *range(300)]])
def test_other_readers_get_the_same_rows(read, lengths, tmp_path):
    rows = table_of(lengths)
    assert read(write(rows, tmp_path)) == rows.to_pylist()


@pytest.mark.parametrize(("length", "rows_in_a_group"), [(8192, 8), (70_000, 1)])
def test_long_rows_make_short_groups(length, rows_in_a_group, tmp_path):
    shard = pq.read_metadata(write(table_of([length] * 2 * rows_in_a_group), tmp_path))
    assert [shard.row_group(at).num_rows for at in (0, 1)] == [rows_in_a_group] * 2


@pytest.mark.parametrize("format", sorted({format.of_units for format in Format}))
@pytest.mark.parametrize("lengths", [[], [3, 0, 5]])
def test_every_format_of_tokens_gives_its_rows_back(format, lengths):
    rows, writer = table_of(lengths), WRITERS[format]
    assert writer.decode(writer.encode(rows)).to_pylist() == rows.to_pylist()
