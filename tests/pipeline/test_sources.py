"""Each source's own options."""

import json
import random
import re
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import ROOT, expected_rows, sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import chat, notices, rejects, rows
from tests.reference import Reference
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.options.loading import load_recipe
from tokenloom.transforms.core.errors import TokenloomError, UsageError

LONG = [{"prompt": f"Song {n}:", "completion": " la" * (5 + n)} for n in range(20)]
PAGES = [{"text": f"Page {n}." + " word" * (3 * n)} for n in range(12)]
PAIRS = [{"instruction": f"Say {n}.", "chosen": f"{n}.", "rejected": "No."} for n in range(5)]
JUDGED = [{"prompt": f"Say {n}:", "completion": f" {n}", "label": n > 1} for n in range(5)]


@pytest.fixture
def file(tmp_path):
    return lambda name, records: str(write_jsonl(tmp_path / f"{name}.jsonl", records))


@pytest.fixture
def run(tmp_path):
    def run(inputs=None, **options):
        defaults = {"tokenizer": GPT2, "output": tmp_path / "out", "encoder": "reference"}
        return tokenloom.run(inputs, **defaults | options)

    return run


def lines_by_source(result):
    found = {}
    for row in rows(result):
        found.setdefault(row["source"], []).append(row["line"])
    return found


def test_a_source_gives_the_rows_of_a_run_with_its_options_and_only_it_is_redone(
    run, file, gpt2, tmp_path
):
    sources = {
        "sums": {"inputs": file("sums", sums(9))},
        "songs": {"inputs": file("songs", LONG), "max_length": 12, "train_on": "all"},
        "web": {"inputs": file("web", PAGES), "task": "text", "max_length": 40},
    }
    result = run(sources=sources, max_length=16, system="Be brief.")
    songs = [row["input_ids"][:12] for row in expected_rows(gpt2, LONG)]
    written = rows(result)
    assert result.manifest["task"] == "sft"
    assert written[:9] == expected_rows(gpt2, sums(9))
    assert [(row["input_ids"], row["labels"]) for row in written[9:29]] == [(s, s) for s in songs]
    assert written[29:] == Reference(GPT2, "text").table(PAGES)
    assert max(len(row["labels"]) for row in written) > 16
    assert main(["verify", str(tmp_path / "out")]) == 0
    assert "web" not in str(notices(result, "system_not_applied"))

    sources["songs"] |= {"overflow": "drop"}
    again = run(sources=sources, max_length=16, system="Be brief.")
    assert (again.units, again.units_reused) == (3, 2)
    assert {(it["source"], it["reason"]) for it in rejects(again)} == {("songs", "too_long")}
    assert rows(again)[:9] == written[:9]


def test_a_percentile_in_a_source_is_of_that_source(run, file, gpt2):
    sources = {
        "sums": {"inputs": file("sums", sums(50))},
        "songs": {"inputs": file("songs", LONG), "max_length": "p50"},
    }
    recipe = run(sources=sources, max_length="p100").manifest["recipe"]
    short, long = (
        sorted(len(row["labels"]) for row in expected_rows(gpt2, it)) for it in (sums(50), LONG)
    )
    assert (recipe["max_length"], recipe["sources"]["songs"]["max_length"]) == (short[-1], long[9])
    with pytest.raises(UsageError, match=r"^source songs: its max_length of \d+ does not fit"):
        run(sources=sources, max_length="p100", pack=True)


def test_repeat_limit_and_dedup_of_a_source(run, file, tmp_path):
    twice = file("twice", [*sums(5, start=500), *sums(5, start=500)])
    sources = {
        "few": {"inputs": file("many", sums(200)), "limit": 30, "repeat": 6},
        "kept": {"inputs": twice, "dedup": False, "repeat": 1},
        "songs": {"inputs": file("songs", [*LONG, *LONG]), "weight": 1},
    }
    result = run(sources=sources, dedup=True, near_dedup=0.99, provenance=True, seed=4)
    alone = run(sources["few"]["inputs"], limit=30, provenance=True, seed=4, output=tmp_path / "b")
    lines = lines_by_source(result)
    assert lines["few"] == [row["line"] for row in rows(alone)] * 6
    assert lines["kept"] == list(range(1, 11))
    assert set(lines["songs"]) <= set(range(1, 21))
    assert result.stats["sources"]["few"]["rejected"] == {"sampled_out": 170}
    assert "The limit of few is 30" in rejects(result)[0]["detail"]
    assert not [it for it in notices(result, "records_repeated") if "few" in it[1]]


