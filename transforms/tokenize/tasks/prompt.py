"""The task prompt: what a model is to continue, as ids and as `prompt`, the text or the messages.

An RL trainer tokenizes `prompt` itself. So a prompt that is too long is cut as text and encoded
again, and the two columns always say the same.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import PromptColumn, Task, TruncationMode
from tokenloom.transforms.core.ragged import Ragged, ints, side_by_side
from tokenloom.transforms.core.records import Conversation, Message, Prompt, Records
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import (
    Built,
    Example,
    MarkedText,
    Refusals,
    encode,
    input_columns,
)
from tokenloom.transforms.tokenize.sequences import add_opening
from tokenloom.transforms.tokenize.tasks.schema import prompt_type
from tokenloom.transforms.tokenize.texts import TextMarker
from tokenloom.transforms.tokenize.truncation import Budget

# No stretch of text has more for each of its tokens, so the rest of a huge one need not be encoded.
_MOST_CHARACTERS_IN_A_TOKEN = 256
_KINDS = {
    PromptColumn.TEXT: "plain text",
    PromptColumn.MESSAGES: "a chat without tool calls or reasoning",
    PromptColumn.JSON: "a chat with more than roles and contents",
}


def with_prompt_column(rules: Rules, sample: Records) -> Rules:
    """A column has one type, so the sample decides: that of most of its prompts."""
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
        self._marker = TextMarker(codec.staged, rules)
        self._max_length = Budget.of(rules).max_length

    def examples(self, record: Prompt) -> Sequence[Example]:
        kind, column = _kind_of(record.request), self._rules.prompt_column
        if kind is not column and (kind, column) != (PromptColumn.MESSAGES, PromptColumn.JSON):
            raise Rejected(
                Reason.WRONG_TASK,
                f"This prompt is {_KINDS[kind]}, and the column prompt holds {_KINDS[column]}, as "
                "the first records do. Run the two kinds apart.",
            )
        return (Example((self._marked(record.request),)),)

    def build(self, examples: Sequence[Example]) -> Built:
        texts = [example.texts[0] for example in examples]
        ids = self._encode(texts)
        before = ids.lengths
        refusals = Refusals()
        refusals.add(before == 0, Reason.EMPTY_PROMPT, "The prompt has no tokens.")
        refusals.add_overflow(before, self._rules)
        cut = []
        for row in np.flatnonzero(before > self._max_length).tolist():
            if row not in refusals:
                try:
                    texts[row] = self._shortened(texts[row])
                    cut.append(row)
                except Rejected as rejected:
                    refusals[row] = rejected
        if cut:
            ids = ids.replace(ints(cut), self._encode([texts[row] for row in cut]))
        metadata = {
            **dict.fromkeys(("length_before", "prompt_before"), before),
            **dict.fromkeys(("length_after", "prompt_after", "tokens"), ids.lengths),
            "unknown_tokens": self._codec.count_unknown(ids),
        }
        columns = input_columns(ids) | {"prompt": self._column(texts)}
        return Built(columns, {**metadata, "truncated": ids.lengths < before}, refusals)

    def _marked(self, request: str | Conversation) -> MarkedText:
        if isinstance(request, str):
            return self._marker.text(request)
        return msgspec.structs.replace(self._marker.prompt(request), marks=())

    def _encode(self, texts: Sequence[MarkedText]) -> Ragged:
        """A template writes its own BOS. No prompt ends with EOS."""
        ids = encode(self._codec, texts).ids
        is_plain = np.array([marked.rendered is None for marked in texts])
        return side_by_side(add_opening(self._codec, ids, is_plain), ids)

    def _column(self, texts: Sequence[MarkedText]) -> pa.Array:
        kind = prompt_type(self._rules.prompt_column)
        prompts = [it.conversation.messages if it.conversation else it.text for it in texts]
        if self._rules.prompt_column is not PromptColumn.JSON:
            return pa.array(prompts, kind)
        as_json = [list(map(_to_json, messages)) for messages in prompts]
        return pa.array(as_json, pa.list_(pa.string())).cast(kind)

    def _excess(self, request: str | Conversation) -> int:
        return int(self._encode([self._marked(request)]).lengths[0]) - self._max_length

    def _shortened(self, marked: MarkedText) -> MarkedText:
        """A chat loses its oldest exchanges, and only then a part of its last user message."""
        if not (chat := marked.conversation):
            return self._marked(self._cut(marked.text, lambda text: text))
        roles = [message["role"] for message in chat.messages]
        opening = next((at for at, it in enumerate(roles) if it not in ("system", "developer")), 0)
        starts = [at for at, role in enumerate(roles) if role == "user"]
        if not starts:
            raise self._no_room()

        def from_(start: int, **changes: str) -> Conversation:
            first = Message(**{**chat.messages[start], **changes})  # type: ignore[typeddict-item]
            messages = [*chat.messages[:opening], first, *chat.messages[start + 1 :]]
            return msgspec.structs.replace(chat, messages=messages)

        fitting = bisect_left(starts, True, key=lambda start: self._excess(from_(start)) <= 0)
        if fitting < len(starts):
            return self._marked(from_(starts[fitting]))
        question = chat.messages[starts[-1]]["content"]
        return self._marked(self._cut(question, lambda text: from_(starts[-1], content=text)))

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


def _to_json(message: object) -> str:
    return json.dumps(message, ensure_ascii=False)
