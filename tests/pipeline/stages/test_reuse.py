"""Reuse: what is redone, and that nothing stale survives."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

import tokenloom
from tests.models import GPT2, SMOL
from tests.pipeline.running import contents, expected_rows, rejects, rows_by_glob, sums, write_jsonl
from tokenloom.pipeline.runners.local.runner import LocalRunner


@pytest.fixture
def run(tmp_path):
    def run(**options):
        defaults = {"tokenizer": GPT2, "unit_size": 2000, "encoder": "reference"}
        return tokenloom.run(tmp_path / "in", output=tmp_path / "out", **defaults | options)

    write_jsonl(tmp_path / "in/b.jsonl", sums(200))
    return run


def test_with_nothing_changed_no_pipeline_starts_and_no_file_is_touched(
    run, tmp_path, monkeypatch, in_this_process
):
    write_jsonl(tmp_path / "in/empty.jsonl", [])
    first = run(max_length="p99")
    before = contents(tmp_path / "out")
    in_this_process.is_on = False
    monkeypatch.setattr(LocalRunner, "warm_up", lambda self: pytest.fail("the engine started"))
    again = run(max_length="p99")
    assert (first.changed, first.units_reused) == (True, 0)
    assert (again.changed, again.units_reused) == (False, first.units)
    assert contents(tmp_path / "out") == before


def test_a_source_of_few_units_is_cut_finer_whatever_its_history(run, tmp_path):
    def padded(name, mebibytes):
        lines = (json.dumps(it).ljust((1 << 16) - 1) + "\n" for it in sums(16 * mebibytes))
        (tmp_path / "in" / name).write_text("".join(lines))

    default = {"unit_size": None}
    padded("b.jsonl", 12)
    assert run(**default).units == 1
    padded("c.jsonl", 6)
    grown = run(**default)
    assert (grown.units, grown.stats["rows_written"]) == (3, 16 * 18)
    assert run(unit_size=15 << 20).units == 2


def test_appending_redoes_the_tail_and_a_new_file_only_itself(run, tmp_path, gpt2):
    units = run().units
    write_jsonl(tmp_path / "in/b.jsonl", [*sums(203), {"prompt": "a", "completion": ""}])
    assert run().units_reused == units - 1 > 2

    write_jsonl(tmp_path / "in/a.jsonl", sums(3, start=900))
    result = run()
    assert result.units_reused == result.units - 1
    assert rows_by_glob(tmp_path / "out") == expected_rows(gpt2, sums(3, start=900) + sums(203))
    assert [reject["line"] for reject in rejects(tmp_path / "out")] == [204]

    shutil.move(tmp_path / "out", tmp_path / "reused")
    assert run().stats == result.stats


def test_an_edit_that_keeps_size_and_time_is_noticed_as_is_one_of_the_template(run, tmp_path):
    from transformers import AutoTokenizer

    def texts():
        rows = rows_by_glob(tmp_path / "out")
        return AutoTokenizer.from_pretrained(SMOL).batch_decode([row["input_ids"] for row in rows])

    source, template = tmp_path / "in/b.jsonl", tmp_path / "chat.jinja"
    template.write_text(AutoTokenizer.from_pretrained(SMOL).chat_template)
    write_jsonl(source, [{"instruction": "Name a fruit.", "output": "Plum."}])
    run(tokenizer=SMOL, chat_template=template)

    for file, old, new in (source, "Plum.", "Pear."), (template, "helpful", "careful"):
        assert old in texts()[0]
        status = file.stat()
        file.write_text(file.read_text().replace(old, new))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        run(tokenizer=SMOL, chat_template=template)
        assert [(new in text, old in text) for text in texts()] == [(True, False)]


def test_the_order_of_keys_inside_a_template_argument_counts(run, tmp_path):
    from transformers import AutoTokenizer

    tokenizer, template = AutoTokenizer.from_pretrained(SMOL), tmp_path / "chat.jinja"
    template.write_text("{{ facts | tojson }}" + tokenizer.chat_template)
    write_jsonl(tmp_path / "in/b.jsonl", [{"instruction": "Name a fruit.", "output": "Plum."}])
    for facts in {"a": 1, "b": 2}, {"b": 2, "a": 1}:
        run(tokenizer=SMOL, chat_template=template, template_arguments={"facts": facts})
        (row,) = rows_by_glob(tmp_path / "out")
        assert tokenizer.decode(row["input_ids"]).startswith(json.dumps(facts))


def test_missing_and_damaged_files_are_made_again(run, tmp_path):
    units = run().units
    before = contents(tmp_path / "out")
    missing, damaged, *_ = sorted(tmp_path.glob("out/data/*"))
    missing.unlink()
    status, data = damaged.stat(), bytearray(damaged.read_bytes())
    data[50] ^= 1
    damaged.write_bytes(data)
    os.utime(damaged, ns=(status.st_atime_ns, status.st_mtime_ns))
    (tmp_path / "out/stats.json").write_text("{")
    result = run()
    assert result.units_reused == units - 2
    assert {"edit_overwritten", "work_redone"} <= {it["code"] for it in result.stats["notices"]}
    assert any("stats.json had been changed" in note for note in result.notes)
    after = contents(tmp_path / "out")
    assert after.keys() == before.keys()
    tell_of_it = {"manifest.json", "stats.json", "report.html"}
    assert {path for path in before if before[path] != after[path]} == tell_of_it

    for lost in ("manifest.json", ".tokenloom/ledger"):
        (tmp_path / "out" / lost).unlink()
        run()
        assert contents(tmp_path / "out") == before


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[random.Random(path.suffix).randrange(len(data))] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: path.write_bytes(b"")])
def test_damaged_work_of_every_kind_is_redone_with_a_notice(run, tmp_path, damage):
    records = [it if n % 10 else it | {"completion": ""} for n, it in enumerate(sums(400))]
    write_jsonl(tmp_path / "in/b.jsonl", records)
    options = {"shuffle": True, "max_reject_rate": 1}
    units, before = run(**options).units, contents(tmp_path / "out", private=True)
    keys = sorted(path.stem for path in tmp_path.glob("out/.tokenloom/units/*.rejects"))
    kinds = sorted(path.suffix for path in tmp_path.glob(f"out/.tokenloom/units/{keys[0]}.*"))
    assert len(kinds) == 6 < len(keys)
    for key, kind in zip(keys, kinds, strict=False):
        damage(tmp_path / f"out/.tokenloom/units/{key}{kind}")
    result = run(**options)
    assert (result.changed, result.units_reused) == (False, units - 6)
    assert "6 damaged or missing files" in result.notes[-1]

    damage(tmp_path / "out/.tokenloom/ledger")
    result = run(**options)
    assert result.units_reused == units
    assert "1 damaged or missing file: .tokenloom/ledger" in result.notes[-1]
    after = contents(tmp_path / "out", private=True)
    assert {path for path in before if before[path] != after[path]} <= {".tokenloom/ledger"}
    assert not any("damaged" in note for note in run(**options).notes)


def test_work_outlasts_switching_postprocessing_on_and_off(run):
    units = run().units
    for shuffle in (True, False):
        result = run(shuffle=shuffle)
        assert (result.changed, result.units_reused) == (True, units)


def test_files_that_no_manifest_listed_are_left_alone(run, tmp_path):
    run()
    (tmp_path / "out/data/notes.txt").write_text("mine")
    shutil.copytree(tmp_path / "out/.tokenloom", tmp_path / "out/nested/.tokenloom")
    (tmp_path / "out/shop.receipt").write_text("mine too")
    run(format="arrow")
    assert [path.name for path in tmp_path.glob("out/data/*")] == ["notes.txt"]

    manifest = tmp_path / "out/manifest.json"
    manifest.write_text(manifest.read_text().replace('"stats.json"', '"../in/b.jsonl"'))
    with pytest.raises(tokenloom.TokenloomError, match="damaged"):
        run()
    assert (tmp_path / "in/b.jsonl").exists()