def test_limits_of_sources_are_exact_in_any_units_and_do_not_bias_the_limit_of_the_run(run, file):
    rng = random.Random(0)
    limits = {name: rng.randint(90, 110) for name in "ab"}
    sources = {
        name: {"inputs": file(name, sums(900, start=1000 * at)), "limit": limits[name]}
        for at, name in enumerate(limits)
    }
    copies = file("c", [*sums(100, start=5000), *sums(9, start=5000)])
    sources["c"] = {"inputs": copies, "dedup": True, "limit": 500}
    lines = lines_by_source(run(sources=sources, provenance=True, unit_size=9000))
    assert {name: len(it) for name, it in lines.items()} == limits | {"c": 100}
    del sources["c"]["limit"]
    sampled = lines_by_source(run(sources=sources, provenance=True, unit_size=9000, limit=150))
    assert all(set(sampled[name]) < set(lines[name]) for name in lines)
    assert all(35 < len(it) < 65 for it in sampled.values())


def test_a_classifier_repeats_a_source_without_a_unit_to_mix_by(run, file):
    texts = [{"text": f"Note {n}.", "label": n % 2} for n in range(6)]
    sources = {
        "a": {"inputs": file("a", texts[:2]), "repeat": 3},
        "b": {"inputs": file("b", texts)},
    }
    lines = lines_by_source(run(sources=sources, provenance=True))
    assert lines == {"a": [1, 2] * 3, "b": [1, 2, 3, 4, 5, 6]}


def test_min_length_leaves_out_short_rows_and_counts_those_of_a_longer_record(run, file):
    result = run(file("web", PAGES), max_length=16, min_length=8, strict=True)
    by_record = [Reference(GPT2, "text", max_length=16).table([page]) for page in PAGES]
    long = [[row for row in each if len(row["labels"]) >= 8] for each in by_record]
    assert rows(result) == [row for each in long for row in each]
    gone = [(line, "too_short") for line, each in enumerate(long, 1) if not each]
    assert gone and [(it["line"], it["reason"]) for it in rejects(result)] == gone
    lost = sum(len(a) - len(b) for a, b in zip(by_record, long, strict=True) if b)
    assert result.stats["short_rows"] == lost > 0
    assert f"left out {lost} rows" in notices(result, "short_rows")[0][1]
    with pytest.raises(UsageError, match="--min-length 17 is more than the max length, 16"):
        run(file("web", PAGES), max_length=16, min_length=17)


def test_carry_can_be_added_to_a_finished_parquet_run(run, tmp_path):
    records = [record | {"id": 7 + at} for at, record in enumerate(sums(3))]
    pq.write_table(pa.Table.from_pylist(records), source := tmp_path / "in.parquet")
    run(source)
    assert [row["id"] for row in rows(run(source, carry=["id"]))] == [7, 8, 9]
    assert "id" not in rows(run(source))[0]


def test_a_field_that_one_source_carries_is_null_in_the_others(run, file, tmp_path):
    numbered = [record | {"id": at} for at, record in enumerate(sums(2))]
    sources = {
        "a": {"inputs": file("a", numbered), "carry": "id"},
        "b": {"inputs": file("b", [sums(1, start=9)[0] | {"id": "private"}])},
    }
    assert [row["id"] for row in rows(run(sources=sources))] == [0, 1, None]
    assert main(["verify", str(tmp_path / "out")]) == 0


