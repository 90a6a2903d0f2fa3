import pytest

from tests.models import ROBERTA, T5
from tests.reference import load_tokenizer
from tokenloom.transforms.encoders.reference import ReferenceEncoder


def test_a_token_begins_at_its_space_although_the_post_processor_trims_it():
    encoder = ReferenceEncoder(load_tokenizer(ROBERTA).backend_tokenizer.to_str())
    encoded = encoder.encode(["a plum", ""], [(0, 1, 2, 6), (0,)])
    assert (encoded.ended[0].tolist(), encoded.ended[1].tolist()) == ([0, 1, 1, 2], [0])
    assert encoded.begun[0].tolist() == [0, 1, 2, 2]


@pytest.mark.parametrize(
    "name", [T5, pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.slow)]
)
def test_unigram_splits_a_run_of_one_character_as_auto_tokenizer_does(name):
    """Such a run has several splits of the same score, so rounding decides."""
    tokenizer = load_tokenizer(name)
    texts = [character * count for character in "-.=_*0az!" for count in range(2, 40)]
    encoder = ReferenceEncoder(tokenizer.backend_tokenizer.to_str())
    found = encoder.encode(texts, [()] * len(texts)).ids.to_arrow().to_pylist()
    assert found == tokenizer(texts, add_special_tokens=False)["input_ids"]
