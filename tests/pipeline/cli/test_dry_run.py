"""--dry-run, and Beam's --dry_run, try a sample and write nothing."""

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import contents, expected_rows, sums, write_jsonl
from tests.transforms.normalize.reading import ASK, PLUM

OPTIONS = {"tokenizer": GPT2, "encoder": "reference"}


@pytest.mark.parametrize(
    "flags", [["--dry-run"], ["--dry_run"], ["--dry_run", "true"], ["--dry_run=true"]]
)
def test_an_earlier_output_stays_as_it_is(cli, tmp_path, in_this_process, gpt2, flags):
    old, out = write_jsonl(tmp_path / "in/a.jsonl", sums(3)), tmp_path / "out"
    tokenloom.run(old, output=out, **OPTIONS)
    write_jsonl(tmp_path / "in/b.jsonl", sums(500, start=3))
    before = contents(out, private=True)
    line = ["run", *flags, old.parent, "--tokenizer", GPT2, "--encoder=reference", "--output", out]
    status, said = cli(*line, "--shuffle")
    assert (status, said.startswith("Dry run: nothing was written.")) == (0, True)
    for words in "read 2 files", f"replace the output in {out}", "1 unchanged file", ": shuffle.":
        assert words in said
    answer = cli(*line, "--json")[1]
    tokens = sum(len(row["input_ids"]) for row in expected_rows(gpt2, sums(200)))
    assert (answer["status"], answer["stats"]["tokens"]) == ("dry_run", tokens)
    assert [it["records_read"] for it in answer["stats"]["sources"].values()] == [3, 197]
    assert (contents(out, private=True), in_this_process.titles) == (before, ["Tokenizing"])


def test_it_makes_no_folder_and_tells_what_would_spoil_the_run(tmp_path):
    records = [it | {"user": "1"} for it in (*sums(3), {"prompt": "Empty:", "completion": ""})]
    options = OPTIONS | {"output": tmp_path / "out", "where": "user != 1", "max_length": 4}
    result = tokenloom.refresh(inputs=records, beam_options=["--dry_run=1"], **options)
    assert (result.dry_run, result.changed, list(tmp_path.iterdir())) == (True, False, [])
    assert "add a version" in result.notes[0]
    for words in "--where compares user", "were cut", "1 of 4 records (25.0%) are faulty":
        assert words in " ".join(result.warnings)
    with pytest.raises(tokenloom.TokenloomError, match="<list>, line 1"):
        tokenloom.run(records[3:], dry_run=True, **options)


WEIGHTED = [{"messages": [ASK, PLUM | {"weight": it}]} for it in (1, 0.5)]
FAULTY = [*sums(3), {"prompt": "Empty:", "completion": ""}]


@pytest.mark.parametrize(
    ("records", "options", "cause"),
    [
        (sums(3), {"max_length": 4, "overflow": "drop"}, "No record of 3 gave a row"),
        (sums(3), {"max_length": 4, "overflow": "error"}, "Too long: 3 of 3 records"),
        (WEIGHTED, {"profile": "messages"}, "TRL's layouts cannot hold"),
        (FAULTY, {"max_reject_rate": 0.1}, "source a: 1 of 4 records"),
        (FAULTY, {"max_reject_rate": 0.3}, None),
    ],
)
def test_it_warns_of_just_what_fails_the_run(tmp_path, records, options, cause):
    source = {"inputs": write_jsonl(tmp_path / "a.jsonl", records)}
    own = {name: it for name, it in options.items() if name == "max_reject_rate"}
    options = {name: it for name, it in options.items() if name not in own}
    options |= OPTIONS | {"sources": {"a": source | own}, "output": tmp_path / "out"}
    warnings = tokenloom.run(dry_run=True, **options).warnings
    failures = [it for it in warnings if it.startswith("A run would fail")]
    if cause is None:
        assert not failures and tokenloom.run(**options).changed
    else:
        assert cause in failures[0]
        with pytest.raises(tokenloom.TokenloomError, match=cause):
            tokenloom.run(**options)
