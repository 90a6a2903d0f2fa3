import json
import random
from collections import Counter
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import ROOT, rows_by_manifest, sums, write_jsonl
from tokenloom.pipeline.operate import diff
from tokenloom.pipeline.operate.trace import trace, trace_line
from tokenloom.pipeline.output.folder import Output

RELEASED = ROOT / "tests/fixtures/format-1"
STIRRED = {"shuffle": True, "pack": True, "max_length": 40, "validation_fraction": 0.2}


def run(output, inputs=None, **options):
    options |= {"tokenizer": GPT2, "encoder": "reference", "unit_size": 4000}
    return Output.open(tokenloom.run(inputs, output=output, **options).output)


def text_of(record):
    return f"{record['prompt']}{record['completion']}<|endoftext|>"


def text_at(file, line):
    return text_of(json.loads(Path(file).read_text().split("\n")[line - 1]))


def texts_by_row(output, split, tokenizer):
    paths = sorted(Path(output.folder).glob(f"data/{split}-*"))
    for row in (row for path in paths for row in pq.read_table(path).to_pylist()):
        ends = accumulate(row.get("seq_lengths") or [len(row["input_ids"])])
        yield [tokenizer.decode(row["input_ids"][a:b]) for a, b in pairwise([0, *ends])]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A file of several units with blank and faulty lines, and files small enough to be grouped."""
    folder = tmp_path_factory.mktemp("inputs")
    large = write_jsonl(folder / "large/a.jsonl", sums(200))
    large.write_text(large.read_text().replace('0"}\n', '0"}\n\n').replace('"7 + 7 ="', ""))
    for number in range(55):
        write_jsonl(folder / f"small/{number:02}.jsonl", sums(1, start=1000 + number))
    return folder


@pytest.mark.parametrize("is_stirred", [False, True])
def test_every_row_is_traced_to_the_lines_that_hold_its_text(inputs, tmp_path, gpt2, is_stirred):
    sources = {name: {"inputs": str(inputs / name), "weight": 1} for name in ("large", "small")}
    output = run(tmp_path, sources=sources, **STIRRED) if is_stirred else run(tmp_path, inputs)
    seen, rows = Counter(), {}
    for split in ["train", "validation"][: 1 + is_stirred]:
        for row, texts in enumerate(texts_by_row(output, split, gpt2)):
            places = trace(output, row, split).records
            assert [text_at(place.file, place.line) for place in places] == texts
            seen.update(places)
            for place in set(places):
                rows.setdefault(place, []).append((split, row))
    for place in sorted(rows, key=str)[::7]:
        found = trace_line(output, place.file, place.line).rows
        assert [(it.split, it.row) for it in found] == rows[place]
    assert len(seen) > 150
    assert (max(seen.values()) > 1) == is_stirred


def test_a_row_or_split_that_is_not_there_is_a_usage_error(cli, inputs, tmp_path):
    run(tmp_path, inputs / "small/07.jsonl")
    assert f"{inputs}/small/07.jsonl, line 1" in cli("trace", tmp_path, "--row", 0)[1]
    for arguments, words in [
        (["--row", 1], "from 0 to 0"),
        (["--row=-1"], "from 0 to 0"),
        (["--row", 0, "--split", "test"], "one of: train"),
    ]:
        status, said = cli("trace", tmp_path, *arguments)
        assert (status, words in said) == (2, True)


def without_origins(output):
    """As the first release wrote it."""
    path = Path(output.url("manifest.json"))
    manifest = json.loads(path.read_text())
    manifest["files"] = {k: v for k, v in manifest["files"].items() if "origins/" not in k}
    path.write_text(json.dumps(manifest))
    return Output.open(output.folder)


@pytest.mark.parametrize(
    ("seed", "options", "has_origins"),
    [
        (0, {}, True),
        (1, STIRRED | {"mix_total": 2000}, True),
        (2, STIRRED | {"provenance": True}, False),
    ],
)
def test_diff_counts_as_multisets_do(tmp_path, gpt2, monkeypatch, seed, options, has_origins):
    monkeypatch.setattr(diff, "_ENTRIES_IN_MEMORY", 50)
    chance = random.Random(seed)
    old = sums(150, start=500) + chance.choices(sums(80), k=100)
    new = old[:150] + chance.choices(sums(80, start=20), k=120)
    first = run(tmp_path / "first", write_jsonl(tmp_path / "old.jsonl", old))
    second = run(tmp_path / "second", write_jsonl(tmp_path / "new.jsonl", new), **options)
    second = second if has_origins else without_origins(second)

    found = diff.diff(first, second)
    before, after = Counter(map(text_of, old)), Counter(map(text_of, new))
    counts = (after - before).total(), (before - after).total(), (before & after).total()
    assert (found.added, found.removed, found.unchanged) == counts
    assert bool(found.notes) != has_origins
    sides = ("added", second, after - before), ("removed", first, before - after)
    for name, output, unshared in sides:
        assert len(found.examples[name]) == diff.EXAMPLES
        for example in found.examples[name]:
            assert example.text == text_at(example.file, example.line)
            assert example.text in unshared
            assert example.text in list(texts_by_row(output, example.split, gpt2))[example.row]
    same = diff.diff(second, second)
    assert (same.added, same.removed, same.unchanged) == (0, 0, len(new))


def test_a_records_text_cannot_steer_the_terminal(cli, tmp_path):
    for name, prompt in ("first", "Hi"), ("second", "\x1b[2J[red]" + " long" * 200):
        source = write_jsonl(tmp_path / "in.jsonl", [{"prompt": prompt, "completion": " end"}])
        run(tmp_path / name, source)
    said = cli("diff", tmp_path / "first", tmp_path / "second")[1]
    assert r"in.jsonl, line 1 (train row 0): \x1b[2J[red] long" in said
    assert said.count("long") < 60


def test_outputs_of_the_first_release_are_compared_by_tokens_and_cannot_be_traced(cli):
    status, found = cli("diff", RELEASED / "parquet", RELEASED / "arrow", "--json")
    rows = json.loads((RELEASED / "arrow/stats.json").read_text())["rows_written"]
    assert (status, found["added"], found["removed"], found["unchanged"]) == (0, 0, 0, rows)
    assert "by their tokens" in found["notes"][0]
    status, said = cli("trace", RELEASED / "parquet", "--row", 0)
    assert (status, "has no origins/ folder" in said) == (1, True)


@pytest.mark.parametrize("options", [{}, {"pack": True, "max_length": 40, "format": "arrow"}])
def test_diff_sees_a_change_in_a_carried_field(cli, tmp_path, options):
    for name, truths, carry in [
        ("first", [0, 2, 4], ["labels", "prompt"]),
        ("second", [0, "two", 4], ["labels"]),
    ]:
        records = [it | {"labels": truth} for it, truth in zip(sums(3), truths, strict=True)]
        run(tmp_path / name, write_jsonl(tmp_path / "in.jsonl", records), carry=carry, **options)
    found = cli("diff", tmp_path / "first", tmp_path / "second", "--json")[1]
    assert (found["added"], found["removed"], found["unchanged"]) == (1, 1, 2)
    [added], [removed] = found["examples"].values()
    assert (added["line"], added["carried"]) == (2, {"labels": "two"})
    assert removed["carried"] == {"labels": "2"}


def test_diff_counts_by_file_and_shows_the_file_that_changed(cli, tmp_path):
    """A source shrinks, so the mix takes other records of the one before it."""
    steady, nightly = write_jsonl(tmp_path / "steady.jsonl", sums(100)), tmp_path / "nightly.jsonl"
    sources = {it.stem: {"inputs": it, "weight": 1} for it in (steady, nightly)}
    kept = []
    for name, records in ("first", sums(60, start=200)), ("second", sums(8, start=255)):
        write_jsonl(nightly, records)
        output = run(tmp_path / name, sources=sources, mix_by="rows", provenance=True)
        rows = rows_by_manifest(Path(output.folder))
        kept.append({it["line"] for it in rows if it["source"] == "steady"})
    found = cli("diff", tmp_path / "first", tmp_path / "second", "--examples", 7, "--json")[1]
    assert found["files"] == {
        str(nightly): {"added": 3, "removed": 55},
        str(steady): {"added": len(kept[1] - kept[0]), "removed": len(kept[0] - kept[1])},
    }
    shown = {
        name: [(it["file"], it["line"]) for it in its] for name, its in found["examples"].items()
    }
    assert shown == {
        "added": [(str(nightly), line) for line in (6, 7, 8)],
        "removed": [(str(nightly), line) for line in range(1, 8)],
    }
    said = cli("diff", tmp_path / "first", tmp_path / "second")[1]
    assert f"{nightly}: 3 added, 55 removed" in said
    assert f"The records of {steady} did not change" in said


def test_a_line_without_a_row_gives_its_reason(cli, inputs, tmp_path):
    run(tmp_path, inputs, where="prompt != '1003 + 1003 ='")
    for file, line, reason in ("a.jsonl", 10, "invalid_json"), ("small/03.jsonl", 1, "filtered"):
        found = cli("trace", tmp_path, "--file", file, "--line", line, "--json")[1]
        assert (found["rows"], found["reason"]) == ([], reason)
    assert "train row 1" in cli("trace", tmp_path, "--file", "a.jsonl", "--line", 3)[1]
    for arguments, words in [
        (["--file", "a.jsonl", "--line", 2], "No record began on line 2"),
        (["--file", "b.jsonl", "--line", 1], "large/a.jsonl"),
        (["--file", "a.jsonl"], "--file FILE and --line N"),
    ]:
        status, said = cli("trace", tmp_path, *arguments)
        assert (status, words in said) == (2, True)


def test_outputs_with_other_record_hashes_are_still_counted_by_file(inputs, tmp_path, monkeypatch):
    first = run(tmp_path / "first", [inputs / "large", inputs / "small/03.jsonl"])
    monkeypatch.setattr("tokenloom.pipeline.stages.tokenize.LOGIC_VERSION", 0)
    found = diff.diff(first, run(tmp_path / "second", inputs / "small", shuffle=True))
    assert "by their tokens" in found.notes[0]
    added = {f"{inputs}/small/{number:02}.jsonl": (1, 0) for number in range(55) if number != 3}
    by_file = {name: (it.added, it.removed) for name, it in found.files.items()}
    assert by_file == {f"{inputs}/large/a.jsonl": (0, 199), **added}
