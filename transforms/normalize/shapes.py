"""Knows a chat's turns and tool definitions by their shape, whatever their field is called."""

import functools
import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from tokenloom.transforms.normalize.unused import words_of

SPEAKER_KEYS = ("role", "from", "speaker", "sender")
_CHOICE_LABELS = ("abcdefghij", "123456789", "0123456789")


def names_a_speaker(names: Iterable[str]) -> bool:
    """Whether these are the keys of a chat's turn."""
    return any(name.lower() in SPEAKER_KEYS for name in names)


def names_both_speakers(names: Iterable[str]) -> bool:
    """Whether these are the keys of an exchange: a request and its answer in one object."""
    return {"user", "assistant"} <= {name.lower() for name in names}


def is_turns(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and names_a_speaker(map(str, first))


def answer_key(turn: dict[str, Any]) -> str | None:
    """The key of the content, if this is a model's turn."""
    if turn.get("role") not in ("assistant", "model"):
        return None
    return "parts" if "parts" in turn else "content"


def is_lettered_list(value: Any) -> bool:
    """Whether it holds the choices of a question, as ["A. Cod", "B. Wren"] does."""
    if not (isinstance(value, list) and len(value) > 1 and isinstance(value[0], str)):
        return False
    return all(
        re.match(rf"\(?{letter}[.):]", str(it), re.I)
        for letter, it in zip("ab", value, strict=False)
    )


def is_table(value: Any) -> bool:
    """Whether it is a list of rows of one length, with text in the first."""
    if not (isinstance(value, list) and len(value) > 1 and isinstance(value[0], list)):
        return False
    return (
        len(value[0]) > 1
        and any(isinstance(cell, str) for cell in value[0])
        and all(isinstance(row, list) and len(row) == len(value[0]) for row in value)
    )


@functools.lru_cache(maxsize=256)
def choice_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """The names that differ only in a last letter or digit that counts them.

    >>> choice_columns(("id", "opb", "opa", "opc")), choice_columns(("area", "md5", "x", "y"))
    (('opa', 'opb', 'opc'), ())
    """
    by_lower_case = {name.lower(): name for name in names}
    for labels in reversed(_CHOICE_LABELS):
        for stem in (name[:-1] for name in by_lower_case if name.endswith(labels[0])):
            found = tuple(takewhile(by_lower_case.__contains__, (stem + it for it in labels)))
            if len(found) > 1:
                return tuple(by_lower_case[name] for name in found)
    return ()


def tool_names(value: Any) -> list[str]:
    """The tools that a list of definitions has, in any provider's spelling.

    >>> tool_names([{"function": {"name": "tide", "parameters": {}}}, {"name": "Ada"}])
    ['tide']
    """
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return []
    tools = (it.get("function") or it for it in value if isinstance(it, dict))
    return [
        str(tool["name"])
        for tool in tools
        if isinstance(tool, dict)
        and "name" in tool
        and any(words_of(key)[-1:] in (["parameters"], ["schema"]) for key in tool)
    ]
