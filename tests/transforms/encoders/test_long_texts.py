import pytest

from tests.transforms.encoders.families import (
    added_tokens,
    as_lists,
    encoders_of,
    random_boundaries,
    random_texts,
)
from tokenloom.transforms.encoders import loading, long_texts
from tokenloom.transforms.encoders.loading import TextEncoder

PROSE = "A plum is a fruit, and 12 of them are a dozen.\n" * 200
RUNS = ["a" * 9001, "7" * 9001, " " * 9001, "梨和李子。" * 1800, f"a{chr(0) * 5000}b {PROSE}"]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(long_texts, "WINDOW", 2000)
    monkeypatch.setattr(long_texts, "_OVERLAP", 200)
    monkeypatch.setattr(loading, "_MOST_CHARACTERS", 20_000)


@pytest.mark.parametrize("family", ["gpt2", "mistral", "llama", "bert", "t5"])
@pytest.mark.parametrize("choice", ["fast", "reference"])
@pytest.mark.slow
def test_a_long_text_has_the_ids_and_positions_that_it_has_as_a_whole(family, choice):
    encoders = encoders_of(family)
    noise = "".join(random_texts(500, added_tokens(encoders)))
    texts = ["short", PROSE, noise, "", *RUNS]
    boundaries = [
        [0, *row, len(it)] for it, row in zip(texts, random_boundaries(texts, 300), strict=True)
    ]
    encoder = TextEncoder(None, encoders, getattr(encoders, choice))
    found = encoder.encode(texts, boundaries, [()] * len(texts))
    assert as_lists(found) == as_lists(encoders.reference.encode(texts, boundaries))


@pytest.mark.parametrize("family", ["gpt2", "mistral", "bert", "t5"])
def test_prose_is_never_encoded_whole(family):
    reference, sizes = encoders_of(family).reference, []

    def encode(texts, boundaries, _):
        sizes.extend(map(len, texts))
        return reference.encode(texts, boundaries)

    long_texts.encode_in_windows(encode, PROSE, [], [], whole_words=family == "t5")
    assert max(sizes) == long_texts.WINDOW
    assert sum(sizes) < 1.6 * len(PROSE)


def test_control_strings_stay_text_in_every_window():
    encoders = encoders_of("bert")
    text, literal = "Is [SEP] an end? " * 500, [(3000, 6000)]
    found = TextEncoder(None, encoders, encoders.fast).encode([text], [(7000,)], [literal])
    assert found.equals(encoders.literal.encode([(text, (7000,), literal)]))
