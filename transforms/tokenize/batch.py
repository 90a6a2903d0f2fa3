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
from tokenloom.transforms.core.media import Image
from tokenloom.transforms.core.ragged import Flags, Ints, Ragged, full_mask
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.encoder import Encoded
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.images import encode_with_images
from tokenloom.transforms.tokenize.stretches import Stretch


class RowText(msgspec.Struct, gc=False):
    """A text that is ready to encode."""

    text: str
    # Character positions: the bounds of the user content that may be cut, then those of each
    # trained span. Empty for a text that is encoded for its ids alone.
    boundaries: tuple[int, ...] = ()
    literal: Sequence[Span] = ()
    has_control_strings: bool = False
    # For a chat, what the text was rendered from and to.
    conversation: Conversation | None = None
    rendered: Rendered | None = None
    # Tokens of old turns that were never rendered, since they could not be kept.
    omitted_tokens: int = 0
    # For each trained span of `boundaries`, the code of its kind.
    kinds: bytes = b"\0"
    # One for each of those spans, where the record has weights or masks, or for a preview.
    stretches: Sequence[Stretch] = ()
    # One for each placeholder that the template wrote.
    images: tuple[Image, ...] = ()
    # Cutting has taken some of the first user turn.
    lost_task: bool = False


class Example(msgspec.Struct, gc=False):
    """The texts of one row: one, or the two sides of a pair, or a source and a target."""

    texts: tuple[RowText, ...]
    label: int | None = None


def sides_of(examples: Sequence[Example]) -> Sequence[Sequence[RowText]]:
    """The first text of every example, then the second, and so on."""
    return list(zip(*(example.texts for example in examples), strict=True))


def are_untemplated(texts: Sequence[RowText]) -> Flags:
    return np.array([row_text.rendered is None for row_text in texts])


class RowRejects(dict[int, Rejected]):
    """Why examples of a batch give no row. The first reason for each stands."""

    def add(self, where: Flags, reason: Reason, detail: str) -> None:
        for example in np.flatnonzero(where).tolist():
            self.setdefault(example, Rejected(reason, detail))

    def add_overflow(self, lengths: Ints, rules: Rules) -> None:
        """Rejects the examples that are too long, under the overflow modes that cut nothing."""
        if rules.max_length is None or rules.overflow not in (Overflow.DROP, Overflow.ERROR):
            return
        for example in np.flatnonzero(lengths > rules.max_length).tolist():
            detail = f"It has {lengths[example]} tokens, and the max length is {rules.max_length}."
            self.setdefault(example, Rejected(Reason.TOO_LONG, detail))


@dataclass(frozen=True)
class Built:
    """The columns of a batch. Rejected examples still have rows here, which mean nothing."""

    columns: dict[str, pa.Array]
    # Columns of ROW_METADATA. One that is absent follows from the examples, or is all zero.
    metadata: dict[str, NDArray[Any]]
    rejects: RowRejects = field(default_factory=RowRejects)
    # Each row's example, where they are not one to one.
    examples: Ints | None = None


class RowMaker(Protocol):
    def examples(self, record: Any) -> Sequence[Example]:
        """Takes the task's own kind of record. Raises Rejected."""

    def build(self, examples: Sequence[Example]) -> Built:
        """Takes a sequence of what `examples` gave. Raises EncodeError."""


def encode(codec: TextEncoder, texts: Sequence[RowText]) -> Encoded:
    columns = (
        [row_text.text for row_text in texts],
        [row_text.boundaries for row_text in texts],
        [row_text.literal for row_text in texts],
    )
    if codec.staged.processor and any(row_text.images for row_text in texts):
        return encode_with_images(codec, *columns, [row_text.images for row_text in texts])
    return codec.encode(*columns)


def input_columns(ids: Ragged, prefix: str = "") -> dict[str, pa.Array]:
    return {f"{prefix}input_ids": ids.to_arrow(), f"{prefix}attention_mask": full_mask(ids)}
