"""What every encoder does: texts to ids, and positions in a text to positions among its ids."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tokenloom.transforms.core.ragged import Ints, Ragged, one_after_another
from tokenloom.transforms.encoders.text_column import Boundaries as Boundaries
from tokenloom.transforms.encoders.text_column import TextColumn

Span = tuple[int, int]


@dataclass(frozen=True)
class Encoded:
    """A row for each text. `ended` and `begun` differ where a token straddles a boundary."""

    # With no special token added.
    ids: Ragged
    # For each boundary, how many tokens end at or before it.
    ended: Ragged
    # For each boundary, how many tokens begin before it.
    begun: Ragged

    @staticmethod
    def concatenate(parts: "list[Encoded]") -> "Encoded":
        columns = zip(*((it.ids, it.ended, it.begun) for it in parts), strict=True)
        return Encoded(*(one_after_another(*column) for column in columns))

    def take(self, rows: Ints) -> "Encoded":
        return Encoded(self.ids.take(rows), self.ended.take(rows), self.begun.take(rows))

    def replace(self, rows: Ints, others: "Encoded") -> "Encoded":
        return Encoded(
            self.ids.replace(rows, others.ids),
            self.ended.replace(rows, others.ended),
            self.begun.replace(rows, others.begun),
        )

    def equals(self, other: "Encoded") -> bool:
        pairs = (self.ids, other.ids), (self.ended, other.ended), (self.begun, other.begun)
        return all(
            np.array_equal(ours.offsets, theirs.offsets)
            and np.array_equal(ours.values, theirs.values)
            for ours, theirs in pairs
        )


class Encoder(Protocol):
    name: str

    def encode_column(self, texts: TextColumn) -> Encoded:
        """Raises EncodeError. A fast encoder also raises Mismatch."""


class EncodeError(Exception):
    """An encoder's library failed, on at least one text of a batch."""


class Panic(EncodeError):
    """The library panicked, which is a bug in it."""


class Unsupported(Exception):
    """No fast encoder can serve this tokenizer. The message completes "... because"."""


class Mismatch(Exception):
    """A fast encoder did not do what the reference does."""


@contextlib.contextmanager
def native_call() -> Iterator[None]:
    """Turns whatever a Rust library raises into EncodeError. Its panics are no Exception."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise EncodeError(str(error) or type(error).__name__) from error
    except BaseException as error:
        # Each library has a class of its own by this name, and none exports it.
        if type(error).__name__ == "PanicException":
            raise Panic(str(error)) from error
        raise
