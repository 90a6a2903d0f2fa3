import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import bucket, gs_port, s3_port  # noqa: F401
from tokenloom.pipeline import api

# Cloud clients otherwise look for credentials at the metadata address.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# With torch, transformers and Beam loaded, the default rate of collection costs a tenth.
gc.set_threshold(50_000, 10, 10)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SLOW_FIXTURES = {"data", "samples", "bucket", "gs_port", "s3_port"}


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


def folder_named_by(variable):
    folder = os.environ.get(variable)
    if not folder or not Path(folder).is_dir():
        pytest.skip(f"{variable} does not name a folder of real files")
    return Path(folder)


@pytest.fixture(scope="session")
def data():
    """The folder of real public text records, which are not ours to commit."""
    return folder_named_by("TOKENLOOM_TEST_DATA")


@pytest.fixture(scope="session")
def samples():
    """The folder of real public agent traces and images, which are not ours to commit."""
    return folder_named_by("TOKENLOOM_TEST_SAMPLES")


class InThisProcess:
    """Beam's local engine without the seconds that a new process takes to start."""

    is_local = True

    def __init__(self):
        self.titles = []
        self.is_on = True

    def warm_up(self):
        pass

    def run(self, job):
        from tokenloom.pipeline.runners.local.beam_pipeline import run_pipeline

        self.titles.append(job.title)
        run_pipeline(job, (), 1)

    def close(self):
        pass


@pytest.fixture(scope="session", autouse=True)
def shared_engine():
    """Takes every run that gives neither `workers` nor `beam_options`."""
    engine, choose = InThisProcess(), api.choose_runner

    def choose_runner(recipe, *others):
        is_own = recipe.workers or recipe.beam_options or not engine.is_on
        return choose(recipe, *others) if is_own else engine

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "choose_runner", choose_runner)
        yield engine


@pytest.fixture(autouse=True)
def in_this_process(shared_engine, request):
    """That engine, with the titles of this test's jobs. The mark `own_engine` switches it off."""
    shared_engine.titles.clear()
    shared_engine.is_on = not request.node.get_closest_marker("own_engine")
    yield shared_engine
    shared_engine.is_on = True
