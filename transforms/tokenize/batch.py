"""What a task takes and gives: each record becomes examples, and a batch of them rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.transforms.chat import Rendered, Span
from tokenloom.transforms.core.choices import Overflow
from tokenloom.transforms.core.ragged import Flags, Ints, Ragged
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.encoder import Encoded
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.encoders.text_column import TextColumn


class MarkedText(msgspec.Struct, gc=False):
    """A text that is ready to encode."""

    text: str
    # Character positions: the bounds of the user content that may be cut, then those of each
    # trained span. Empty for a text that is encoded for its ids alone.
    marks: tuple[int, ...] = ()
    literal: Sequence[Span] = ()
    has_control_strings: bool = False
    # For a chat, what the text was rendered from and to.
    conversation: Conversation | None = None
    rendered: Rendered | None = None
    # Tokens of old turns that were never rendered, since they could not be kept.
    omitted_tokens: int = 0


class Example(msgspec.Struct, gc=False):
    """The texts of one row: one, or the two sides of a pair, or a source and a target."""

    texts: tuple[MarkedText, ...]
    label: int | None = None


@dataclass(frozen=True)
class SimpleExamples:
    """Examples of plain text with no control string, as columns and not as objects."""

    # A column for each of an example's texts.
    sides: Sequence[TextColumn]
    lines: Ints

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "SimpleExamples":
        return SimpleExamples([side[rows] for side in self.sides], self.lines[rows])


# The tasks sft, preference and text take both forms.
Examples = Sequence[Example] | SimpleExamples
MarkedTexts = Sequence[MarkedText] | TextColumn


def sides_of(examples: Examples) -> Sequence[MarkedTexts]:
    """The first text of every example, then the second, and so on."""
    if isinstance(examples, SimpleExamples):
        return examples.sides
    return list(zip(*(example.texts for example in examples), strict=True))


def are_untemplated(texts: MarkedTexts) -> Flags:
    if isinstance(texts, TextColumn):
        return np.ones(len(texts), bool)
    return np.array([marked.rendered is None for marked in texts])


class Refusals(dict[int, Rejected]):
    """Why examples of a batch give no row. The first reason for each stands."""

    def add(self, where: Flags, reason: Reason, detail: str) -> None:
        for example in np.flatnonzero(where).tolist():
            self.setdefault(example, Rejected(reason, detail))

    def add_overflow(self, lengths: Ints, rules: Rules) -> None:
        """For the overflow modes that cut nothing."""
        if rules.max_length is None or rules.overflow not in (Overflow.DROP, Overflow.ERROR):
            return
        for example in np.flatnonzero(lengths > rules.max_length).tolist():
            detail = f"It has {lengths[example]} tokens, and the max length is {rules.max_length}."
            self.setdefault(example, Rejected(Reason.TOO_LONG, detail))


@dataclass(frozen=True)
class Built:
    """Refused examples still have rows here, which mean nothing."""

    columns: dict[str, pa.Array]
    # Columns of ROW_METADATA. One that is absent follows from the examples, or is all zero.
    metadata: dict[str, NDArray[Any]]
    refusals: Refusals = field(default_factory=Refusals)
    # Each row's example, where they are not one to one.
    examples: Ints | None = None


class RowMaker(Protocol):
    def examples(self, record: Any) -> Sequence[Example]:
        """Takes the task's own kind of record. Raises Rejected."""

    def build(self, examples: Any) -> Built:
        """Takes a sequence of what `examples` gave, or `SimpleExamples`. Raises EncodeError."""


def encode(codec: TextEncoder, texts: MarkedTexts) -> Encoded:
    if isinstance(texts, TextColumn):
        return codec.encoder.encode_column(texts)
    return codec.encode(
        [marked.text for marked in texts],
        [marked.marks for marked in texts],
        [marked.literal for marked in texts],
    )


def input_columns(ids: Ragged, prefix: str = "") -> dict[str, pa.Array]:
    mask = ids.like(np.ones(len(ids.values), np.int8))
    return {f"{prefix}input_ids": ids.to_arrow(), f"{prefix}attention_mask": mask.to_arrow()}
