"""Each error of the layouts and the readers that suggests an option: following it gives rows."""

import gzip
import json
import shlex

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import SMOL
from tests.pipeline.running import write_jsonl
from tests.transforms.normalize.reading import ASK, FIG, PLUM
from tokenloom.pipeline.cli import main

Q, CHAT = ASK["content"], {"messages": [ASK, PLUM]}
QA, LONG = {"question": Q, "answer": "Plum."}, {"messages": [ASK, FIG, ASK, PLUM]}
NODE = {"text": Q, "role": "prompter", "parent_id": None, "message_tree_id": "t"}
TREE = {"text": Q, "role": "prompter", "replies": [PLUM]}
MANY = {"question": Q, "responses": list(map(str, range(65))), "scores": list(range(65))}
EXCHANGE = {"user": Q, "assistant": "Plum.", "source": "a quiz"}
# The records, the options that fail, what the message suggests, and that as options if it differs.
CASES = [
    ([{"Frage": Q, "Antwort": "Plum."}], "", "--column instruction=Frage --column output=Antwort"),
    ([{"traj": [ASK, PLUM]}], "", "--column messages=traj"),
    ([{"question": Q}], "", "--task prompt"),
    ([{"text": Q}], "--task sft", "--task text"),
    ([QA | {"passage": "a"}], "--column input=pasage", "--column input=passage"),
    ([QA, QA, QA | {"label": False}], "", "--task sft"),
    ([{"task": Q, "chosen": "Plum.", "rejected": "Fig."}], "", "--column instruction=", "task"),
    ([{"prompt": "", "completion": "Plum."}], "", "--task text", " --column text=completion"),
    ([{"question": Q, "answer": {"text": "Plum."}}], "", "--column", " output=answer.text"),
    (
        [{"input": {"log": [ASK]}, "chosen": [PLUM], "rejected": [FIG]}],
        "",
        "--column",
        " messages=input.log",
    ),
    (
        [{"question": Q, "responses": ["a", "b"], "votes": [1, 2]}],
        "--task preference",
        "--column scores=",
        "votes",
    ),
    ([MANY], "--pairs all", "--pairs best_worst"),
    ([LONG], "--task seq2seq", "--task sft"),
    ([NODE], "", "--task text --ignore-field role"),
    ([NODE], "--task sft", "--task text --ignore-field role"),
    ([TREE], "--task text", "--task sft"),
    ([TREE], "--task text", "--task text --ignore-field replies"),
    ([CHAT | {"audio": "a.wav"}], "", "--ignore-field audio"),
    ([CHAT | {"audio": "a.wav"}], "", "--column media="),
    ([{"messages": [ASK | {"train": True}, PLUM]}], "", "--ignore-field 'messages[].train'"),
    ([{"prompt": Q}, {"prompt": [ASK]}], "--task prompt", "--column instruction=prompt"),
    ([{"prompt": Q}] * 2 + [{"prompt": [ASK]}], "--task prompt", "--column instruction=prompt"),
    ([QA], "--max-record-size 20", "--max-record-size", " 1000"),
    ([{"texts": [EXCHANGE]}] * 2, "", "--column messages=texts"),
    ([{"data": {"rounds": [QA, EXCHANGE]}}], "", "--column messages=data.rounds"),
    (
        [{"texts": [EXCHANGE], "images": ["a.png"]}],
        "",
        "--column messages=texts",
        " --column media=",
    ),
    ([{"question": Q, "answers": ["a", "b"]}], "", "--set", " 'answer={{ answers[0] }}'"),
    ([{"links": Q, "rechts": "Plum."}], "", "--column", " prompt=links --column completion=rechts"),
]


@pytest.fixture
def follow(tmp_path, capsys):
    def run(file, options):
        line = ["run", str(file), "--tokenizer", SMOL, "--output", str(tmp_path / "out")]
        return main([*line, *shlex.split(options)]), "".join(capsys.readouterr())

    def follow(file, options, suggested, rest=""):
        status, said = run(file, options)
        assert status and suggested in " ".join(said.split())
        # A later --column for a role is refused, so the misspelt one goes.
        kept = "" if options.startswith("--column") else options
        status, said = run(file, f"{kept} {suggested}{rest}")
        stats = json.loads((tmp_path / "out/stats.json").read_text()) if not status else said
        assert not status and stats["rows_written"] and not stats["rejected"], stats

    return follow


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[2])
def test_the_option_that_a_record_is_refused_with_gives_rows(follow, tmp_path, case):
    follow(write_jsonl(tmp_path / "in.jsonl", case[0]), *case[1:])


@pytest.mark.parametrize("sound", [0, 1])
def test_a_flag_is_set_off_from_the_sentence_after_it(tmp_path, sound):
    file = write_jsonl(tmp_path / "in.jsonl", [CHAT] * sound + [CHAT | {"image": "a.png"}])
    with pytest.raises(tokenloom.TokenloomError, match="add --column media= — Nothing was"):
        tokenloom.run(file, tokenizer=SMOL, output=tmp_path / "out")


def test_the_options_that_a_file_is_refused_with_give_rows(follow, tmp_path):
    (packed := tmp_path / "in.gz").write_bytes(gzip.compress(b"Plums are ripe.\n" * 500))
    follow(packed, "--max-decompressed-size 1000", "--max-decompressed-size", " 100000")
    book = openpyxl.Workbook()
    for sheet in book.active, book.create_sheet("Other"):
        sheet.append(list(QA))
        sheet.append(list(QA.values()))
    book.save(tmp_path / "in.xlsx")
    follow(tmp_path / "in.xlsx", "", "--sheet", " Other")


@pytest.mark.parametrize("notes", [b"\xff", b"long " * 500], ids=["broken", "long"])
def test_a_faulty_column_that_no_layout_reads_can_be_ignored(follow, tmp_path, notes):
    table = pa.Table.from_pylist([QA, QA])
    table = table.append_column("notes", pa.array([b"ok", notes]).view(pa.string()))
    pq.write_table(table, file := tmp_path / "in.parquet")
    follow(file, "--max-record-size 1000", "--ignore-field notes")
