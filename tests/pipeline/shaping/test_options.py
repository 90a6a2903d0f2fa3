"""Each option against the plain Python script that it replaces."""

import csv
import json

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import expected_rows, rejects, rows_by_manifest, write_jsonl
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.plan.sample import Sampler

QUIZ = [
    {"id": f"{n:03}", "question": f"Is {n} even?", "options": ["yes", "no"], "pick": n % 2}
    | {"score": n % 12, "lang": "en" if n % 3 else "de"}
    for n in range(150)
]
WHERE = "score >= 4 and lang == 'en'"
SET = {
    "prompt": "{{ id }}. {{ question }} ({{ options | join('/') }})",
    "completion": " {{ options[pick] }}",
}
MAP_FILE = """
def fix(record):
    print("a stray line")
    if record["score"] == 11:
        return None
    if record["id"] == "120":
        raise ValueError("no such quiz")
    return [{"prompt": record["question"], "completion": f" {it}"} for it in record["options"]]
"""


def by_script(records):
    return [
        {
            "prompt": f"{it['id']}. {it['question']} ({'/'.join(it['options'])})",
            "completion": f" {it['options'][it['pick']]}",
        }
        for it in records
        if it["score"] >= 4 and it["lang"] == "en"
    ]


def run(inputs, folder, **options):
    return tokenloom.run(inputs, tokenizer=GPT2, output=folder / "out", **options)


@pytest.fixture
def quiz(tmp_path):
    return write_jsonl(tmp_path / "quiz.jsonl", QUIZ)


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_where_and_set_give_the_rows_of_the_script(quiz, tmp_path, gpt2, format):
    if format == "csv":
        with open(quiz := tmp_path / "quiz.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, list(QUIZ[0]))
            writer.writeheader()
            writer.writerows(QUIZ)
    result = run(quiz, tmp_path, where=WHERE, set=SET, unit_size=4000)
    assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, by_script(QUIZ))
    first = 2 if format == "csv" else 1
    dropped = [line for line, it in enumerate(QUIZ, first) if not by_script([it])]
    found = [(it["file"], it["line"], it["reason"]) for it in rejects(tmp_path / "out")]
    assert found == [(str(quiz), line, "filtered") for line in dropped]
    assert result.stats["unused_fields"] == []


def test_a_map_file_runs_on_workers_and_an_edit_redoes_the_work(quiz, tmp_path, gpt2, capsys):
    (file := tmp_path / "fix.py").write_text(MAP_FILE)
    options = {"map": f"{file}:fix", "provenance": True}
    run(quiz, tmp_path, workers=1, **options)
    kept = [(n, it) for n, it in enumerate(QUIZ, 1) if it["score"] != 11 and n != 121]
    script = [
        {"prompt": it["question"], "completion": a} for _, it in kept for a in (" yes", " no")
    ]
    rows = rows_by_manifest(tmp_path / "out")
    assert [it["labels"] for it in rows] == [it["labels"] for it in expected_rows(gpt2, script)]
    assert [it["line"] for it in rows] == [n for n, _ in kept for _ in range(2)]
    (failed,) = (it for it in rejects(tmp_path / "out") if it["reason"] != "filtered")
    assert (failed["line"], failed["reason"]) == (121, "map_error")
    assert "fix.py, line 7: ValueError: no such quiz" in failed["detail"]
    assert capsys.readouterr().out == ""
    assert run(quiz, tmp_path, **options).units_reused == 1
    file.write_text(MAP_FILE.replace("11", "10"))
    assert run(quiz, tmp_path, **options).units_reused == 0


def test_each_source_has_its_own_options(quiz, tmp_path, gpt2):
    other = write_jsonl(tmp_path / "other.jsonl", [{"q": "Why?", "score": n} for n in (1, 5)])
    answer = " So."
    sources = {
        "quiz": {"inputs": quiz, "where": WHERE, "set": SET},
        "other": {"inputs": other, "map": lambda it: {**it, "completion": answer}},
    }
    run(None, tmp_path, sources=sources, where="score > 3", set={"prompt": "{{ q }}"})
    script = [*by_script(QUIZ), {"prompt": "Why?", "completion": " So."}]
    assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, script)


@pytest.mark.parametrize("deepest", [100_000, 1])
@pytest.mark.parametrize(
    "options", [{"where": "rare"}, {"map": lambda it: it if it["rare"] else None}]
)
def test_a_filter_that_drops_the_whole_sample_works(tmp_path, options, deepest, monkeypatch):
    monkeypatch.setattr(Sampler.onward, "__defaults__", (deepest,))
    records = [{"text": "word " * 50, "label": "plain", "rare": False}] * 300
    records += [{"text": "Last.", "label": name, "rare": True} for name in ("b", "a")]
    result = run(write_jsonl(tmp_path / "a.jsonl", records), tmp_path, **options)
    assert (result.manifest["labels"], result.stats["rows_written"]) == ({"a": 0, "b": 1}, 2)


def test_a_field_that_first_occurs_late_is_no_error(tmp_path):
    records = [{"instruction": "a", "output": "b"}] * 300
    records += [{"instruction": "a", "output": "b", "spam": True, "persona": "A pirate."}]
    file = write_jsonl(tmp_path / "a.jsonl", records)
    assert run(file, tmp_path, where="not spam").stats["rejected"] == {"filtered": 1}
    assert run(file, tmp_path, column={"system": "persona"}).stats["rows_written"] == 301


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"where": "scroe > 3"}, "quiz.jsonl. Did you mean score"),
        ({"set": {"text": "{{ question"}}, "--set text is not valid Jinja"),
        ({"map": lambda record: None}, "No record is left.*quiz.jsonl, line 1"),
        ({"map": lambda record: record["nothing"]}, "quiz.jsonl.*KeyError: 'nothing'"),
        ({"where": "lang > 3", "set": SET}, "quiz.jsonl.*--where failed"),
    ],
)
def test_a_mistake_fails_before_any_work(quiz, tmp_path, in_this_process, options, said):
    with pytest.raises(tokenloom.TokenloomError, match=said):
        run(quiz, tmp_path, **options)
    assert (in_this_process.titles, (tmp_path / "out").exists()) == ([], False)


def test_preview_shows_the_first_rows_that_pass(quiz, gpt2, capsys):
    flags = [f"--set={field}={template}" for field, template in SET.items()]
    line = ["preview", str(quiz), "--tokenizer", GPT2, "--where", f"{WHERE} and id > '130'", *flags]
    assert main([*line, "--json"]) == 0
    view = json.loads(capsys.readouterr().out)
    shown = [[token["id"] for token in row["parts"]["input"]] for row in view["rows"]]
    assert shown == [it["input_ids"] for it in expected_rows(gpt2, by_script(QUIZ[131:])[:3])]
    assert [row["line"] for row in view["rows"]] == [132, 137, 138]
    assert main(line) == 0
    assert "Filtered out on the way to these rows: 135 records" in capsys.readouterr().out
