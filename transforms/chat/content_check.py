"""Checks that a row shows what the record holds. Templates drop what they do not know silently."""

import copy
import json
import re
from collections.abc import Sequence
from json.encoder import encode_basestring
from typing import Any

from tokenloom.transforms.chat.message_style import THOUGHT, Tools
from tokenloom.transforms.chat.probes import PLACEHOLDER
from tokenloom.transforms.chat.turn_boundaries import Rendered
from tokenloom.transforms.core.records import Message, own_keys
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.strings import strings_in

_WORD = re.compile(r"\w+")
_HEAD = 32


class _Text:
    """A row, or a turn of it, in which parts of a record are looked for."""

    __slots__ = ("_known_words", "_own_words", "position", "text")

    def __init__(self, text: str, own_words: frozenset[str]) -> None:
        self.text, self._own_words = text, own_words
        # Where the next part most likely stands. Looking there first keeps a long row cheap.
        self.position = 0
        self._known_words: frozenset[str] | None = None

    def shows(self, part: str) -> bool:
        """Whether the row holds `part`: as it is, or word by word, since templates trim and
        escape."""
        if self._known_words is None:
            core = part.strip()
            if self._holds(core) or self._holds(encode_basestring(core)[1:-1]):
                return True
            self._known_words = self._own_words.union(_WORD.findall(self.text))
        missing = set(_WORD.findall(part)) - self._known_words
        return all(self._holds(word) or self._holds(json.dumps(word)[1:-1]) for word in missing)

    def advance(self, part: str) -> bool:
        """Whether it shows `part`. Moves past it, if it comes next as it is or as a JSON string."""
        found = self.text.find(part[:_HEAD], self.position)
        if found >= 0 and self.text.startswith(part, found):
            self.position = found + len(part)
        elif (found := self.text.find(escaped := encode_basestring(part), self.position)) >= 0:
            self.position = found + len(escaped)
        else:
            return self.shows(part)
        return True

    def _holds(self, part: str) -> bool:
        return self.text.find(part, self.position) >= 0 or part in self.text


class ContentCheck:
    def __init__(self, template_source: str) -> None:
        # A template may consume what it names itself, such as "<think>" or "/no_think".
        self._own_words = frozenset(_WORD.findall(template_source))
        self._passages: list[str] = []

    def with_documents(self, documents: Any) -> "ContentCheck":
        """Of each document, the longest text must be shown. Its title or id need not be."""
        other = copy.copy(self)
        items = documents if isinstance(documents, list) else [documents]
        other._passages = [max(strings_in(it), key=len, default="") for it in items]
        return other

    def check(self, row: Rendered, messages: Sequence[Message], tools: Tools) -> None:
        """Raises `Rejected` if `row` lacks a message, a tool call or a tool."""
        text, shown = row.text, _Text(row.text, self._own_words)
        spans = dict(zip(row.turns, row.trained, strict=True))
        if self._passages and not all(map(shown.shows, self._passages)):
            raise _drops("the text of a document, which it may look for under another key")
        for at in range(row.message_count):
            message = messages[at]
            if len(message) > 2 and (at in spans or message["role"] != "assistant"):
                for key, value in own_keys(message).items():
                    if not all(map(shown.shows, strings_in(value))):
                        raise _drops(f'the "{key}" of a turn')
            content = message["content"].strip()
            if at in spans:
                start, shown.position = spans[at]
                if len(message) > 2 or not text.startswith(content, start):
                    _check_trained(message, _Text(text[start : shown.position], self._own_words))
            elif message["role"] == "assistant":
                _check_history(message, shown)
            elif not shown.advance(content):
                raise _dropped_message(message["role"])
        if tools and not all(map(shown.shows, tool_names(tools))):
            raise _ignores("tool definitions")


def tool_names(tools: Sequence[dict[str, Any]]) -> list[str]:
    functions = (tool.get("function") for tool in tools)
    names = (function.get("name") for function in functions if isinstance(function, dict))
    return [name for name in names if isinstance(name, str)]


def _check_trained(message: Message, turn: _Text) -> None:
    _check_calls(message, turn)
    if not turn.shows(message["content"]):
        _, has_reasoning, answer = message["content"].rpartition(THOUGHT)
        if has_reasoning and turn.shows(answer):
            raise _drops(f"the reasoning before {THOUGHT} in an answer")
        beside = " beside a tool call" if "tool_calls" in message else ""
        raise _drops(f"text of an assistant turn{beside}")
    if "reasoning_content" in message and not turn.shows(message["reasoning_content"]):
        raise Rejected(
            Reason.TEMPLATE_DROPS_CONTENT,
            "The chat template leaves out the assistant's reasoning. If it has a switch such "
            "as enable_thinking, set that under template_arguments in a recipe. Otherwise "
            "remove the reasoning, or give a template that shows it with --chat-template.",
        )


def _check_history(message: Message, row: _Text) -> None:
    """Rejects the record if the row lacks an earlier answer.

    Reasoning may go from earlier turns, also where it is the first part of their text.
    """
    if "tool_calls" in message:
        _check_calls(message, row)
    elif row.text.find(ending := message["content"][-_HEAD:], row.position) < 0:
        last_word = _WORD.findall(ending.rpartition(">")[2])[-1:]
        if last_word and not row.shows(last_word[0]):
            raise _drops("earlier assistant turns")


def _check_calls(message: Message, text: _Text) -> None:
    for number, call in enumerate(message.get("tool_calls", ())):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if not all(map(text.shows, strings_in(arguments))):
            raise _ignores_further_calls() if number else _ignores("tool calls")
        if not text.shows(name):
            if "id" not in call or not text.shows(call["id"]):
                raise _ignores_further_calls() if number else _ignores("tool calls")
            # A probe's id never holds the name, and a record's may.
            if not PLACEHOLDER.fullmatch(name):
                raise Rejected(
                    Reason.TEMPLATE_IGNORES_TOOLS,
                    "The chat template shows a call's id and not its tool's name. Give each call "
                    "an id with the name in it, as the model writes them.",
                )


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
