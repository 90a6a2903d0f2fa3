import random
from collections import Counter

from tests.pipeline.running import expected_rows, sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import notices, rejects, rows


def prompts(result, records):
    return {records[row["line"] - 1]["prompt"] for row in rows(result)}


def test_a_limit_chooses_by_content_and_seed_and_a_deletion_changes_one(run, tmp_path, gpt2):
    records, file = sums(300), tmp_path / "a.jsonl"
    options = {"limit": 50, "provenance": True}
    result = run(write_jsonl(file, records), **options)
    lines = [row["line"] for row in rows(result)]
    assert len(lines) == 50 and lines == sorted(set(lines))
    for row, expected in zip(
        rows(result), expected_rows(gpt2, [records[line - 1] for line in lines]), strict=True
    ):
        assert expected.items() <= row.items()
    assert [(it["line"], it["reason"]) for it in rejects(result)] == [
        (line, "sampled_out") for line in range(1, 301) if line not in lines
    ]
    assert rejects(result)[0]["detail"].startswith("The limit is 50,")
    chosen = prompts(result, records)
    assert len(prompts(run(file, seed=1, **options), records) & chosen) < 25

    deleted = records.pop(lines[0] - 1)
    random.Random(0).shuffle(records)
    after = prompts(run(write_jsonl(file, records), unit_size=2000, **options), records)
    assert len(after) == 50 and chosen - after == {deleted["prompt"]}


def test_a_limit_above_the_input_repeats_nothing(run, tmp_path, gpt2):
    result = run(write_jsonl(tmp_path / "a.jsonl", sums(5)), limit=1000)
    assert rows(result) == expected_rows(gpt2, sums(5)) and not result.stats["rejected"]


def test_a_limit_is_exact_among_copies_and_keeps_a_record_s_rows_together(run, tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": "Page." + " la" * 15}] * 60)
    result = run(file, limit=25, max_length=8, provenance=True, unit_size=1000)
    assert result.units > 2
    assert Counter(row["line"] for row in rows(result)) == dict.fromkeys(range(1, 26), 3)


def test_a_limit_counts_what_dedup_and_validation_leave_and_follows_the_mix(run, tmp_path):
    small = write_jsonl(tmp_path / "small.jsonl", sums(600) * 2)
    large = write_jsonl(tmp_path / "large.jsonl", sums(3000, start=1000))
    sources = {"small": {"inputs": small, "weight": 1}, "large": {"inputs": large, "weight": 1}}
    options = {"mix_by": "rows", "dedup": True, "validation_fraction": 0.1, "provenance": True}
    whole = rows(run(sources=sources, **options), "validation")
    result = run(sources=sources, limit=400, **options)
    train = rows(result)
    assert len(train) == len({tuple(row["input_ids"]) for row in train}) == 400
    # Half of 400, within three standard deviations. An even draw would give 67.
    assert 170 < sum(row["source"] == "small" for row in train) < 230
    assert rows(result, "validation") == whole
    assert result.stats["rejected"] == {"duplicate": 600, "sampled_out": 3200 - len(whole)}
    assert not notices(result, "records_repeated")
