import pytest

from tests.transforms.encoders.families import random_texts
from tokenloom.transforms.postprocess.sidecars.ngrams import HashedWords, words_of

ODD = [" ,", "A\x1cb_c <\u0338 J\u030c", "鸭蛋's", "a=\u0301\u0338b", "I\u0307 .\u0301A ½ ⑴x ΐ"]


@pytest.mark.slow
@pytest.mark.parametrize("extra", [[], [""], ODD])
def test_words_that_arrow_splits_hash_as_those_that_python_splits(extra):
    for texts in extra, [*random_texts(500), *extra]:
        found, expected = HashedWords.of_texts(texts), HashedWords.of_words(map(words_of, texts))
        assert found.lengths.tolist() == expected.lengths.tolist()
        assert found.grams(1)[0].tolist() == expected.grams(1)[0].tolist()
