"""Gives each trained token its kind and its loss weight, a batch at a time.

A token's weight is that of its kind, times the record's own for its turn and its part. Weights
never change the ids: a weight of 0 takes the label away after the row has been cut.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenloom.transforms.chat.kinds import CODES, KINDS
from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.columns import LOSS_WEIGHTS
from tokenloom.transforms.core.ragged import Array, Flags, Ints, Ragged
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rows import ROW_METADATA
from tokenloom.transforms.core.statistics import OTHER_KIND
from tokenloom.transforms.tokenize.batch import RowText

ANNOTATIONS = "annotations"
_DETAILS = np.dtype([("message", np.int32), ("weight", np.float32)])
_NO_DETAILS = np.array([(-1, 1.0)], _DETAILS)


@dataclass(frozen=True)
class TokenTraits:
    """What is known of each token of a batch. It means nothing outside the trained turns."""

    # The code of its kind.
    kinds: Array
    # Its message and the record's own weight, where some text of the batch has `stretches`.
    details: Array | None = None

    @staticmethod
    def alike(count: int, kind: Kind | None = Kind.ANSWER, weight: float = 1) -> "TokenTraits":
        details = None if weight == 1 else np.array([(-1, weight)], _DETAILS).repeat(count)
        return TokenTraits(np.full(count, CODES[kind], np.uint8), details)

    @staticmethod
    def of(texts: Sequence[RowText], bounds: Ints, size: int) -> "TokenTraits | None":
        """The kind and weight of each token.

        None where all is plain answer. `bounds` has the token at each of the texts' boundaries.
        """
        # A text's first span is that of its prompt.
        codes = np.frombuffer(b"\0".join([b"", *[it.kinds for it in texts]]), np.uint8)
        has_details = any(map(attrgetter("stretches"), texts))
        if not (has_details or codes.any()):
            return None
        # The tokens between two spans are not trained, so they may as well go with the earlier.
        lengths, details = np.diff(bounds[::2], append=size), None
        if has_details:
            of_spans, first = _NO_DETAILS.repeat(len(codes)), 1
            for text in texts:
                known = [(it.message, it.weight) for it in text.stretches]
                of_spans[first : first + len(known)] = np.array(known, _DETAILS)
                first += 1 + len(text.kinds)
            details = of_spans.repeat(lengths)
        return TokenTraits(codes.repeat(lengths), details)

    def select(self, tokens: Callable[[Array], Array]) -> "TokenTraits":
        return TokenTraits(
            tokens(self.kinds), None if self.details is None else tokens(self.details)
        )

    def merge(self, other: "TokenTraits", tokens: Callable[[Array, Array], Array]) -> "TokenTraits":
        is_detailed = self.details is not None or other.details is not None
        details = tokens(self.all_details(), other.all_details()) if is_detailed else None
        return TokenTraits(tokens(self.kinds, other.kinds), details)

    def all_details(self) -> Array:
        return _NO_DETAILS.repeat(len(self.kinds)) if self.details is None else self.details


class Weighed(NamedTuple):
    trained: Flags
    # `loss_weights`, where some row needs it.
    columns: dict[str, pa.Array]
    metadata: dict[str, Array]


class Weigher:
    """Applies the weights of `--loss-weight` and a record's own."""

    def __init__(self, of_kinds: Mapping[str, float]) -> None:
        self._of_codes = [of_kinds.get(kind or "", 1.0) for kind in KINDS]
        self.of_answers = of_kinds.get(Kind.ANSWER, 1.0)

    def trains(self, text: RowText) -> bool:
        """Whether some of a text is left to train."""
        own = [it.weight for it in text.stretches] or [1.0] * len(text.kinds)
        return any(self._of_codes[code] * it for code, it in zip(text.kinds, own, strict=True))

    def weigh(self, ids: Ragged, trained: Flags, traits: TokenTraits | None) -> Weighed:
        """Applies the loss weights to a batch.

        Without `traits`, every trained token is an answer.
        """
        if set(self._of_codes) == {1} and (traits is None or traits.details is None):
            return Weighed(trained, {}, {})
        traits = traits or TokenTraits.alike(len(trained))
        weights = np.array(self._of_codes, np.float32).take(traits.kinds) * trained
        if traits.details is not None:
            weights *= traits.details["weight"]
        kept: Flags = weights != 0
        metadata = count_kinds(ids, trained & ~kept, traits, "masked_")
        metadata["weighted"] = ids.count(kept & (weights != 1)) > 0
        columns = {LOSS_WEIGHTS.name: ids.like(weights).to_arrow()}
        return Weighed(kept, columns if metadata["weighted"].any() else {}, metadata)


def count_kinds(
    ids: Ragged, where: Flags, traits: TokenTraits | None, prefix: str = ""
) -> dict[str, Array]:
    """Columns of the row metadata: how many of the flagged tokens are of each kind that occurs."""
    if traits is None:
        return {}
    counts = {}
    for kind in KINDS:
        name = f"{prefix}{kind or OTHER_KIND}_tokens"
        if name in ROW_METADATA.names and (flags := where & (traits.kinds == CODES[kind])).any():
            counts[name] = ids.count(flags)
    return counts


def annotations(
    ids: Ragged, trained: Flags, traits: TokenTraits | None, prefix: str = ""
) -> dict[str, pa.Array]:
    """Columns for a preview: the kind and the message of each token of a trained turn."""
    traits = traits or TokenTraits.alike(len(trained))
    kinds = pa.array([kind or OTHER_KIND for kind in KINDS]).take(traits.kinds)
    messages = traits.all_details()["message"].copy()
    fields = {"kind": kinds, "message": pa.array(messages, mask=messages < 0)}
    tokens = pa.StructArray.from_arrays([*fields.values()], [*fields], mask=pa.array(~trained))
    offsets = pa.array(ids.offsets, pa.int32())
    return {prefix + ANNOTATIONS: pa.ListArray.from_arrays(offsets, tokens)}


def all_masked() -> Rejected:
    detail = "All that it could train has the weight 0, so nothing is. See --loss-weight."
    return Rejected(Reason.NOTHING_TO_TRAIN, detail)
