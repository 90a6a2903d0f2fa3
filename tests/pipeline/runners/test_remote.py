"""Graphs for a remote engine, run here by Beam's own engine."""

import dataclasses
import os
import pickle
import random
from functools import partial

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from tokenloom.pipeline.runners import long_lists
from tokenloom.pipeline.runners.job import JobResults
from tokenloom.pipeline.runners.long_lists import StoredValue, keys_for_workers
from tokenloom.pipeline.runners.remote import worker_setup
from tokenloom.pipeline.runners.remote.failures import in_one_line
from tokenloom.pipeline.runners.remote.pipeline import RemotePipeline
from tokenloom.pipeline.runners.remote.worker_setup import WorkerSetup
from tokenloom.transforms.beam.steps import step
from tokenloom.transforms.beam.write import Save
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage


@pytest.fixture
def results(tmp_path):
    return JobResults(str(tmp_path), Storage())


def elsewhere(**changes):
    """As a worker in another process gets it."""
    return dataclasses.replace(WorkerSetup.of_this_driver(None), driver="another", **changes)


def keys_not_among(keys, known, results, setup):
    pipeline = RemotePipeline(PipelineOptions(runner="FnApiRunner"), results, setup)
    known = keys_for_workers(known, results)
    new = pipeline | beam.Create(keys) | step(lambda key: [] if key in known else [key])
    {"new": new} | Save(results.storage, results.folder)
    return pipeline


def test_long_lists_reach_the_workers_whole_and_add_nothing_to_the_graph(results, monkeypatch):
    monkeypatch.setattr(long_lists, "_CHUNK", 700)
    chance = random.Random(0)
    keys = [chance.randbytes(16).hex() for _ in range(5000)]
    build = partial(keys_not_among, results=results, setup=elsewhere())
    few, many = build(keys[:200], keys[:150]), build(keys, keys[::2])

    assert many.to_runner_api().ByteSize() < few.to_runner_api().ByteSize() + 1000
    many.run()
    assert sorted(results.read("new", list[str])) == sorted(keys[1::2])


def test_a_stored_list_that_was_replaced_is_not_unpickled(results):
    stored = StoredValue.write([1], results)
    results.storage.write(stored.url, pickle.dumps([2]))
    with pytest.raises(TokenloomError, match="was changed while the job ran"):
        stored.read(results)


@pytest.mark.parametrize("name", ["tokenizers", "tokenloom", "apache-beam", "Python"])
def test_a_worker_with_another_version_refuses_the_job(results, name):
    versions = dict(elsewhere().versions)
    setup = elsewhere(versions=tuple({**versions, name: "0.0"}.items()))
    message = f"A worker has {name} {versions[name]} where the driver has 0.0, so"
    with pytest.raises(Exception, match=message):
        keys_not_among(["a"], [], results, setup).run()


@pytest.mark.parametrize("name", ["aiohttp", "fsspec", "gcsfs", "requests", "s3fs"])
def test_a_worker_may_have_another_storage_client(name, monkeypatch):
    sent, installed = pickle.dumps(elsewhere()), worker_setup.installed_version
    worker_setup._set_up.cache_clear()
    monkeypatch.setattr(
        worker_setup, "installed_version", lambda it: "0.0" if it == name else installed(it)
    )
    assert pickle.loads(sent).driver == "another"


def test_a_worker_takes_the_hub_token_from_the_secret_and_the_driver_keeps_its_own(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "the driver's")
    monkeypatch.setattr(worker_setup, "read_secret", lambda name: f"value of {name}")
    pickle.loads(pickle.dumps(WorkerSetup.of_this_driver("secret")))
    assert os.environ["HF_TOKEN"] == "the driver's"
    pickle.loads(pickle.dumps(elsewhere(hub_token_secret="secret")))
    assert os.environ["HF_TOKEN"] == "value of secret"


def test_a_worker_without_our_modules_is_told_which_image_to_use():
    error = RuntimeError("ModuleNotFoundError: No module named 'tokenloom.pipeline.runners'")
    assert "lack this version of tokenloom" in in_one_line(error, "Flink")
