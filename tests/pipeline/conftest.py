import pytest

from tests.models import GPT2


@pytest.fixture(scope="session")
def gpt2():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(GPT2)
