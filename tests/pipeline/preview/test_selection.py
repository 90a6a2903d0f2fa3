"""Rows by source, index, cut and text, of an output and of its input."""

import json

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import rows_by_manifest, sums, write_jsonl

LONG = {"prompt": "Go on:", "completion": " and on" * 20}
RECORDS = {
    "first": [*sums(30), LONG, {"prompt": "I am", "completion": " Ada Lovelace", "by": "none"}],
    "second": [LONG, *sums(5, 50), {"prompt": "Who?", "completion": " Me", "by": "Ada Lovelace"}],
}


@pytest.fixture(scope="module")
def mix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    files = {name: str(write_jsonl(folder / f"{name}.jsonl", it)) for name, it in RECORDS.items()}
    recipe = {"tokenizer": GPT2, "encoder": "reference", "max_length": 16, "unit_size": 600}
    recipe["sources"] = {name: {"inputs": file} for name, file in files.items()}
    recipe["splits"] = {"test": str(write_jsonl(folder / "test.jsonl", sums(2, 90)))}
    (folder / "mix.yaml").write_text(json.dumps(recipe))
    tokenloom.run(recipe=folder / "mix.yaml", output=folder / "plain")
    options = {"shuffle": True, "carry": ["by"], "format": "arrow"}
    tokenloom.run(recipe=folder / "mix.yaml", output=folder / "shuffled", **options)
    return folder


def places(view):
    records = (it for row in view["rows"] for it in row.get("records", [row]))
    return sorted(
        (it["file"].rpartition("/")[2].removesuffix(".jsonl"), it["line"]) for it in records
    )


@pytest.mark.parametrize("what", ["plain", "shuffled", "input"])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--source", "second"], [("second", line) for line in range(1, 8)]),
        (["--source", "test.jsonl"], [("test", 1), ("test", 2)]),
        (["--split", "test"], [("test", 1), ("test", 2)]),
        (["--cut"], [("first", 31), ("second", 1)]),
        (["--cut", "--source", "first"], [("first", 31)]),
        (["--grep", "ada  LOVELACE", "--source", "first"], [("first", 32)]),
        (["--grep", "Babbage"], []),
    ],
)
def test_the_selected_rows_are_shown(cli, mix, what, flags, expected):
    target = ["--recipe", mix / "mix.yaml"] if what == "input" else [mix / what]
    status, view = cli("preview", *target, *flags, "--rows", 99, "--json")
    assert (status, places(view)) == (int(not expected), expected)


def test_a_row_by_its_index(cli, mix):
    stored = rows_by_manifest(mix / "plain")
    for index, flags in (0, []), (33, []), (1, ["--split", "test"]):
        [row] = cli("preview", mix / "plain", "--row", index, *flags, "--json")[1]["rows"]
        expected = stored[index + (39 if flags else 0)]["input_ids"]
        assert ([it["id"] for it in row["parts"]["input"]], row["index"]) == (expected, index)
    assert "train row 33 (second.jsonl, line 2): " in cli("preview", mix / "plain", "--row", 33)[1]


def test_grep_looks_in_carried_fields_and_rejects_and_says_when_it_finds_nothing(cli, mix, made):
    view = cli("preview", mix / "shuffled", "--grep", "Lovelace", "--json")[1]
    assert places(view) == [("first", 32), ("second", 7)]
    status, said = cli("preview", mix / "plain", "--grep", "Babbage")
    assert (status, 'No row holds "Babbage".' in said) == (1, True)
    status, view = cli("preview", made("plain"), "--grep", "</script><b>", "--json")
    assert (status, view["rows"], [it["line"] for it in view["rejects"]]) == (0, [], [2])


@pytest.mark.parametrize("name", ["trl", "kto", "seq2seq", "megatron", "classify"])
def test_grep_reads_every_shape_of_output(cli, made, name):
    text = "Ís it ODD?" if name == "classify" else "0 1 2"
    assert cli("preview", made(name), "--grep", text)[0] == 0


def test_a_wrong_choice_names_the_right_ones(cli, mix):
    for arguments, words in [
        ([mix / "plain", "--source", "third"], "one of: first, second"),
        (["--recipe", mix / "mix.yaml", "--source", "third"], "one of: first, second"),
        ([mix / "plain", "--row", 39], "from 0 to 38"),
        (["--recipe", mix / "mix.yaml", "--row", 0], "needs a finished output"),
    ]:
        status, said = cli("preview", *arguments)
        assert (status, words in said) == (2, True)


def test_origins_of_release_0_2_have_no_sources_and_no_cuts(mix, tmp_path, monkeypatch):
    from tokenloom.pipeline.output.origins import Origins

    of_output, examples = Origins.of_output, Origins.examples

    def without_sources(output):
        origins = of_output(output)
        origins.index.sources.clear()
        return origins

    monkeypatch.setattr(Origins, "of_output", without_sources)
    monkeypatch.setattr(Origins, "examples", lambda *it: examples(*it).drop_columns("truncated"))
    shown = tokenloom.preview(mix / "plain", source="second", cut=True)
    assert places({"rows": shown.rows}) == [("second", 1)]
    assert "fill the max length" in shown.notes[-1]


def test_preview_rejects_a_class_label_of_minus_one_as_a_run_does(cli, tmp_path):
    import datasets

    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])}
    rows = {"text": ["a", "b", "c"], "label": [1, -1, 0]}
    datasets.Dataset.from_dict(rows, datasets.Features(features)).to_parquet(tmp_path / "a.parquet")
    view = cli("preview", tmp_path / "a.parquet", "--tokenizer", GPT2, "--json")[1]
    assert [(it["line"], it["label"]) for it in view["rows"]] == [(1, "yes (1)"), (3, "no (0)")]
    assert [(it["line"], it["reason"]) for it in view["rejects"]] == [(2, "invalid_label")]


def test_each_source_is_previewed_by_its_own_options(tmp_path):
    sources = {"short": {"inputs": [LONG], "max_length": 8}, "whole": {"inputs": [LONG]}}
    rows = tokenloom.preview(sources=sources, tokenizer=GPT2).rows
    kept = [sum(it["kind"] != "cut" for it in row["parts"]["input"]) for row in rows]
    assert kept == [8, 44]
