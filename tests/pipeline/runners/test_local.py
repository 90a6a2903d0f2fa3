import os

import psutil
import pytest

import tokenloom
from tests.corpus import OPTIONS, input_files, outcome, write_files
from tests.models import GPT2, SMOL3
from tests.pipeline.running import rows_by_manifest, sums, write_jsonl
from tests.reference import Reference
from tokenloom.pipeline.options.recipe import MIB
from tokenloom.pipeline.runners import count_workers, patches
from tokenloom.pipeline.runners.local import runner
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import File
from tokenloom.transforms.units import Input


@pytest.fixture
def workers_seen(monkeypatch):
    """The command line of each process that the engine has started, as it is closed."""
    seen, close = [], runner.LocalRunner.close

    def look_and_close(self):
        if self._engine:
            children = psutil.Process(self._engine.pid).children()
            seen.append([" ".join(child.cmdline()) for child in children])
        close(self)

    monkeypatch.setattr(runner.LocalRunner, "close", look_and_close)
    return seen


def test_spawned_workers_give_the_same_rows_and_a_small_change_starts_none(
    tmp_path, monkeypatch, workers_seen
):
    inputs = write_files(tmp_path / "in", input_files())
    options = {**OPTIONS, "tokenizer": GPT2}
    monkeypatch.setenv("TOKENLOOM_START_METHOD", "spawn")
    tokenloom.run(inputs, output=tmp_path / "spawned", workers=2, **options)
    write_files(inputs, {"z.jsonl": b'{"prompt": "One", "completion": " more"}\n'})
    tokenloom.run(inputs, output=tmp_path / "spawned", workers=2, **options)

    assert [sum("spawn_main" in line for line in lines) for lines in workers_seen] == [2, 0]
    tokenloom.run(inputs, output=tmp_path / "one", **options)
    assert outcome(tmp_path / "spawned") == outcome(tmp_path / "one")


@pytest.mark.own_engine
def test_workers_that_were_forked_with_the_vocabulary_can_use_threads(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenloom.pipeline.runners.usable_cores", lambda: 8)
    records = sums(40)
    source = write_jsonl(tmp_path / "in.jsonl", records)
    options = {
        "tokenizer": GPT2,
        "encoder": "reference",
        "unit_size": source.stat().st_size * 2 // 5,
    }
    assert tokenloom.run(source, output=tmp_path / "out", **options).units > 1
    assert rows_by_manifest(tmp_path / "out") == Reference(GPT2, "sft").table(records)


def test_a_small_input_does_not_wait_for_the_fast_encoder_of_a_large_vocabulary(tmp_path):
    def encoder_for(text):
        source = write_jsonl(tmp_path / "in.jsonl", [{"text": text}] * 50)
        return tokenloom.run(source, output=tmp_path / "out", tokenizer=SMOL3).manifest["encoder"]

    assert [encoder_for("Plum. " * times) for times in (100, 10_000)] == ["reference", "gigatoken"]


@pytest.mark.parametrize(("platform", "method"), [("darwin", "spawn"), ("linux", "fork")])
def test_macos_does_not_fork(monkeypatch, platform, method):
    monkeypatch.setattr("sys.platform", platform)
    assert runner.start_method() == method
    monkeypatch.setenv("TOKENLOOM_START_METHOD", "spoon")
    with pytest.raises(UsageError, match="fork or spawn"):
        runner.start_method()


@pytest.mark.parametrize(
    ("sizes", "asked", "expected"),
    [
        ({"a.jsonl": 15}, None, 1),
        ({"a.jsonl": 15}, 8, 1),
        ({"a.jsonl": 33}, None, 3),
        ({"a.jsonl": 1, "b.csv": 1}, None, 1),
        ({"a.jsonl": 1, "b.csv": 1}, 8, 2),
        ({"a.jsonl.gz": 15}, 8, 8),
        ({"a.jsonl": 5000}, None, 16),
        ({}, 8, 1),
    ],
)
def test_no_more_workers_start_than_there_are_units(monkeypatch, sizes, asked, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    inputs = [Input(0, File(name, size * MIB, None), {}) for name, size in sizes.items()]
    assert count_workers(inputs, 16 * MIB, asked) == expected


def test_a_beam_without_a_private_part_is_named(monkeypatch):
    monkeypatch.delattr("apache_beam.options.pipeline_options._BeamArgumentParser")
    with pytest.raises(TokenloomError, match=r"_BeamArgumentParser.*apache-beam 2\.78"):
        patches.parser_of_beams_flags()
