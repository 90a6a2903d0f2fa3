"""Checks that a row shows what the record holds. Templates drop things without a word."""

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


class Survival:
    def __init__(self, template_source: str) -> None:
        # A template may consume what it names itself, such as "<think>" or "/no_think".
        self._own_words = frozenset(_WORD.findall(template_source))

    def check(self, row: Rendered, messages: Sequence[Message], tools: Tools) -> None:
        text, position = row.text, 0
        spans = dict(zip(row.turns, row.trained, strict=True))
        for at in range(row.message_count):
            message = messages[at]
            content = message["content"].strip()
            if at in spans:
                start, position = spans[at]
                if len(message) > 2 or not text.startswith(content, start):
                    self._check_trained(message, text[start:position])
            elif message["role"] == "assistant":
                self._check_history(message, text)
            elif (found := text.find(content[:_HEAD], position)) >= 0 and text.startswith(
                content, found
            ):
                position = found + len(content)
            elif not self._shows(text, content):
                raise _dropped_message(message["role"])
        for tool in tools or ():
            function = tool.get("function")
            name = function.get("name") if isinstance(function, dict) else None
            if isinstance(name, str) and not self._shows(text, name):
                raise _ignores("tool definitions")

    def _check_trained(self, message: Message, turn: str) -> None:
        self._check_calls(message, turn)
        if not self._shows(turn, message["content"]):
            _, has_reasoning, answer = message["content"].rpartition(THOUGHT)
            if has_reasoning and self._shows(turn, answer):
                raise _drops(f"the reasoning before {THOUGHT} in an answer")
            beside = " beside a tool call" if "tool_calls" in message else ""
            raise _drops(f"text of an assistant turn{beside}")
        if not self._shows(turn, message.get("reasoning_content", "")):
            raise Rejected(
                Reason.TEMPLATE_DROPS_CONTENT,
                "The chat template leaves out the assistant's reasoning. If it has a switch such "
                "as enable_thinking, set that under template_arguments in a recipe. Otherwise "
                "remove the reasoning, or give a template that shows it with --chat-template.",
            )

    def _check_history(self, message: Message, text: str) -> None:
        """Reasoning may go from earlier turns, also where it is the first part of their text."""
        self._check_calls(message, text)
        last_word = _WORD.findall(message["content"].rpartition(">")[2][-_HEAD:])[-1:]
        if last_word and "tool_calls" not in message and not self._shows(text, last_word[0]):
            raise _drops("earlier assistant turns")

    def _check_calls(self, message: Message, text: str) -> None:
        for number, call in enumerate(message.get("tool_calls", ())):
            if not all(self._shows(text, part) for part in strings_in(call["function"], False)):
                raise _ignores_further_calls() if number else _ignores("tool calls")

    def _shows(self, text: str, part: str) -> bool:
        """As it is, or else word by word, since templates trim, escape and lay out anew."""
        if part.strip() in text:
            return True
        missing = set(_WORD.findall(part)) - self._own_words - set(_WORD.findall(text))
        return all(word in text or json.dumps(word)[1:-1] in text for word in missing)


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
