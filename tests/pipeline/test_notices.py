"""Notes and warnings: when each is given, where it is kept, and what --strict does."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

import tokenloom
from tests.models import GPT2, SMOL
from tests.pipeline.outputs import chat
from tests.pipeline.running import ROOT, contents, rows_by_glob, sums, write_jsonl
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.notices import of_records

CHAT = {"messages": chat("Name a fruit.", "Plum.")}


@pytest.fixture
def run(tmp_path):
    def run(records, **options):
        file = write_jsonl(tmp_path / "in.jsonl", records)
        return tokenloom.run(file, **{"tokenizer": SMOL, "output": tmp_path / "out", **options})

    return run


def codes(result, level="warning"):
    return [notice["code"] for notice in result.stats["notices"] if notice["level"] == level]


def test_the_manual_lists_every_code():
    sources = "".join(file.read_text() for file in (ROOT / "pipeline").rglob("*.py"))
    given = {*re.findall(r'\b(?:note|warning)\(\s*"([a-z_]+)",', sources), *of_records._COUNTED}
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/notices.md").read_text(), re.M)
    listed = re.findall(r"`([a-z_]+)`", " ".join(first_cells))
    assert sorted(listed) == sorted(given)


def test_a_notice_is_in_the_statistics_the_report_and_the_last_lines(tmp_path, capsys):
    file = write_jsonl(tmp_path / "in.jsonl", [CHAT | {"sample_weight": 3, "constraint": "x"}])
    line = ["run", str(file), "--tokenizer", GPT2, "--output", str(tmp_path / "out")]
    assert main(line) == 0
    shown = capsys.readouterr().out
    notices = json.loads((tmp_path / "out/stats.json").read_text())["notices"]
    assert [it["code"] for it in notices] == [
        "built_in_template",
        "eos_pads",
        "unread_training_field",
    ]
    assert all(notice["message"] in shown for notice in notices)
    assert re.match(r"Warning .*: sample_weight\. ", shown.splitlines()[-2])
    assert "what is trained: sample_weight." in (tmp_path / "out/report.html").read_text()
    # Nothing changed, and the warning still holds.
    assert main(line) == 0
    assert notices[-1]["message"] in capsys.readouterr().out


def test_strict_publishes_nothing_on_a_warning_and_lets_a_note_pass(run, tmp_path):
    assert codes(run([CHAT], tokenizer=GPT2, strict=True), "note")
    before = contents(tmp_path / "out")
    marked = [CHAT | {"lossScale": 2}]
    with pytest.raises(tokenloom.TokenloomError, match=r"--strict .*lossScale.*Nothing was publ"):
        run(marked, strict=True)
    assert contents(tmp_path / "out") == before

    run(marked)
    with pytest.raises(tokenloom.TokenloomError, match="--strict"):
        run(marked, strict=True)
    assert run(marked, strict=True, ignore_field="lossScale").warnings == ()


def test_string_prompts_under_an_instruct_tokenizer_are_warned_of_with_a_remedy_that_works(run):
    records = [record | {"system": "Be exact."} for record in sums(3)]
    result = run(records)
    assert codes(result) == ["unused_system", "no_chat_template"]
    assert "3 records" in result.warnings[1]
    result = run(records, column=re.search(r"--column (\S+)\.$", result.warnings[1])[1])
    assert (codes(result), result.stats["templated"]) == ([], 3)


@pytest.mark.parametrize(
    ("tokenizer", "prompt"),
    [(GPT2, "Hi:"), (SMOL, "<|im_start|>assistant\n")],
    ids=["base", "rendered"],
)
def test_string_prompts_that_need_no_template_are_not(run, tokenizer, prompt):
    assert codes(run([{"prompt": prompt, "completion": "Hello."}], tokenizer=tokenizer)) == []


@pytest.mark.parametrize(
    ("record", "code"),
    [
        ({"question": "Which?", "choices": ["Plum", "Fig"], "answer": 1}, "unused_text"),
        ({"text": "A long story.", "summary": "Short."}, "unused_text"),
        (CHAT | {"Output": "Another answer."}, "unused_text"),
        ({"messages": [it | {"skip": True} for it in CHAT["messages"]]}, "unread_training_field"),
        (CHAT | {"answer": "4", "skip": False}, None),
    ],
)
def test_an_unused_field_that_changes_the_meaning_is_warned_of(run, record, code):
    assert codes(run([record])) == ([code] if code else [])


def test_a_picture_in_a_parquet_column_of_any_name_rejects_its_chat(tmp_path):
    records = [CHAT | {"source": name} for name in ("web", "coco/1.png")]
    pq.write_table(pa.Table.from_pylist(records), file := tmp_path / "in.parquet")
    result = tokenloom.run(file, tokenizer=SMOL, output=tmp_path / "out", max_reject_rate=1)
    assert result.stats["rejected"] == {"unsupported_media": 1}


def test_a_repeated_header_is_noted(tmp_path):
    (tmp_path / "in.csv").write_text("question,answer\nWhy?,So.\nquestion,answer\nHow?,Thus.\n")
    result = tokenloom.run(tmp_path / "in.csv", tokenizer=SMOL, output=tmp_path / "out")
    assert (codes(result, "note"), result.stats["rows_written"]) == (["repeated_header"], 2)


def test_an_end_of_turn_that_generation_ignores_is_warned_of(run, tmp_path):
    AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder := tmp_path / "model")
    (folder / "generation_config.json").write_text('{"eos_token_id": [0]}')
    result = run([CHAT], tokenizer=folder)
    assert codes(result) == ["generation_does_not_stop"]
    assert "<|im_end|>" in result.warnings[0]
    assert codes(run([CHAT])) == []


def test_an_added_token_is_one_token_in_the_data_and_in_the_saved_tokenizer(run, tmp_path):
    messages = chat("Use <tool>.", "<tool>add</tool> gives 4.")
    result = run([{"messages": messages}], add_token=["<tool>", "</tool>"])
    by_hand = AutoTokenizer.from_pretrained(SMOL)
    by_hand.add_tokens(["<tool>", "</tool>"], special_tokens=True)
    expected = by_hand.apply_chat_template(messages, return_dict=False)
    assert expected.count(49152) == 2
    assert rows_by_glob(tmp_path / "out")[0]["input_ids"] == expected
    saved = AutoTokenizer.from_pretrained(tmp_path / "out/tokenizer")
    assert saved.apply_chat_template(messages, return_dict=False) == expected
    assert {49152, 49153} <= set(saved.all_special_ids)
    assert "resize_token_embeddings" in result.notes[0]
