"""Judges a chat's rows under a template that it knows nothing about.

It renders with transformers alone, and reads text as a list of tags, words and signs. Every text in
the judged conversations is one word that occurs nowhere else.
"""

import functools
import itertools
import json
import os
import re
from datetime import date
from types import SimpleNamespace
from unittest.mock import patch

DATE = date(2031, 4, 5)
BOS, EOS = "<s>", "</s>"
TAG = re.compile(r"<[^<>\s{}'\"+~]+>|\[/?[A-Z_]{4,}\]|\[e~\[|\]~!?b[\[\]]")
_PIECE = re.compile(rf"{TAG.pattern}|\w+|\S")
_REQUEST = {"role": "user", "content": "Wrenfeather"}
_ANSWER = {"role": "assistant", "content": "Larkspur"}


def words_of(message):
    """In the order in which a model writes them."""
    calls = [call["function"]["arguments"]["city"] for call in message.get("tool_calls", ())]
    return [text for text in (message.get("reasoning_content"), message["content"], *calls) if text]


def _spelled(message, spelling):
    message = json.loads(json.dumps(message))
    if "reasoning_content" in message:
        message["thinking"] = message["reasoning_content"]
    elif "empty reasoning" in spelling and message["role"] == "assistant":
        message["reasoning_content"] = ""
    if "parts" in spelling:
        message["content"] = [{"type": "text", "text": message["content"]}]
    if "no content" in spelling and not message["content"]:
        del message["content"]
    for call in message.get("tool_calls", ()) if "string arguments" in spelling else ():
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return message


_SPELLINGS = [
    {base, calls, content}
    for base in ("", "tool list", "empty reasoning", "parts")
    for calls, content in itertools.product(("", "string arguments"), ("", "no content"))
]


