"""Many small files are read in groups, and every row and reject still names its own file."""

import gzip
import json
import random

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import expected_rows, rejects, rows_by_glob, sums, write_jsonl
from tokenloom.pipeline.plan.small_files import group_small_files
from tokenloom.transforms.storage import File
from tokenloom.transforms.units import Input

UNIT_SIZE = 64_000


def groups_of(sizes):
    inputs = [Input(0, File(name, size, "1"), {}) for name, size in sorted(sizes.items())]
    return [tuple(file.url for file in it.files) for it in group_small_files(inputs, UNIT_SIZE)]


def test_a_new_file_changes_one_group_or_cuts_it_in_two():
    chance = random.Random(0)
    sizes = {f"/in/{chance.getrandbits(32)}": chance.choice([40, 900]) for _ in range(2000)}
    before = groups_of(sizes)
    assert [name for group in before for name in group] == sorted(sizes)
    assert 30 < len(before) < 120
    redone = [
        len(set(groups_of(sizes | {f"/in/{chance.getrandbits(32)}": 500})) - set(before))
        for _ in range(40)
    ]
    assert set(redone) <= {1, 2}


def test_a_large_file_stays_alone_and_so_do_few_files():
    sizes = {f"/in/{number:03}": 10 for number in range(100)} | {"/in/050": 1000}
    assert ("/in/050",) in groups_of(sizes)
    assert len(groups_of(dict(list(sizes.items())[:50]))) == 50


def test_rows_and_rejects_keep_their_files_and_lines(tmp_path, gpt2):
    folder, records = tmp_path / "in", sums(240)
    for number in range(120):
        write_jsonl(folder / f"{number:03}.jsonl", records[2 * number : 2 * number + 2])
    (folder / "007.jsonl").write_text(f"{(folder / '007.jsonl').read_text()}not JSON\n")
    (folder / "120.csv.gz").write_bytes(gzip.compress(b'prompt,completion\n\n1 + 1 =," 2"\n'))
    options = {"tokenizer": GPT2, "output": tmp_path / "out", "unit_size": 8000}

    result = tokenloom.run(folder, **options)
    assert rows_by_glob(tmp_path / "out") == expected_rows(gpt2, [*records, records[1]])
    assert 1 < result.units < 20
    write_jsonl(folder / "060-late.jsonl", sums(1, start=999))
    result = tokenloom.run(folder, **options, dedup=True, provenance=True)
    assert result.units - result.units_reused in (1, 2)

    for row in rows_by_glob(tmp_path / "out"):
        with open(row["file"]) as file:
            record = json.loads(file.readlines()[row["line"] - 1])
        assert row["input_ids"] == expected_rows(gpt2, [record])[0]["input_ids"]
    broken, repeated = rejects(tmp_path / "out")
    assert (broken["file"], broken["line"]) == (str(folder / "007.jsonl"), 3)
    assert (repeated["file"], repeated["line"]) == (str(folder / "120.csv.gz"), 3)
    assert repeated["detail"].endswith("000.jsonl, line 2.")
