"""--exclude over sources and splits, and filters that have no effect."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import expected_rows, rows_by_manifest, sums, write_jsonl
from tokenloom.pipeline.cli import main


def run(folder, inputs=None, **options):
    result = tokenloom.run(
        inputs, tokenizer=GPT2, encoder="reference", output=folder / "out", **options
    )
    return {it["code"]: it["message"] for it in result.stats["notices"]}


def of_users(ids, start=0):
    return [it | {"user_id": id} for it, id in zip(sums(len(ids), start), ids, strict=True)]


def test_exclude_reaches_a_source_with_its_own_where_and_map(tmp_path, gpt2):
    numbers, texts, nameless = of_users([12, 13]), of_users(["13", "14"], 2), sums(1, 4)
    pq.write_table(pa.Table.from_pylist(texts), tmp_path / "texts.parquet")
    sources = {
        "numbers": {
            "inputs": write_jsonl(tmp_path / "numbers.jsonl", numbers),
            "where": "prompt",
            "map": lambda it: {"prompt": it["prompt"], "completion": it["completion"]},
        },
        "texts": {"inputs": tmp_path / "texts.parquet"},
        "nameless": {"inputs": write_jsonl(tmp_path / "nameless.jsonl", nameless)},
    }
    notices = run(tmp_path, sources=sources, exclude="user_id == 13")
    kept = [numbers[0], texts[1], *nameless]
    assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, kept)
    assert notices["excluded"] == (
        "--exclude left out 2 records: 1 in numbers, 1 in texts, 0 in nameless. "
        "It finds none of its fields in 1 record: 1 in nameless."
    )
    assert "in the source numbers filtered out no record" in notices["where_filters_nothing"]
    sources["texts"]["exclude"] = "false"
    with pytest.raises(tokenloom.UsageError, match="exclude"):
        run(tmp_path, sources=sources, exclude="user_id == 13")


def test_exclude_reaches_every_split_and_warns_of_a_misspelt_field(tmp_path, gpt2):
    train, test = of_users([1, 13]), of_users([13, 2], 2)
    notices = run(tmp_path, train, splits={"test": test}, exclude="userid == 1 or user_id == 13")
    assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, [train[0], test[1]])
    assert "reads userid, which no record has" in notices["exclude_field_unknown"]


def test_exclude_counts_the_records_of_a_split_or_a_file_without_its_field(tmp_path):
    train, test = of_users([1, 13]), [it | {"uid": 13} for it in sums(3, 2)]
    options = {"splits": {"test": test}, "exclude": "user_id == 13"}
    assert run(tmp_path, train, **options)["excluded"].endswith("its fields in 3 records.")
    notices = run(tmp_path, sources={"a": {"inputs": train}}, **options)
    assert notices["excluded"].endswith("3 records: 3 in the splits.")


def test_no_exclude_undoes_another(tmp_path, gpt2):
    records = of_users([1, 2, 3, 4, 5])
    (recipe := tmp_path / "recipe.yaml").write_text("exclude: [user_id == 1, user_id == 2]")
    line = ["run", write_jsonl(tmp_path / "in.jsonl", records), "--recipe", recipe]
    line += ["--tokenizer", GPT2, "--output", tmp_path / "out"]
    assert not main([*map(str, line), "--exclude", "user_id == 3", "--exclude", "user_id == 4"])
    assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, records[4:])
    with pytest.raises(tokenloom.UsageError, match="one function for all"):
        run(tmp_path, records, recipe=recipe, exclude=lambda it: False)


@pytest.mark.parametrize(
    ("ids", "wrong", "advice", "right"),
    [
        (["4711", "5"], "user_id != 4711", "Put the number in quotes", "user_id != '4711'"),
        ([4711, 5], "user_id not in ['4711']", "Leave out the quotes", "user_id not in [4711]"),
    ],
)
def test_a_where_that_cannot_match_says_why(tmp_path, ids, wrong, advice, right):
    with pytest.raises(tokenloom.TokenloomError, match=f"--where compares user_id.*{advice}"):
        run(tmp_path, of_users(ids), where=wrong, strict=True)
    assert "where_filters_nothing" not in run(tmp_path, of_users(ids), where=right, strict=True)
    assert len(rows_by_manifest(tmp_path / "out")) == 1
