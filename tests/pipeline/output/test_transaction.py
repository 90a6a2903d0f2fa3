"""What a reader finds, and what the disk has, at each moment of publishing."""

import json
import os
import shutil
import threading
import uuid
from pathlib import Path

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import current, expected_rows, rows_by_glob, sums, write_jsonl
from tokenloom.pipeline.cli import main
from tokenloom.transforms.storage import Storage

OLD, NEW = sums(30), sums(40, start=100)


@pytest.fixture
def publish(tmp_path):
    def publish(records, command=tokenloom.run):
        source = write_jsonl(tmp_path / "in.jsonl", records)
        options = {"tokenizer": GPT2, "encoder": "reference", "unit_size": 1000}
        return command(inputs=source, output=tmp_path / "out", **options)

    return publish


@pytest.fixture
def moments(tmp_path, monkeypatch):
    """Copies of the output as a kill would leave it, after each file that `datasets` might read."""
    copies, link, one_at_a_time = [], Storage.link, threading.Lock()
    private = shutil.ignore_patterns(".tokenloom")

    def link_and_copy(storage, source, target):
        with one_at_a_time:
            link(storage, source, target)
            if not {".tokenloom", "tokenizer", "origins"} & set(Path(target).parts):
                copy = tmp_path / f"moment-{uuid.uuid4().hex}"
                copies.append(shutil.copytree(tmp_path / "out", copy, ignore=private))

    monkeypatch.setattr(Storage, "link", link_and_copy)
    return copies


def through_the_card(folder):
    import datasets

    try:
        return datasets.load_dataset(str(folder), cache_dir=f"{folder}-cache")["train"].to_list()
    except FileNotFoundError:
        return None


def test_no_reader_gets_a_mixture_or_a_part(publish, moments, gpt2, capsys):
    old, new = expected_rows(gpt2, OLD), expected_rows(gpt2, NEW)
    publish(OLD)
    assert all(through_the_card(folder) in (None, old) for folder in moments)

    moments.clear()
    publish(NEW)
    refusals = 0
    for folder in moments[:-1]:
        assert through_the_card(folder) in (old, new)
        rows = tokenloom.torch.TokenDataset(folder, cache_dir=f"{folder}-cache")
        assert [row["input_ids"].tolist() for row in rows] == [row["input_ids"] for row in old]
        assert main(["verify", str(folder)]) == 1
        capsys.readouterr()
        if main(["stats", str(folder), "--json"]):
            refusals += 1
            assert "killed" in capsys.readouterr().err
        else:
            assert json.loads(capsys.readouterr().out)["rows_written"] == len(OLD)
    assert refusals


@pytest.mark.parametrize("command", [tokenloom.run, tokenloom.refresh])
def test_all_that_the_seal_names_is_on_the_disk_before_it(publish, command, tmp_path, monkeypatch):
    out = tmp_path / "out"
    seal = out / ("manifest.json" if command is tokenloom.run else "LATEST")
    synced, synced_since, fsync = {}, set(), os.fsync

    def note(descriptor):
        fsync(descriptor)
        inode = os.fstat(descriptor).st_ino
        if seal.exists():
            synced_since.add(inode)
        else:
            synced[inode] = os.listdir(descriptor) if os.path.isdir(descriptor) else []

    monkeypatch.setattr(os, "fsync", note)
    publish(OLD, command)
    for path in {current(out), seal, *current(out).rglob("*")} - {out}:
        if ".tokenloom" not in path.parts:
            assert path.stat().st_ino in synced, path
            assert path == seal or path.name in synced[path.parent.stat().st_ino], path
    assert out.stat().st_ino in synced_since


def test_work_that_a_power_cut_emptied_is_done_again(publish, tmp_path, gpt2):
    publish(OLD)
    private = tmp_path / "out/.tokenloom"
    (private / "work").mkdir()
    for path in [private / "ledger", private / "work/journal.json", *private.glob("units/*")]:
        path.write_bytes(b"")
    assert publish(OLD).units_reused == 0
    assert rows_by_glob(tmp_path / "out") == expected_rows(gpt2, OLD)


def test_a_run_lists_its_output_once_before_the_work_and_once_after(publish, tmp_path, monkeypatch):
    listed, files_under = [], Storage.each_file_under
    monkeypatch.setattr(
        Storage, "each_file_under", lambda *given: listed.append(given[1]) or files_under(*given)
    )
    publish(OLD)
    assert listed.count(str(tmp_path / "out")) == 2
