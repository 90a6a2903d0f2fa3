"""Turns a completion or a conversation into the text to encode, with the character offsets of what
is trained. For "Fruit:" and " plum" that is "Fruit: plum", trained from 6 to 11."""

import functools
from itertools import chain

from tokenloom.transforms.chat import ChatRenderer, Rendered
from tokenloom.transforms.core.choices import SpecialTokens
from tokenloom.transforms.core.records import Completion, Conversation
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.literal import any_of
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.tokenize.batch import MarkedText


class TextMarker:
    def __init__(self, staged: StagedTokenizer, rules: Rules) -> None:
        self._staged = staged
        self.rules = rules
        self._find_control = any_of(staged.control_strings).search
        self._parses = rules.special_tokens is not SpecialTokens.TEXT
        self._eos = staged.special_tokens_map.get("eos_token")

    @functools.cached_property
    def renderer(self) -> ChatRenderer:
        return ChatRenderer(self._staged, self.rules)

    def text(self, text: str) -> MarkedText:
        if not self._find_control(text):
            return MarkedText(text)
        return MarkedText(text, (), () if self._parses else ((0, len(text)),), True)

    def unterminated(self, prompt: str, answer: str) -> MarkedText:
        """Without any EOS that ends the answer, since every answer is given exactly one."""
        marked = self.text(prompt + answer)
        if marked.has_control_strings and self._parses and self._eos:
            marked.text = prompt + _without_ending(answer, self._eos)
        return marked

    def completion(self, completion: Completion) -> MarkedText:
        prompt = completion.prompt
        text = prompt + completion.answer
        if not self._find_control(text):
            return MarkedText(text, (0, 0, len(prompt), len(text)))
        marked = self.unterminated(prompt, completion.answer)
        marked.marks = (0, 0, len(prompt), len(marked.text))
        return marked

    def chats(self, conversation: Conversation) -> list[MarkedText]:
        return [_chat_text(conversation, row) for row in self.renderer.render(conversation)]

    def last_row(self, conversation: Conversation) -> MarkedText:
        return _chat_text(conversation, self.renderer.render_last(conversation))

    def prompt(self, conversation: Conversation) -> MarkedText:
        """A chat and its generation prompt. Its one trained span is empty, at the end."""
        row = self.renderer.render_prompt(conversation)
        marked = _chat_text(conversation, row)
        marked.marks = (0, 0, len(row.text), len(row.text))
        return marked

    def single(self, example: Completion | Conversation) -> MarkedText:
        """For an answer that is judged or compared as a whole."""
        if isinstance(example, Completion):
            return self.completion(example)
        marked = self.one_row(example)
        if example.untrained_ranges and any(
            at in marked.rendered.turns for at, _, _ in example.untrained_ranges if marked.rendered
        ):
            raise Rejected(
                Reason.MASK_NOT_DERIVABLE,
                "Only a part of the answer is marked for training, but this task scores an answer "
                "as a whole. Remove the marks inside it.",
            )
        return marked

    def one_row(self, conversation: Conversation) -> MarkedText:
        texts = self.chats(conversation)
        if len(texts) > 1:
            raise Rejected(
                Reason.MASK_NOT_DERIVABLE,
                "The answer has several turns, and the template rewrites the earlier ones, so no "
                "one row can hold it.",
            )
        return texts[0]


def _chat_text(conversation: Conversation, row: Rendered) -> MarkedText:
    marks = (0, 0, *chain.from_iterable(row.trained))
    return MarkedText(row.text, marks, row.literal, row.has_control_strings, conversation, row)


def _without_ending(text: str, eos: str) -> str:
    r"""
    >>> _without_ending("Yes. </s></s>\n", "</s>"), _without_ending("Yes.\n", "</s>")
    ('Yes. ', 'Yes.\n')
    """
    end = position = len(text)
    while position:
        if text.endswith(eos, 0, position):
            end = position = position - len(eos)
        elif text[position - 1].isspace():
            position -= 1
        else:
            break
    return text[:end]
