"""Erasing a person, as docs/running/operating.md describes it."""

import contextlib
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.output.kills import moments_of, replace_folder
from tests.pipeline.running import ROOT, contents, current, sums, write_jsonl

NAME = "Zebediah"
THEIRS = [
    {"prompt": f"I am {NAME}.", "completion": f" Hello, {NAME}.", "user": 7, "note": NAME},
    # Its reject quotes the role.
    {"messages": [{"role": NAME, "content": "Hi."}], "user": 7},
]
OTHERS = [record | {"user": 1, "note": "none"} for record in sums(30)]


def traces(folder, tokenizer):
    """The files that hold the name as text, or as ids in a table of any format."""
    ids, found = str(tokenizer(f" {NAME}").input_ids)[1:-1], set()
    for path, data in contents(folder, private=True).items():
        texts = [data.decode(errors="replace")]
        for read in pq.read_table, lambda source: pa.ipc.open_stream(source).read_all():
            with contextlib.suppress(pa.ArrowException, OSError):
                texts.append(str(read(pa.BufferReader(data)).to_pydict()))
        if any(NAME in text or ids in text for text in texts):
            found.add(path)
    return found


@pytest.mark.parametrize(
    ("command", "options", "by_where"),
    [
        (tokenloom.refresh, {"carry": ["note"], "shuffle": True}, False),
        (tokenloom.refresh, {"format": "arrow"}, True),
        (tokenloom.run, {"format": "arrow"}, False),
    ],
)
def test_nothing_of_a_person_is_left(cli, tmp_path, gpt2, command, options, by_where):
    out = tmp_path / "out"

    def night(records, **more):
        source = write_jsonl(tmp_path / "in.jsonl", records)
        fixed = {"tokenizer": GPT2, "encoder": "reference", "max_reject_rate": 1}
        return command(inputs=source, output=out, **fixed, **options, **more)

    night(THEIRS + OTHERS[:20])
    if options.get("format"):
        import datasets

        datasets.load_from_disk(current(out))["train"].map(lambda row: {"seen": True})
    with moments_of(out) as moments:
        night(THEIRS + OTHERS)
    # A run that was killed while it published, and whose journal someone deleted.
    replace_folder(out, next(it for it in moments if len(list(it.glob("**/train-*"))) > 1))
    shutil.rmtree(out / ".tokenloom/work")
    erased, where = (THEIRS + OTHERS, {"where": "user != 7"}) if by_where else (OTHERS, {})
    night(erased, **where)
    with pytest.raises(tokenloom.TokenloomError, match="gate"):
        night(THEIRS + OTHERS[:9], gates={"max_rows_change": 0.1})
    (out / ".tokenloom/in-memory").mkdir()
    (out / ".tokenloom/in-memory/spool.jsonl").write_text(NAME)
    (out / "trainer").mkdir()
    (out / "trainer/state.json").write_text("mine")

    places = " ".join(traces(out, gpt2))
    expected = [".shard", "refused-rejects", "train-0", "in-memory"]
    expected += ["report.html", "rejects/"] * (command is tokenloom.refresh)
    expected += [".carried"] if "carry" in options else ["cache-"]
    assert [place for place in expected if place not in places] == []

    status, answer = cli("purge", out, "--json")
    assert (status, answer["foreign_files"]) == (0, ["trainer/state.json"])
    assert ("`where`" in answer["warnings"][-1]) == by_where
    assert traces(out, gpt2) == set()
    assert cli("verify", out)[0] == 0
    again = night(erased, **where)
    assert not again.changed
    assert not any("damaged" in note for note in again.notes)


def test_pins_and_a_damaged_current_version_stand_in_the_way(cli, tmp_path):
    out = tmp_path / "out"
    for count in (1, 2, 3):
        source = write_jsonl(tmp_path / "in.jsonl", sums(count))
        tokenloom.refresh(inputs=source, output=out, tokenizer=GPT2, encoder="reference")
    first, second, third = sorted(out.glob("2*"))
    (second / "notes.txt").write_text("mine")
    for version in first, third:
        cli("pin", out, version.name)
    before = contents(out)
    status, said = cli("purge", out)
    assert (status, first.name in said, third.name in said) == (1, True, False)

    card = (third / "README.md").rename(tmp_path / "card")
    status, said = cli("purge", out, "--keep-pinned")
    assert (status, "README.md" in said) == (1, True)
    card.rename(third / "README.md")
    assert contents(out) == before

    status, said = cli("purge", out, "--keep-pinned")
    assert (status, f"pinned: {first.name}" in said, "notes.txt" in said) == (0, True, True)
    assert [path.name for path in second.iterdir()] == ["notes.txt"]
    assert cli("verify", first)[0] == 0


def test_versions_of_the_first_release_are_listed_rolled_back_and_purged(cli, tmp_path):
    names = [f"2026-03-0{day}T020000Z" for day in (1, 2, 3)]
    for name in names:
        version = shutil.copytree(ROOT / "tests/fixtures/format-1/parquet", tmp_path / name)
        manifest = json.loads((version / "manifest.json").read_text())
        (version / "manifest.json").write_text(json.dumps(manifest | {"version": name}))
    (tmp_path / "LATEST").write_text(f"{names[2]}\n")
    assert len(cli("versions", tmp_path, "--json")[1]["versions"]) == 3
    assert "another release" in cli("rollback", tmp_path)[1]
    assert cli("purge", tmp_path)[0] == 0
    assert [path.name for path in tmp_path.glob("2*")] == [names[1]]
    assert cli("verify", tmp_path)[0] == 0


@pytest.mark.parametrize("erasure", [{"exclude": "user == 7"}, {"where": "user != 7"}])
def test_no_failure_of_a_map_function_quotes_an_erased_record(cli, tmp_path, gpt2, erasure):
    def checked(record):
        if "I am" in record["prompt"]:
            raise ValueError(f"not a sum: {record['prompt']}")
        return record

    source, out = write_jsonl(tmp_path / "in.jsonl", [THEIRS[0], *OTHERS]), tmp_path / "out"
    options = {"tokenizer": GPT2, "encoder": "reference", "map": checked}
    tokenloom.refresh(inputs=source, output=out, **options)
    assert len(traces(out, gpt2)) == 3
    tokenloom.refresh(inputs=source, output=out, **options, **erasure)
    assert cli("purge", out)[0] == 0
    assert traces(out, gpt2) == set()
