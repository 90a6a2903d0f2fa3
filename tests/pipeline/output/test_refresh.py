import json
import shutil
from pathlib import Path

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import contents, expected_rows, rows_by_glob, sums, write_jsonl
from tokenloom.pipeline.output.folder import Output


@pytest.fixture
def recipe(tmp_path):
    options = {"inputs": str(tmp_path / "in"), "output": str(tmp_path / "out"), "tokenizer": GPT2}
    (tmp_path / "nightly.yaml").write_text(json.dumps(options | {"encoder": "reference"}))
    write_jsonl(tmp_path / "in/1.jsonl", sums(20))
    return tmp_path / "nightly.yaml"


def versions(tmp_path):
    return sorted(path for path in (tmp_path / "out").glob("2*"))


def test_a_change_gives_a_new_version_and_leaves_the_earlier_as_it_was(recipe, tmp_path, gpt2, cli):
    tokenloom.refresh(recipe)
    (first,) = versions(tmp_path)
    before = contents(first)

    write_jsonl(tmp_path / "in/1.jsonl", sums(20))
    assert cli("refresh", recipe, "--json")[1]["status"] == "unchanged"
    assert versions(tmp_path) == [first]

    write_jsonl(tmp_path / "in/2.jsonl", sums(5, start=20))
    result = tokenloom.refresh(recipe)
    _, second = versions(tmp_path)
    assert (result.output, result.units_reused) == (str(second), 1)
    assert (tmp_path / "out/LATEST").read_text() == f"{second.name}\n"
    assert rows_by_glob(tmp_path / "out") == expected_rows(gpt2, sums(25))
    assert contents(first) == before
    assert min(second.glob("data/*")).samefile(min(first.glob("data/*")))

    (tmp_path / "in/1.jsonl").unlink()
    third = tokenloom.refresh(recipe, keep=2).output
    assert [str(path) for path in versions(tmp_path)] == [str(second), third]
    assert not tokenloom.refresh(recipe, keep=1).changed
    assert [str(path) for path in versions(tmp_path)] == [third]
    assert rows_by_glob(tmp_path / "out") == expected_rows(gpt2, sums(5, start=20))

    for folder in (tmp_path / "out", third):
        with pytest.raises(tokenloom.TokenloomError, match="kept by refresh"):
            tokenloom.run(recipe=recipe, output=folder)


def test_a_gate_holds_a_version_back(recipe, tmp_path):
    tokenloom.refresh(recipe, max_length=32)
    before = contents(tmp_path / "out")
    long = {"prompt": "Go on:", "completion": " and on" * 40}
    write_jsonl(tmp_path / "in/2.jsonl", [long] * 4 + [{"prompt": "a", "completion": ""}])
    measured = {
        "max_left_out_share": (1 / 25, "4.0%"),
        # Its former name.
        "max_reject_rate": (1 / 25, "4.0%"),
        "max_truncated_share": (4 / 24, "16.7%"),
        "max_rows_change": (4 / 20, "from 20 to 24 is 20.0%"),
        "max_p95_change": (78 / 6, "from 6 to 84"),
    }
    for gate, (value, words) in measured.items():
        with pytest.raises(tokenloom.TokenloomError, match=f"{gate}.*{words}"):
            tokenloom.refresh(recipe, max_length=32, gates={gate: value * 0.99})
    assert contents(tmp_path / "out") == before
    limits = {gate: value for gate, (value, _) in measured.items() if gate != "max_reject_rate"}
    assert tokenloom.refresh(recipe, max_length=32, gates=limits).changed


def test_the_gate_counts_sound_records_that_the_option_max_reject_rate_does_not(recipe, tmp_path):
    write_jsonl(tmp_path / "in/2.jsonl", sums(5))
    options = {"dedup": True, "max_reject_rate": 0}
    with pytest.raises(tokenloom.TokenloomError, match=r"max_left_out_share is 10\.0%.* 20\.0%"):
        tokenloom.refresh(recipe, gates={"max_left_out_share": 0.1}, **options)
    assert tokenloom.refresh(recipe, **options).stats["rejected"] == {"duplicate": 5}


def test_a_removed_version_says_so_to_its_reader(recipe):
    first = Output.open(tokenloom.refresh(recipe).output)
    second = Path(tokenloom.refresh(recipe, max_length=32, keep=1).output).name
    message = f"{first.manifest.version} is no longer.*`keep`.*current one is {second}"
    for read in first.stats, lambda: Output.open(first.folder):
        with pytest.raises(tokenloom.TokenloomError, match=message):
            read()


def test_a_broken_version_is_named_with_its_remedy(recipe, tmp_path):
    first = tokenloom.refresh(recipe).output
    tokenloom.refresh(recipe, max_length=32)
    Path(first, "manifest.json").write_text("{")
    with pytest.raises(tokenloom.TokenloomError, match=f"cannot remove {first}.*Delete that"):
        tokenloom.refresh(recipe, max_length=16, keep=2)

    shutil.rmtree(first)
    (tmp_path / "out/LATEST").write_text(Path(first).name)
    with pytest.raises(tokenloom.TokenloomError, match=f"LATEST names {first}.*refresh"):
        Output.open(tmp_path / "out")
    assert tokenloom.refresh(recipe, max_length=16, keep=2).changed
