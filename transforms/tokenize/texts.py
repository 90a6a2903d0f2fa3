"""Turns a completion or a conversation into the text to encode, with the character offsets of what
is trained. For "Fruit:" and " plum" that is "Fruit: plum", trained from 6 to 11."""

import functools

from msgspec import UNSET

from tokenloom.transforms.chat import ChatRenderer, Rendered, renderer_for
from tokenloom.transforms.chat.kinds import CODES, KindFinder
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.core.choices import SpecialTokens, TrainOn
from tokenloom.transforms.core.records import Completion, Conversation
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.images.messages import images_in
from tokenloom.transforms.tokenize.batch import RowText
from tokenloom.transforms.tokenize.images import (
    check_placeholders,
    image_strings_in,
    placeholders_in,
)
from tokenloom.transforms.tokenize.stretches import stretches_of
from tokenloom.transforms.tokenize.weights import Weigher

_UNKNOWN = CODES[None]


class TextBuilder:
    def __init__(self, staged: StagedTokenizer, rules: Rules) -> None:
        self._staged = staged
        self.rules = rules
        self.weigher = Weigher(rules.kind_weights)
        self._finds_kinds = rules.train_on is not TrainOn.ALL
        # That of a chat with no tools or arguments, which is spared looking it up.
        self._plain_finder: KindFinder | None = None
        self._has_control = Tags(staged.control_strings, staged.added_strings).has_control_string
        self._parses = rules.special_tokens is not SpecialTokens.TEXT
        self._eos = staged.special_tokens_map.get("eos_token")
        self._processor = None if staged.processor and staged.processor.fault else staged.processor

    @functools.cached_property
    def renderer(self) -> ChatRenderer:
        return renderer_for(self._staged, self.rules)

    def text(self, text: str) -> RowText:
        if not self._has_control(text):
            return RowText(text)
        literal = image_strings_in(text, self._processor) if self._parses else [(0, len(text))]
        return RowText(text, (), tuple(literal), True)

    def unterminated(self, prompt: str, answer: str) -> RowText:
        """A prompt and its answer without a closing EOS, since every answer is given exactly
        one."""
        row_text = self.text(prompt + answer)
        if row_text.has_control_strings and self._parses and self._eos:
            row_text.text = prompt + _without_ending(answer, self._eos)
        return row_text

    def completion(self, completion: Completion) -> RowText:
        prompt = completion.prompt
        text = prompt + completion.answer
        if not self._has_control(text):
            return RowText(text, (0, 0, len(prompt), len(text)))
        row_text = self.unterminated(prompt, completion.answer)
        row_text.boundaries = (0, 0, len(prompt), len(row_text.text))
        return row_text

    def chats(self, conversation: Conversation) -> list[RowText]:
        return [self._trained_text(conversation, row) for row in self.renderer.render(conversation)]

    def last_row(self, conversation: Conversation) -> RowText:
        return self._trained_text(conversation, self.renderer.render_last(conversation))

    def prompt(self, conversation: Conversation) -> RowText:
        """A chat and its generation prompt. Its one trained span is empty, at the end."""
        row = self.renderer.render_prompt(conversation)
        return self._chat_text(conversation, row, (0, 0, len(row.text), len(row.text)))

    def single(self, example: Completion | Conversation) -> RowText:
        """The one text of an answer that is judged or compared as a whole."""
        if isinstance(example, Completion):
            return self.completion(example)
        row_text = self.one_row(example)
        turns = row_text.rendered.turns if row_text.rendered else ()
        if any(weight.message in turns for weight in example.weights):
            raise Rejected(
                Reason.MASK_NOT_DERIVABLE,
                "The answer, or a part of it, has a weight, but this task scores an answer as a "
                "whole and has no place for one. Remove the weight.",
            )
        if any(at in turns for at, _, _ in example.untrained_ranges):
            raise Rejected(
                Reason.MASK_NOT_DERIVABLE,
                "Only a part of the answer is marked for training, but this task scores an answer "
                "as a whole. Remove the marks inside it.",
            )
        return row_text

    def one_row(self, conversation: Conversation) -> RowText:
        texts = self.chats(conversation)
        if len(texts) > 1:
            raise Rejected(
                Reason.MASK_NOT_DERIVABLE,
                "The answer has several turns, and the template rewrites the earlier ones, so no "
                "one row can hold it.",
            )
        return texts[0]

    def _trained_text(self, conversation: Conversation, row: Rendered) -> RowText:
        if not self._finds_kinds:
            return self._chat_text(conversation, row, (0, 0, *row.trained[0]))
        finder, stretches = self._plain_finder, []
        if finder is None or conversation.tools is not None or conversation.template_arguments:
            finder = self.renderer.kind_finder(conversation)
            if conversation.tools is None and not conversation.template_arguments:
                self._plain_finder = finder
        has_details = (
            conversation.own_weights is not UNSET or row.whole_turns or self.rules.annotates
        )
        edges, kinds = ([], b"") if has_details else finder.divide(row, conversation.messages)
        if has_details or _UNKNOWN in kinds:
            stretches = stretches_of(row, conversation, finder, self.rules.kind_weights)
            edges = [edge for it in stretches for edge in (it.start, it.end)]
            kinds = bytes(CODES[it.kind] for it in stretches)
        row_text = self._chat_text(conversation, row, (0, 0, *edges))
        row_text.kinds, row_text.stretches = kinds, stretches or ()
        return row_text

    def _chat_text(self, chat: Conversation, row: Rendered, boundaries: tuple[int, ...]) -> RowText:
        row_text = RowText(row.text, boundaries, row.literal, row.has_control_strings, chat, row)
        if processor := self._processor:
            if images := images_in(chat.messages[: row.message_count]):
                check_placeholders(
                    len(placeholders_in(row.text, row.literal, processor)), len(images)
                )
                row_text.images = tuple(images)
            elif row.has_control_strings:
                row_text.literal = sorted({*row.literal, *image_strings_in(row.text, processor)})
        return row_text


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
