"""Keeps control strings in the data, such as "<|im_end|>" in a question, from acting as tokens.

Before a render, each is replaced by as many copies of a character that occurs nowhere else. So it
keeps its length, cannot be taken for the template's own, and is found again in the rendered text.
"""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from tokenloom.transforms.chat.turn_boundaries import Rendered
from tokenloom.transforms.chat.turn_format import not_derivable
from tokenloom.transforms.core.records import Message
from tokenloom.transforms.encoders.literal import any_of

# Rare ideographs: printable and without case, so no filter of a template changes them.
_STAND_INS = range(0x20000, 0x2A6D0)


def unused_characters(text: str) -> Iterator[str]:
    used = set(text)
    return (character for character in map(chr, _STAND_INS) if character not in used)


class Escaper:
    """Escapes the control strings of one record. In an assistant's text it leaves `answer_tags`
    such as <think>, and one `ending` at the end."""

    def __init__(
        self, control: re.Pattern[str], all_text: str, answer_tags: Collection[str], ending: str
    ) -> None:
        self._control, self._answer_tags, self._ending = control, answer_tags, ending
        stand_ins = unused_characters(all_text)
        found = sorted(set(control.findall(all_text)))
        self._escapes = {text: next(stand_ins) * len(text) for text in found}

    def message(self, message: Message) -> Message:
        escaped: Message = self.value(message)
        if message["role"] == "assistant":
            content = message["content"]
            end = len(content.rstrip().removesuffix(self._ending))
            escaped["content"] = self._text(content[:end], self._answer_tags) + content[end:]
        return escaped

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value, ())
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return [self.value(item) for item in value] if isinstance(value, list | tuple) else value

    def _text(self, text: str, kept: Collection[str]) -> str:
        def escape(found: re.Match[str]) -> str:
            return found[0] if found[0] in kept else self._escapes.get(found[0], found[0])

        return self._control.sub(escape, text)

    def restore(self, row: Rendered) -> None:
        """Puts the control strings back, and notes where they are."""
        originals = {escaped: text for text, escaped in self._escapes.items()}
        escapes = any_of(list(originals))
        row.literal = tuple(found.span() for found in escapes.finditer(row.text))
        row.text = escapes.sub(lambda found: originals[found[0]], row.text)
        for escaped in originals:
            if escaped[0] in row.text or json.dumps(escaped).strip('"') in row.text:
                raise not_derivable("cuts or escapes a control string that the record holds")
