"""The task prompt: what a model is to continue, as ids and as `prompt`, the text or the messages.

An RL trainer tokenizes `prompt` itself. So a prompt that is too long is cut as text and encoded
again, and the two columns always say the same.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.chat.excerpts import Outline
from tokenloom.transforms.core.choices import PromptColumn, Task, TruncationMode
from tokenloom.transforms.core.ragged import Ragged, ints, side_by_side
from tokenloom.transforms.core.records import Conversation, Prompt, Records
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.images.messages import images_in, longest_text, with_parts
from tokenloom.transforms.tokenize.batch import (
    Built,
    Example,
    RowRejects,
    RowText,
    encode,
    input_columns,
)
from tokenloom.transforms.tokenize.history import HistoryCutter
from tokenloom.transforms.tokenize.images import image_columns
from tokenloom.transforms.tokenize.sequences import add_opening, encode_sides
from tokenloom.transforms.tokenize.tasks.schema import prompt_type
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.truncation import Budget

# No stretch of text has more for each of its tokens, so the rest of a huge one need not be encoded.
_MOST_CHARACTERS_IN_A_TOKEN = 256
_KINDS = {
    PromptColumn.TEXT: "plain text",
    PromptColumn.MESSAGES: "a chat without tool calls, reasoning or images",
    PromptColumn.JSON: "a chat with more than roles and contents",
}
_AS_CHATS = (
    "Make the plain prompts chats with --column instruction=prompt, or with that `column` in their "
    "source."
)
_AS_JSON = "Move one such record to the start of the input, and the column will hold both kinds."


def with_prompt_column(rules: Rules, sample: Records) -> Rules:
    """The rules with the type of the column `prompt`: that of most of the sample's prompts."""
    if rules.task is not Task.PROMPT:
        return rules
    kinds = [_kind_of(record.request) for record in sample.values if isinstance(record, Prompt)]
    if kinds.count(PromptColumn.TEXT) * 2 > len(kinds):
        return replace(rules, prompt_column=PromptColumn.TEXT)
    chats = PromptColumn.JSON if PromptColumn.JSON in kinds else PromptColumn.MESSAGES
    return replace(rules, prompt_column=chats)


def _kind_of(request: str | Conversation) -> PromptColumn:
    if isinstance(request, str):
        return PromptColumn.TEXT
    is_plain = all(len(message) == 2 for message in request.messages)
    return PromptColumn.MESSAGES if is_plain else PromptColumn.JSON


