import pytest

from tests.models import GPT2
from tokenloom.pipeline import api


class InThisProcess:
    """Beam's local engine without the seconds that a new process takes to start."""

    is_local = True

    def __init__(self):
        self.titles = []

    def warm_up(self):
        pass

    def run(self, job):
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        self.titles.append(job.title)
        with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
            job.graph(pipeline, 1)

    def close(self):
        pass


@pytest.fixture
def in_this_process(monkeypatch):
    """The engine of every run that does not ask for `workers`."""
    engine, choose = InThisProcess(), api.choose_runner

    def choose_runner(recipe, *others):
        return choose(recipe, *others) if recipe.workers else engine

    monkeypatch.setattr(api, "choose_runner", choose_runner)
    return engine


@pytest.fixture(scope="session")
def gpt2():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(GPT2)
