"""Records as they are read, and the few canonical forms that every layout becomes."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

import msgspec

from tokenloom.transforms.core.rejects import Reject


@dataclass(frozen=True)
class RawRecords:
    """What a reader found in one unit. Every record is in `values` or in `rejects`."""

    values: list[dict[str, Any]]
    # From 1 within the unit; the record's number where the format has no lines.
    lines: list[int]
    rejects: list[Reject]
    # What the next unit of the file adds to its line numbers.
    line_count: int
    # How often the reader met something that a notice tells of, by the notice's code.
    counters: dict[str, int] = field(default_factory=dict)


class Message(TypedDict):
    """A turn in the OpenAI spelling. A dict, since that is what chat templates take."""

    role: str
    content: str
    reasoning_content: NotRequired[str]
    # Each is {"type": "function", "function": {"name": ..., "arguments": {...}}}, and maybe "id".
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]


class Completion(msgspec.Struct, frozen=True, gc=False):
    """Plain text: no template goes around it, and nothing between its parts."""

    prompt: str
    answer: str


class Conversation(msgspec.Struct, frozen=True, gc=False):
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    # Positions of the messages that are context only: those marked as not trained, and the
    # assistant's turns inside a `prompt`.
    untrained: frozenset[int] = frozenset()
    # Stretches inside trained turns that carry no loss, in order: the message's position, then
    # the first character of its content and the one after the last.
    untrained_ranges: tuple[tuple[int, int, int], ...] = ()
    # The record's own variables for the chat template. They win over the recipe's.
    template_arguments: dict[str, Any] | None = None


class Pair(msgspec.Struct, frozen=True, gc=False):
    """Two whole examples of one kind with the same prompt. In a chat, the assistant's turns of the
    shared history are `untrained`."""

    chosen: Completion | Conversation
    rejected: Completion | Conversation


class Ranking(msgspec.Struct, frozen=True, gc=False):
    """Several pairs from the scored candidates of one prompt. Each gives a row."""

    pairs: tuple[Pair, ...]


class Prompt(msgspec.Struct, frozen=True, gc=False):
    """What a model is to continue: plain text, or a chat that waits for the assistant's turn."""

    request: str | Conversation


class Judged(msgspec.Struct, frozen=True, gc=False):
    """A KTO example. In a chat, only the answer that was judged is trained."""

    example: Completion | Conversation
    desirable: bool


class LabelledText(msgspec.Struct, frozen=True, gc=False):
    text: str
    text_pair: str | None
    label: int | str


class Document(msgspec.Struct, frozen=True, gc=False):
    text: str


Record = Completion | Conversation | Pair | Ranking | Prompt | Judged | LabelledText | Document


@dataclass(frozen=True)
class Records:
    """The canonical records of one unit, all of one task, and every reject so far."""

    values: list[Record]
    lines: list[int]
    rejects: list[Reject] = field(default_factory=list)
    unused_fields: frozenset[str] = frozenset()
    # Those of the raw records, and any that normalizing added.
    counters: dict[str, int] = field(default_factory=dict)
