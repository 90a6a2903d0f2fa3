import pytest

import tokenloom
from tests.corpus import OPTIONS, input_files, write_files
from tests.models import GPT2

# test_cloud.py and .ci/check-launch run these, with the libraries and tools that they need.
collect_ignore = ["cloud_checks.py", "dataflow_mock.py", "heavy_checks.py", "cluster"]


@pytest.fixture(scope="package")
def baseline(tmp_path_factory):
    """A folder with the input as `in` and a local run's output as `out`."""
    folder = tmp_path_factory.mktemp("baseline")
    inputs = write_files(folder / "in", input_files())
    tokenloom.run(inputs, tokenizer=GPT2, output=folder / "out", **OPTIONS)
    return folder
