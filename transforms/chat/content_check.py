"""Checks that a row shows what the record holds. Templates drop what they do not know silently."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tokenloom.transforms.chat.message_style import THOUGHT, Tools
from tokenloom.transforms.chat.turn_boundaries import Rendered
from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Reason, Rejected

_WORD = re.compile(r"\w+")
_HEAD = 32


def strings_in(value: Any, keys: bool = True) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += value.values()
            if keys:
                pending += value
        elif isinstance(value, list | tuple):
            pending += value


class _Text:
    """A row, or a turn of it, in which parts of a record are looked for."""

    __slots__ = ("_known_words", "_own_words", "position", "text")

    def __init__(self, text: str, own_words: frozenset[str]) -> None:
        self.text, self._own_words = text, own_words
        # Where the next part most likely stands. Looking there first keeps a long row cheap.
        self.position = 0
        self._known_words: frozenset[str] | None = None

    def shows(self, part: str) -> bool:
        """As it is, or else word by word, since templates trim, escape and lay out anew."""
        if self._known_words is None:
            if self._holds(part.strip()):
                return True
            self._known_words = self._own_words.union(_WORD.findall(self.text))
        missing = set(_WORD.findall(part)) - self._known_words
        return all(self._holds(word) or self._holds(json.dumps(word)[1:-1]) for word in missing)

    def _holds(self, part: str) -> bool:
        return self.text.find(part, self.position) >= 0 or part in self.text


class ContentCheck:
    def __init__(self, template_source: str) -> None:
        # A template may consume what it names itself, such as "<think>" or "/no_think".
        self._own_words = frozenset(_WORD.findall(template_source))

    def check(self, row: Rendered, messages: Sequence[Message], tools: Tools) -> None:
        """Raises `Rejected` if `row` lacks a message, a tool call or a tool."""
        text, shown = row.text, _Text(row.text, self._own_words)
        spans = dict(zip(row.turns, row.trained, strict=True))
        for at in range(row.message_count):
            message = messages[at]
            content = message["content"].strip()
            if at in spans:
                start, shown.position = spans[at]
                if len(message) > 2 or not text.startswith(content, start):
                    _check_trained(message, _Text(text[start : shown.position], self._own_words))
            elif message["role"] == "assistant":
                _check_history(message, shown)
            elif (found := text.find(content[:_HEAD], shown.position)) >= 0 and text.startswith(
                content, found
            ):
                shown.position = found + len(content)
            elif not shown.shows(content):
                raise _dropped_message(message["role"])
        for tool in tools or ():
            function = tool.get("function")
            name = function.get("name") if isinstance(function, dict) else None
            if isinstance(name, str) and not shown.shows(name):
                raise _ignores("tool definitions")


def _check_trained(message: Message, turn: _Text) -> None:
    _check_calls(message, turn)
    if not turn.shows(message["content"]):
        _, has_reasoning, answer = message["content"].rpartition(THOUGHT)
        if has_reasoning and turn.shows(answer):
            raise _drops(f"the reasoning before {THOUGHT} in an answer")
        beside = " beside a tool call" if "tool_calls" in message else ""
        raise _drops(f"text of an assistant turn{beside}")
    if not turn.shows(message.get("reasoning_content", "")):
        raise Rejected(
            Reason.TEMPLATE_DROPS_CONTENT,
            "The chat template leaves out the assistant's reasoning. If it has a switch such "
            "as enable_thinking, set that under template_arguments in a recipe. Otherwise "
            "remove the reasoning, or give a template that shows it with --chat-template.",
        )


def _check_history(message: Message, row: _Text) -> None:
    """Reasoning may go from earlier turns, also where it is the first part of their text."""
    _check_calls(message, row)
    last_word = _WORD.findall(message["content"].rpartition(">")[2][-_HEAD:])[-1:]
    if last_word and "tool_calls" not in message and not row.shows(last_word[0]):
        raise _drops("earlier assistant turns")


def _check_calls(message: Message, text: _Text) -> None:
    for number, call in enumerate(message.get("tool_calls", ())):
        if not all(map(text.shows, strings_in(call["function"], keys=False))):
            raise _ignores_further_calls() if number else _ignores("tool calls")


def _dropped_message(role: str) -> Rejected:
    return _ignores("tool results") if role == "tool" else _drops(f"a {role} turn")


def _drops(what: str) -> Rejected:
    return Rejected(
        Reason.TEMPLATE_DROPS_CONTENT,
        f"The chat template leaves out {what}. "
        "Remove that from the record, or give a template that shows it with --chat-template.",
    )


def _ignores_further_calls() -> Rejected:
    return Rejected(
        Reason.TEMPLATE_IGNORES_TOOLS,
        "The chat template does not show every tool call of a turn. Give each call a turn of its "
        "own, or give another template with --chat-template.",
    )


def _ignores(what: str) -> Rejected:
    return Rejected(
        Reason.TEMPLATE_IGNORES_TOOLS,
        f"The chat template leaves out {what}. Give one that knows tools with --chat-template.",
    )
