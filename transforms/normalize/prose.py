"""Tells running text from ids, URLs, dates and tags."""

import functools
import re
from collections.abc import Sequence

# Scripts without spaces between words: Chinese and Japanese, then Thai, Lao, Burmese and Khmer.
_HAN_AND_KANA = "[\u3040-\u30ff\u3400-\u9fff]"
_UNSPACED = re.compile(
    f"(?:{_HAN_AND_KANA}[^/]{{0,4}}?){{12}}|{_HAN_AND_KANA}{{3}}[。？！]"
    "|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{30}"
)
_LETTER = re.compile(r"[^\W\d_]")
_NOT_IN_A_WORD = re.compile(r"[\d/@]")
# Not the dot of "a.m.", "et al." or "etc."
_END_OF_A_SENTENCE = re.compile(r"(?<!\.\w)(?<!^al)(?<!^etc)[.?!…؟।][\"'”’)\]*]*$")
_ENOUGH_WORDS = 6
# In words, and in letters: a name leaves "of" and "the" in lower case.
_LONGEST_NAME, _LONGEST_SMALL_WORD = 12, 3
_CHARACTERS_LOOKED_AT = 2000


def is_running_text(text: str) -> bool:
    """Whether it has six words, or is a shorter sentence.

    >>> [is_running_text(it) for it in ("Be brief.", "how do I reset my pin", "泳池九点开门。")]
    [True, True, True]
    >>> [is_running_text(it) for it in ("Acme Inc.", "high school maths", "Sat, 26 Dec 2026 GMT")]
    [False, False, False]
    """
    return (" " in text or not text.isascii()) and _is_running(text[:_CHARACTERS_LOOKED_AT])


@functools.lru_cache(maxsize=256)
def _is_running(text: str) -> bool:
    if not text.isascii() and _UNSPACED.search(text):
        return True
    tokens = text.split()
    words = [it for it in tokens if _LETTER.search(it) and not _NOT_IN_A_WORD.search(it)]
    is_sentence = len(words) > 1 and _ends_a_sentence(tokens[-1])
    if len(words) >= _ENOUGH_WORDS:
        is_list_of_tags = 2 * sum(it[-1] in ",;|" for it in words) >= len(words)
        return is_sentence or not (is_list_of_tags or _is_a_name(tokens))
    # Code has few words, but several lines.
    if len(tokens) >= _ENOUGH_WORDS and len(words) > 2 and "\n" in text.strip():
        return True
    return is_sentence and not all(word[0].isupper() for word in words)


def as_sentence(items: Sequence[object]) -> str:
    """The text of a list of words that ends as a sentence does. Empty for any other list.

    >>> as_sentence(["Mary", "left", "."]), as_sentence(["fruit", "plum"])
    ('Mary left .', '')
    """
    is_ended = len(items) > 1 and isinstance(last := items[-1], str) and _ends_a_sentence(last[-9:])
    words = [it for it in items if isinstance(it, str) and " " not in it] if is_ended else []
    return " ".join(words) if len(words) == len(items) else ""


def _ends_a_sentence(token: str) -> bool:
    return _END_OF_A_SENTENCE.search(token) is not None


def _is_a_name(tokens: list[str]) -> bool:
    """Whether it is short, and capitalized as the name of a licence, a journal or a day is.

    >>> _is_a_name("Proceedings of the Royal Society of London".split())
    True
    """
    bare = (it.lstrip("(") for it in tokens)
    long_words = [it for it in bare if len(it) > _LONGEST_SMALL_WORD and it[0].isalpha()]
    return (
        len(tokens) <= _LONGEST_NAME
        and all(word[0].isupper() for word in long_words)
        and 3 * sum(map(str.istitle, long_words)) >= len(tokens)
    )
