"""Whole runs on workers that are threads of one process, as Flink's and Prism's are."""

import random

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from grpc._server import _Server

import tokenloom
from tests.models import BERT, SMOL
from tests.pipeline.running import rows_by_manifest, write_jsonl
from tests.reference import Reference
from tests.transforms.test_threads import new_words

THREADS = 4


@pytest.fixture
def threaded(in_this_process, monkeypatch):
    def run(job):
        options = PipelineOptions(
            [], direct_running_mode="multi_threading", direct_num_workers=THREADS
        )
        with beam.Pipeline(FnApiRunner(), options) as pipeline:
            job.graph(pipeline, THREADS)

    # Beam's servers would bind every interface.
    bind = _Server.add_insecure_port
    monkeypatch.setattr(_Server, "add_insecure_port", lambda it, _: bind(it, "localhost:0"))
    monkeypatch.setattr(in_this_process, "run", run)


@pytest.mark.parametrize(("tokenizer", "task"), [(BERT, "classify"), (SMOL, "sft")])
def test_every_row_is_the_references(threaded, tmp_path, tokenizer, task):
    chance = random.Random(0)
    texts = [new_words(chance, 40) for _ in range(2000)]
    records = [
        {"text": text, "label": len(text) % 2}
        if task == "classify"
        else {"instruction": text[:50].strip(), "output": text}
        for text in texts
    ]
    source, output = write_jsonl(tmp_path / "in.jsonl", records), tmp_path / "out"
    result = tokenloom.run(source, output=output, tokenizer=tokenizer, unit_size=10_000)
    assert result.units > 10 * THREADS
    assert result.manifest["encoder"] != "reference"
    assert not [it for it in result.warnings if "audit" in it]
    assert rows_by_manifest(output) == Reference(tokenizer, task).table(records)