class Prompts:
    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._rules = rules
        self._builder = TextBuilder(codec.staged, rules)
        self._max_length = Budget.of(rules).max_length
        self._history = HistoryCutter(codec, self._builder, Budget.of(rules))

    def examples(self, record: Prompt) -> Sequence[Example]:
        kind, column = _kind_of(record.request), self._rules.prompt_column
        if kind is not column and (kind, column) != (PromptColumn.MESSAGES, PromptColumn.JSON):
            remedy = _AS_CHATS if PromptColumn.TEXT in (kind, column) else _AS_JSON
            raise Rejected(
                Reason.WRONG_TASK,
                f"This prompt is {_KINDS[kind]}, and the column prompt holds {_KINDS[column]}, as "
                f"the first records do. {remedy}",
            )
        return (Example((self._text_of(record.request),)),)

    def build(self, examples: Sequence[Example]) -> Built:
        texts = [example.texts[0] for example in examples]
        ids = self._encode(texts)
        before = ids.lengths
        rejects = RowRejects()
        rejects.add(before == 0, Reason.EMPTY_PROMPT, "The prompt has no tokens.")
        rejects.add_overflow(before, self._rules)
        cut = [it for it in np.flatnonzero(before > self._max_length).tolist() if it not in rejects]
        for row, shorter in self._without_old_turns({row: texts[row] for row in cut}).items():
            try:
                texts[row] = self._shortened(shorter, texts[row])
            except Rejected as rejected:
                rejects[row] = rejected
        if cut:
            ids = ids.replace(ints(cut), self._encode([texts[row] for row in cut]))
        metadata = {
            **dict.fromkeys(("length_before", "prompt_before"), before),
            **dict.fromkeys(("length_after", "prompt_after", "tokens"), ids.lengths),
            "unknown_tokens": self._codec.count_unknown(ids),
        }
        columns = input_columns(ids) | {"prompt": self._column(texts)}
        if (processor := self._codec.staged.processor) and any(it.images for it in texts):
            images, counts = image_columns([ids], [it.images for it in texts], processor)
            columns, metadata = columns | images, metadata | counts
        return Built(columns, {**metadata, "truncated": ids.lengths < before}, rejects)

    def _text_of(self, request: str | Conversation) -> RowText:
        if isinstance(request, str):
            return self._builder.text(request)
        return self._builder.prompt(request)

    def _encode(self, texts: Sequence[RowText]) -> Ragged:
        """A template writes its own BOS. No prompt ends with EOS."""
        ids = encode(self._codec, [msgspec.structs.replace(it, boundaries=()) for it in texts]).ids
        is_plain = np.array([row_text.rendered is None for row_text in texts])
        return side_by_side(add_opening(self._codec, ids, is_plain), ids)

    def _column(self, texts: Sequence[RowText]) -> pa.Array:
        kind = prompt_type(self._rules.prompt_column)
        prompts = [it.conversation.messages if it.conversation else it.text for it in texts]
        if self._rules.prompt_column is not PromptColumn.JSON:
            return pa.array(prompts, kind)
        as_json = list(map(_as_json, prompts))
        return pa.array(as_json, pa.list_(pa.string())).cast(kind)

    def _excess(self, request: str | Conversation) -> int:
        return int(self._encode([self._text_of(request)]).lengths[0]) - self._max_length

    def _without_old_turns(self, texts: dict[int, RowText]) -> dict[int, RowText]:
        rows = [row for row, row_text in texts.items() if row_text.conversation]
        chats: dict[int, Sequence[RowText]] = {at: [texts[row]] for at, row in enumerate(rows)}
        if chats:
            # A chat that the template refuses when it is shorter stays as it is.
            whole = encode_sides(self._codec, [[texts[row] for row in rows]])
            self._history.shorten(whole, chats, RowRejects())
        return texts | {row: chats[at][0] for at, row in enumerate(rows)}

    def _shortened(self, row_text: RowText, whole: RowText) -> RowText:
        """Cuts plain text, or the last user message of a chat that has lost its old turns."""
        if not (chat := row_text.conversation):
            return self._text_of(self._cut(row_text.text, lambda text: text))
        if self._encode([row_text]).lengths[0] <= self._max_length:
            return row_text
        if not (users := Outline(chat.messages).users[self._history.keeps_first :]):
            raise self._no_room()
        whole.lost_task = not self._history.keeps_first

        before, question, after = longest_text(chat.messages[users[-1]])

        def asking(question: str) -> Conversation:
            messages = chat.messages.copy()
            messages[users[-1]] = {**messages[users[-1]], "content": before + question + after}
            return msgspec.structs.replace(chat, messages=messages)

        return self._text_of(self._cut(question, asking))

    def _cut(
        self, text: str, request_of: Callable[[str], str | Conversation]
    ) -> str | Conversation:
        """Takes whole tokens off the text until it fits. The cut can change a neighbouring one."""
        keeps_end = self._rules.truncation_mode is TruncationMode.KEEP_END
        most = self._max_length * _MOST_CHARACTERS_IN_A_TOKEN
        text = text[-most:] if keeps_end else text[:most]
        backend = self._codec.encoders.reference.backend
        while text.strip() and (excess := self._excess(request_of(text))) > 0:
            ends = [0, *(end for _, end in backend.encode(text, add_special_tokens=False).offsets)]
            count = min(excess, len(ends) - 1)
            if keeps_end:
                text = text[max(ends[count], 1) :]
            else:
                text = text[: min(ends[-count - 1], len(text) - 1)]
        if not text.strip():
            raise self._no_room()
        return request_of(text)

    def _no_room(self) -> Rejected:
        detail = f"What cannot be cut leaves no room in the max length of {self._max_length}."
        return Rejected(Reason.TOO_LONG, detail)


def _as_json(messages: Any) -> list[str]:
    spelled = map(with_parts, messages) if images_in(messages) else messages
    return [json.dumps(message, ensure_ascii=False) for message in spelled]