def test_options_for_the_chats_leave_replay_as_it_is(run, file, tmp_path):
    (tools := tmp_path / "tools.json").write_text('[{"name": "look", "parameters": {}}]')
    sources = {
        "chat": {"inputs": file("chat", [chat("Hi.", "Hello.")])},
        "web": {"inputs": file("web", PAGES), "task": "text"},
    }
    for_chats = {"history": "keep", "keep_first_turn": True, "train_on": "last", "tools": tools}
    for_chats |= {"chat_template": ROOT / "examples/cookbook/tools.jinja", "overflow": "terminate"}
    result = run(sources=sources, loss_weight={"reasoning": 0}, **for_chats)
    replayed = rows(result)[1:]
    assert [it["labels"] for it in replayed] == [
        it["labels"] for it in Reference(GPT2, "text").table(PAGES)
    ]
    assert not [warning for warning in result.warnings if "web" in warning]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"pack": True}, "source a: pack is the same for all sources"),
        ({"exclude": "x"}, "source a: exclude is the same for all sources"),
        ({"max_lenght": 9}, "Did you mean max_length?"),
        ({"train_on": "some"}, 'source a: train_on is "some"; choose from'),
        ({"max_length": 1}, "source a: --max-length must be 2 or more"),
        ({"repeat": 2, "weight": 1}, "source a: repeat fixes how much"),
        ({"repeat": 0}, "source a: repeat must be 1 or more"),
        ({"repeat": 1.5}, "source a: repeat has a value of the wrong kind"),
        ({"gates": {"max_repeats": 0}}, "source a: gates: max_repeats must be 1 or more"),
    ],
)
def test_a_wrong_key_of_a_source_is_named_with_it(own, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_recipe(None, {"sources": {"a": {"inputs": "a.jsonl", **own}}})


def test_a_source_adds_to_mappings_and_lists_and_replaces_the_rest():
    own = {"column": {"output": "b"}, "ignore_field": "y", "system": "", "pairs": "all"}
    shared = {"column": ["input=", "output=a"], "ignore_field": ["x"], "system": "Hi."}
    recipe = load_recipe(None, {"sources": {"a": {"inputs": "a", **own}}, **shared}).of_source("a")
    assert (recipe.column, recipe.ignore_field) == ({"input": "", "output": "b"}, ("x", "y"))
    assert (recipe.system, recipe.pairs) == ("Hi.", "all")


@pytest.mark.parametrize("others", [PAGES, PAIRS, JUDGED], ids=["text", "preference", "kto"])
def test_the_remedy_for_two_tasks_gives_rows_of_both_sources(run, file, others):
    sources = {"chat": {"inputs": file("chat", [chat("Hi.", "Hello.")])}}
    sources["other"] = {"inputs": file("other", others)}
    with pytest.raises(TokenloomError, match=r"one task, but .* the source other \(") as error:
        run(sources=sources)
    keys = re.search(r"give the source other `(.*?)`", str(error.value))[1]
    sources["other"] |= yaml.safe_load(f"{{{keys}}}")
    stats = run(sources=sources).stats
    assert [it["records_kept"] for it in stats["sources"].values()] == [1, len(others)]


def test_the_remedy_for_two_tasks_in_plain_inputs(run, file):
    files = [file("sums", sums(3)), file("judged", JUDGED)]
    with pytest.raises(TokenloomError, match="add --task sft"):
        run(files)
    assert run(files, task="sft").stats["records_kept"] == 8
    with pytest.raises(TokenloomError, match="an output of its own"):
        run([file("pairs", PAIRS), file("labels", [{"text": "Good.", "label": "yes"}])])


def test_an_unknown_layout_names_the_source_and_its_columns_as_a_recipe_has_them(run, file):
    questions = [
        {"Frage": f"Was ist {n} mal zwei?", "Antwort": f"Es ist {2 * n}."} for n in range(5)
    ]
    sources = {"sums": {"inputs": file("sums", sums(3))}, "faq": {"inputs": file("faq", questions)}}
    with pytest.raises(TokenloomError, match=r"^source faq: No known layout") as error:
        run(sources=sources)
    sources["faq"]["column"] = json.loads(re.search(r"column: (\{.*\})", str(error.value))[1])
    assert Counter(row["source"] for row in rows(run(sources=sources, provenance=True)))["faq"] == 5


def test_a_recipe_stands_alone_or_after_its_flag_in_both_commands(file, tmp_path, capsys):
    copies = [{"prompt": "Say a b c d e f g h i j k:", "completion": f" {n}"} for n in "11"]
    recipe = tmp_path / "job.yaml"
    recipe.write_text(json.dumps({"inputs": file("a", copies), "tokenizer": GPT2}))
    for at, line in enumerate([["run", recipe], ["refresh", "--recipe", recipe]]):
        flags = ["--output", tmp_path / str(at), "--near-dedup", "0.8", "--json"]
        assert main(list(map(str, line + flags))) == 0
        assert json.loads(capsys.readouterr().out)["stats"]["rejected"] == {"near_duplicate": 1}
    assert main(["refresh"]) == main(["run", str(recipe), "--recipe", str(recipe)]) == 2
    errors = capsys.readouterr().err
    assert "Name a recipe" in errors and "Give one recipe" in errors
