"""What the BPE libraries share: they give no offsets, so each token's size in bytes stands in.

No size may be more than the token really covers. Then sizes that add up to the text's are each
exact, since no gain can hide a loss. A text for which they do not add up goes to the reference.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from tokenloom.transforms.core.ragged import Array, Flags, Ints, Ragged, one_after_another
from tokenloom.transforms.encoders.encoder import (
    Encoded,
    EncodeError,
    Mismatch,
    Panic,
    Unsupported,
    native_call,
)
from tokenloom.transforms.encoders.fast.config import Config
from tokenloom.transforms.encoders.reference import ReferenceEncoder
from tokenloom.transforms.encoders.text_column import TextColumn


@contextlib.contextmanager
def loading_library(name: str) -> Iterator[None]:
    """Raises Unsupported where the library is missing, or refuses the tokenizer."""
    try:
        with native_call():
            yield
    except EncodeError as error:
        if isinstance(error.__cause__, ImportError):
            raise Unsupported(f"{name} is not installed") from error
        raise Unsupported(f"{name} cannot load this tokenizer ({error})") from error


class BpeEncoder(ABC):
    name: str

    def __init__(self, config: Config, reference: ReferenceEncoder, sizes: dict[int, int]) -> None:
        """`sizes` has the size of each token of the model, by its id."""
        self._reference = reference
        sizes = sizes | {it["id"]: len(it["content"].encode()) for it in config["added_tokens"]}
        # The last entry, 0, is for any id beyond the vocabulary.
        self._sizes = np.zeros(max(sizes) + 2, np.int32)
        self._sizes[list(sizes)] = list(sizes.values())

    @abstractmethod
    def call_library(self, texts: TextColumn) -> Ragged:
        """The ids of each text."""

    def token_sizes(self, texts: TextColumn, ids: Ragged) -> Array:
        return self._sizes.take(ids.values, mode="clip")

    def encode_column(self, texts: TextColumn) -> Encoded:
        return self.encode_avoiding(texts, np.zeros(len(texts), bool))

    def encode_avoiding(self, texts: TextColumn, avoided: Flags) -> Encoded:
        """Encodes the texts.

        The `avoided` texts are known to differ, and get the reference's result.
        """
        ids, boundaries = self._ids(texts), texts.boundaries
        edges = np.zeros(len(ids.values) + 1, np.int32)
        np.cumsum(self.token_sizes(texts, ids), out=edges[1:])
        row_edges = edges[ids.offsets]
        positions = (boundaries.values + np.repeat(row_edges[:-1], boundaries.lengths)).astype(
            np.int32
        )
        first, last = (np.repeat(bound, boundaries.lengths) for bound in (ids.starts, ids.ends))
        # A space that the tokenizer adds has no size, and belongs to the text after it.
        begun = np.clip(np.searchsorted(edges, positions, "left"), first, last)
        ended = np.minimum(np.searchsorted(edges, positions, "right") - 1, begun)
        encoded = Encoded(ids, boundaries.like(ended - first), boundaries.like(begun - first))

        rows = np.flatnonzero(avoided | (np.diff(row_edges) != texts.utf8.lengths))
        return self._with_reference(encoded, texts, rows, avoided) if len(rows) else encoded

    def _ids(self, texts: TextColumn) -> Ragged:
        """A text that the library declines, as it does a byte with no token, gets no ids."""
        try:
            with native_call():
                return self.call_library(texts)
        except Panic as panic:
            raise Mismatch(f"it panicked: {panic}") from panic
        except EncodeError:
            if len(texts) == 1:
                return Ragged.of([[]])
            halves = np.array_split(np.arange(len(texts)), 2)
            return one_after_another(*(self._ids(texts.take(half)) for half in halves))

    def _with_reference(
        self, encoded: Encoded, texts: TextColumn, rows: Ints, avoided: Flags
    ) -> Encoded:
        """Tokens fail to add up where one swallowed spaces, or else where the library is wrong."""
        exact = self._reference.encode_column(texts.take(rows))
        for position, row in enumerate(rows):
            ids = encoded.ids[row]
            if len(ids) and not avoided[row] and not np.array_equal(ids, exact.ids[position]):
                raise Mismatch("its tokens do not add up to the text")
        return encoded.replace(rows, exact)
