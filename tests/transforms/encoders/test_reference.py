from tests.models import ROBERTA
from tests.reference import load_tokenizer
from tokenloom.transforms.encoders.reference import ReferenceEncoder


def test_a_token_begins_at_its_space_although_the_post_processor_trims_it():
    encoder = ReferenceEncoder(load_tokenizer(ROBERTA).backend_tokenizer.to_str())
    encoded = encoder.encode(["a plum", ""], [(0, 1, 2, 6), (0,)])
    assert (encoded.ended[0].tolist(), encoded.ended[1].tolist()) == ([0, 1, 1, 2], [0])
    assert encoded.begun[0].tolist() == [0, 1, 2, 2]
