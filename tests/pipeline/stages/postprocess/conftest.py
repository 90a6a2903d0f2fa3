import pytest

import tokenloom
from tests.models import GPT2


@pytest.fixture
def engine(in_this_process):
    return in_this_process


@pytest.fixture
def run(engine, tmp_path):
    """`tokenloom.run` into tmp_path/out. With `workers`, in processes as for a user."""

    def run(inputs=None, command=tokenloom.run, **options):
        engine.titles.clear()
        defaults = {"tokenizer": GPT2, "output": tmp_path / "out"}
        return command(inputs=inputs, **(defaults | options))

    return run
