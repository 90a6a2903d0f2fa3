"""Finds a tokenizer's added strings in text, and compares texts without splitting a tag."""

import re
from collections.abc import Iterable

from tokenloom.transforms.core.prefixes import shared_length
from tokenloom.transforms.encoders.literal import any_of

_REACH = 200
_TAG = re.compile(r"<[^<>\s]+>")


class Tags:
    def __init__(self, control_strings: Iterable[str], added_strings: Iterable[str]) -> None:
        controls = list(control_strings)
        self.control = any_of(controls)
        self.added = any_of([*controls, *(text for text in added_strings if text.strip())])
        self._piece = re.compile(rf"{self.added.pattern}|{_TAG.pattern}|\w+")
        # A pattern whose alternatives all begin alike is searched many times faster.
        self._by_initial = [
            (initial, any_of([text for text in controls if text.startswith(initial)]).search)
            for initial in {text[0] for text in controls if text}
        ]

    def has_control_string(self, text: str) -> bool:
        for initial, search in self._by_initial:
            if (first := text.find(initial)) >= 0 and search(text, first):
                return True
        return False

    def first_piece(self, text: str) -> str:
        """The tag or word that `text` begins with, or else its first character."""
        piece = self._piece.match(text)
        return piece[0] if piece else text[:1]

    def pieces(self, text: str) -> list[str]:
        """Its tags, words and other visible characters."""
        return [it[0] for it in re.finditer(rf"{self._piece.pattern}|\S", text)]

    def first_tag(self, text: str) -> str:
        """The first control string, or else the first tag."""
        found = self.control.search(text) or _TAG.search(text)
        return found[0] if found else ""

    def last_tag(self, text: str) -> str:
        """The added string that `text` ends with, or else the tag: a template may be another
        model's, whose control strings are plain text in this vocabulary.

        >>> Tags([], []).last_tag("{}<|call|>"), Tags([], []).last_tag("<b>no")
        ('<|call|>', '')
        """
        for pattern in (self.added, _TAG):
            *_, last = None, *pattern.finditer(text, max(0, len(text) - _REACH))
            if last and last.end() == len(text):
                return last[0]
        return ""

    def shared_length(self, first: str, second: str) -> int:
        """The common prefix, without the start of a tag or word of `first` that then differs.

        >>> Tags([], []).shared_length("bot:<think>", "bot:</think>")
        4
        """
        shared = shared_length(first, second)
        for piece in self._piece.finditer(first, max(0, shared - _REACH), shared + _REACH):
            if piece.start() < shared < piece.end():
                return piece.start()
        return shared
