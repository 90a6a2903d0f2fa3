import pytest

import tokenloom
from tests.corpus import OPTIONS, input_files, write_files
from tests.models import GPT2
from tests.training import tokenizer_of

# test_cloud.py, test_flink.py and .ci/check-launch run these, with what they need.
collect_ignore_glob = ["*_checks.py", "dataflow_mock.py", "cluster"]


def cut_archive():
    """Its damage lies beyond what the driver samples, so only a worker meets it."""
    return (input_files()["b.jsonl.gz"] * 100)[:-20]


@pytest.fixture(scope="package")
def baseline(tmp_path_factory):
    """A folder with the input as `in`, the `tokenizer`, and a local run's output as `out`."""
    folder = tmp_path_factory.mktemp("baseline")
    inputs = write_files(folder / "in", input_files())
    tokenizer_of(GPT2).save_pretrained(folder / "tokenizer")
    tokenloom.run(inputs, tokenizer=folder / "tokenizer", output=folder / "out", **OPTIONS)
    return folder
