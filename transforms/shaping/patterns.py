r"""Regular expressions for `--where`, `--exclude` and `--set`. RE2 matches in linear time.

>>> TESTS["search"]("call 555-0100", r"\d{3}-\d{4}"), TESTS["match"]("call 555-0100", r"\d")
(True, False)
>>> FILTERS["regex_search"]("So #### 72", r"#### (\d+)"), FILTERS["regex_findall"]("a1 b2", r"\d")
('72', ['1', '2'])
>>> FILTERS["regex_replace"]("Doe, Jo", r"(\w+), (\w+)", r"\2 \1")
'Jo Doe'
"""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import re2

from tokenloom.transforms.chat.sandbox.limits import MOST_SIZE, SIZE_PER_CHARACTER, LimitExceeded

# Each search is linear, but every one of many may have to read to the end of the text. RE2 does
# not count its steps, so this limit is in CPU seconds: a base, plus some per character and match.
_MOST_SECONDS, _SECONDS_PER_CHARACTER, _SECONDS_PER_MATCH = 2.0, 1e-6, 5e-5
# In a Jinja string, \1 is a control character. In a replacement it means a group.
_GROUPS = {number: f"\\{number}" for number in range(1, 8)}


@functools.lru_cache(maxsize=256)
def compiled(pattern: str) -> Any:
    """Raises ValueError, which says what is wrong with the pattern."""
    options = re2.Options()
    options.log_errors = False
    try:
        # In a Jinja string, \b is a backspace. In a pattern it means a word boundary.
        return re2.compile(str(pattern).replace("\b", r"\b"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(
            f"RE2, which has no lookaround or backreference, refuses the pattern ({cause})"
        ) from None


def _matches(text: str, pattern: str) -> Iterator[Any]:
    deadline = time.thread_time() + _MOST_SECONDS + _SECONDS_PER_CHARACTER * len(text)
    for number, match in enumerate(compiled(pattern).finditer(text), 1):
        if not number % 64 and time.thread_time() > deadline + _SECONDS_PER_MATCH * number:
            raise LimitExceeded("its pattern reads the whole text again for each match")
        yield match


def _found(match: Any) -> str | None:
    """The first group, or the whole match if the pattern has none."""
    text: str | None = match[min(match.re.groups, 1)]
    return text


def _search(text: str, pattern: str) -> str | None:
    match = compiled(pattern).search(text)
    return _found(match) if match else None


def _replace(text: str, pattern: str, replacement: str = "") -> str:
    replacement = replacement.translate(_GROUPS)
    pieces: list[str] = []
    end, room = 0, MOST_SIZE + SIZE_PER_CHARACTER * len(text)
    for match in _matches(text, pattern):
        new = match.expand(replacement) if "\\" in replacement else replacement
        if (room := room - len(new)) < 0:
            raise LimitExceeded(f"it built more than {MOST_SIZE:,} characters")
        pieces += text[end : match.start()], new
        end = match.end()
    return "".join([*pieces, text[end:]])


TESTS: dict[str, Callable[..., Any]] = {
    "search": lambda text, pattern: compiled(pattern).search(text) is not None,
    "match": lambda text, pattern: compiled(pattern).match(text) is not None,
}
FILTERS: dict[str, Callable[..., Any]] = {
    "regex_search": _search,
    "regex_findall": lambda text, pattern: list(map(_found, _matches(text, pattern))),
    "regex_replace": _replace,
}
