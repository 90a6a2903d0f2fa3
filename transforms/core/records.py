"""Records as they are read, and the few canonical forms that every layout becomes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

import msgspec

from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.media import Image
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.unread import Unread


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
    # The parts that are not text, each of which stands in `content` as `media.PART`.
    media: NotRequired[list[Image]]


MESSAGE_KEYS = frozenset(Message.__annotations__)


def own_keys(message: Message) -> dict[str, Any]:
    """The keys that a turn has because the chat template reads them, such as "function_calls"."""
    if MESSAGE_KEYS.issuperset(message):
        return {}
    return {key: value for key, value in message.items() if key not in MESSAGE_KEYS}


class Completion(msgspec.Struct, frozen=True, gc=False):
    """Plain text: no template goes around it, and nothing between its parts."""

    prompt: str
    answer: str


class Weight(NamedTuple):
    """A record's own factor for the loss of a turn, or of a part of it."""

    value: float
    # None for the whole turn. Else `start` and `end` bound characters of the turn's content or
    # reasoning, or some of its calls.
    kind: Kind | None = None
    start: int = 0
    end: int = 0
    # The turn's position.
    message: int = 0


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
    # Unset and not empty, which keeps it out of the hash of a record that has none.
    own_weights: tuple[Weight, ...] | msgspec.UnsetType = msgspec.UNSET

    @property
    def weights(self) -> tuple[Weight, ...]:
        return () if self.own_weights is msgspec.UNSET else self.own_weights

    def with_weights(self, weights: Iterable[Weight]) -> "Conversation":
        return msgspec.structs.replace(self, own_weights=tuple(weights) or msgspec.UNSET)

    def select(self, positions: Sequence[int]) -> "Conversation":
        """The messages at `positions`, in that order, each with its marks."""
        moved = {old: new for new, old in enumerate(positions)}
        weights = (
            it._replace(message=moved[it.message]) for it in self.weights if it.message in moved
        )
        return msgspec.structs.replace(
            self.with_weights(weights),
            messages=[self.messages[old] for old in positions],
            untrained=frozenset(moved[old] for old in moved.keys() & self.untrained),
            untrained_ranges=tuple(
                (moved[at], start, end) for at, start, end in self.untrained_ranges if at in moved
            ),
        )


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
    unread: Unread = field(default_factory=Unread)