class Judge:
    """For one conversation under one template, with the messages spelled in one way."""

    def __init__(self, template, messages, tools, spelling):
        self.template, self.spelling, self.messages = template, spelling, messages
        self.tools = tools or ([] if "tool list" in spelling else None)
        self.turns = [at for at, m in enumerate(self.messages) if m["role"] == "assistant"]

    @classmethod
    def each_spelling(cls, template, conversation):
        return (
            cls(template, conversation.messages, conversation.tools, spelling)
            for spelling in _SPELLINGS
        )

    def text(self, messages, prompt=False):
        """Empty where the template fails."""
        spelled = [_spelled(message, self.spelling) for message in messages]
        return _rendered(self.template, json.dumps([spelled, self.tools]), prompt)

    def can_render(self):
        """Whether each answer can be shown whole, after all that the others have said."""
        for turn in self.turns:
            wanted = [tool["function"]["name"] for tool in self.tools or ()]
            wanted += [m["content"] for m in self.messages[:turn]] + words_of(self.messages[turn])
            text = self.text(self.messages[: turn + 1])
            if not all(word in text for word in wanted):
                return False
        return True

    def fault(self, rows):
        """What is wrong with `rows`, each a text and its trained spans, or None."""
        spans = [(text, *span) for text, trained in rows for span in trained]
        if len(spans) != len(self.turns):
            return "not one span for each answer"
        for turn, (text, start, end) in zip(self.turns, spans, strict=True):
            found = [
                w for message in self.messages for w in words_of(message) if w in text[start:end]
            ]
            if found != words_of(self.messages[turn]):
                return f"turn {turn} trains {found}"
            if problem := self._end_fault(turn, text[:end]) or self._start_fault(
                turn, text[:start]
            ):
                return f"turn {turn} {problem}: {text[start:end]!r}"
        whole = {self.text(self.messages[: turn + 1]) for turn in self.turns}
        if any(text not in whole and trained[-1][1] < len(text) for text, trained in rows):
            return "a row goes on with other text than the template's"
        return None

    def _start_fault(self, turn, before):
        """All of the generation prompt that the turn follows is untrained, and nothing more."""
        history = self.messages[:turn]
        alone, prompt, answered, untrained = (
            _after(history[-1], text)
            for text in (
                self.text(history),
                self.text(history, prompt=True),
                self.text(self.messages[: turn + 1]),
                before,
            )
        )
        header = prompt[len(_shared(alone, prompt)) :]
        given = _shared(prompt, answered)
        if len(given) < len(alone) and header and untrained[-len(header) :] == header:
            # Text that closes every chat comes before the generation prompt, and after an answer.
            return None
        given += _shared(self._header_without_prompt(), answered[len(given) :])
        if len(untrained) < len(given):
            return "trains a header"
        return "leaves out its beginning" if untrained != given else None

    def _header_without_prompt(self):
        """Where a template has no generation prompt, what precedes a plain answer is its header."""
        plain = Judge(self.template, [_REQUEST, _ANSWER], None, self.spelling)
        prompt = plain.text([_REQUEST], prompt=True)
        if prompt != plain.text([_REQUEST]):
            return []
        lead_in = _after(_REQUEST, plain.text(plain.messages).rpartition(_ANSWER["content"])[0])
        return lead_in[len(_shared(_after(_REQUEST, prompt), lead_in)) :]

    def _end_fault(self, turn, through):
        """A turn ends once, as the template ends it when it is the last or when more follows."""
        message, answered = self.messages[turn], self.text(self.messages[: turn + 1])
        last_word = words_of(message)[-1]
        if through.rpartition(last_word)[0] != answered.rpartition(last_word)[0]:
            return "is not the template's text"
        ending, trailer = self._plain_ending()
        trained, alone = _after(message, through), _after(message, answered)
        if "tool_calls" not in message:
            return None if trained == ending else f"does not end with {ending}"
        results = itertools.takewhile(lambda m: m["role"] == "tool", self.messages[turn + 1 :])
        results = list(results)
        going_on = self.text([*self.messages[: turn + 1], *results])
        onward = _after(message, going_on.rpartition(results[0]["content"])[0])
        if trailer and alone[-len(trailer) :] == trailer:
            alone = alone[: -len(trailer)]
        if ending[-1] in trained[:-1] or not TAG.fullmatch(trained[-1]):
            return "does not end once"
        # The first tag after the calls may end them. Calls that are left open get the plain end.
        allowed = [alone, onward[: len(alone) + 1]]
        if ending[-1] in onward or not TAG.fullmatch(alone[-1]):
            allowed.append([*alone, ending[-1]])
        return None if trained in allowed else "ends otherwise than in the template"

    def _plain_ending(self):
        """What ends a plain answer, and what the template writes after that when it is the last."""
        chat = [_REQUEST, _ANSWER, {"role": "user", "content": "Quillwort"}]
        alone = _after(_ANSWER, self.text(chat[:2]))
        onward = _after(_ANSWER, self.text(chat).rpartition("Quillwort")[0])
        if not alone:
            return onward[:1] if TAG.fullmatch("".join(onward[:1])) else [EOS], []
        ending = _shared(alone, onward) or alone
        # A tag that the first turn opens with opens every turn, and ends none.
        opening = next(piece for piece in _PIECE.findall(self.text(chat[:1])) if piece != BOS)
        if len(ending) > 1 and ending[-1] == opening:
            ending = ending[:-1]
        return ending, alone[len(ending) :]


@functools.lru_cache(maxsize=512)
def _rendered(template, chat, prompt):
    from transformers.utils import chat_template_utils

    messages, tools = json.loads(chat)
    options = {"add_generation_prompt": prompt, "bos_token": BOS, "eos_token": EOS}
    try:
        with patch.object(chat_template_utils, "datetime", SimpleNamespace(now=lambda: DATE)):
            (text,), _ = chat_template_utils.render_jinja_template(
                [messages], tools, chat_template=template, **options
            )
    except Exception:
        return ""
    return text


def _after(message, text):
    """The pieces of `text` after the last word of `message`."""
    return _PIECE.findall(text.rpartition(words_of(message)[-1])[2])


def _shared(first, second):
    return os.path.commonprefix([first, second])  # noqa: RUF071
