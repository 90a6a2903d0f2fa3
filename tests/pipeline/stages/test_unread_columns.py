import pyarrow as pa
import pyarrow.parquet as pq

import tokenloom
from tests.models import GPT2
from tests.reference import Reference

RECORDS = [{"prompt": f"Fruit {number}:", "completion": " plum"} for number in range(3)]


def test_a_parquet_column_of_vectors_is_read_only_if_something_uses_it(tmp_path):
    def run(notes, **options):
        rows = [record | {"notes": notes} for record in RECORDS]
        pq.write_table(pa.Table.from_pylist(rows), source := tmp_path / "in.parquet")
        result = tokenloom.run(source, output=tmp_path / "out", tokenizer=GPT2, **options)
        return result, pq.read_table(tmp_path / "out" / "data").to_pylist()

    result, rows = run([0.5])
    assert rows == Reference(GPT2, "sft").table(RECORDS)
    assert result.stats["unused_fields"] == ["notes"]
    assert run([1.5])[0].units_reused == 1
    assert [row["notes"] for row in run([1.5], carry=["notes"])[1]] == ["[1.5]"] * 3
