"""Encoded rows that know their trained tokens, their prompt, and what truncation may remove."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokenloom.transforms.core.ragged import (
    Array,
    Flags,
    Ints,
    Ragged,
    repeated,
    side_by_side,
    within,
)
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.encoders.encoder import Encoded
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.images.staged import StagedProcessor
from tokenloom.transforms.tokenize.batch import RowText, are_untemplated, encode
from tokenloom.transforms.tokenize.images import image_tokens, of_each_row
from tokenloom.transforms.tokenize.weights import TokenTraits


@dataclass(frozen=True)
class Sequences:
    ids: Ragged
    # One for each id.
    trained: Flags
    # For each row: how many tokens come before its answer, and the bounds of those that may go.
    prompt: Ints
    cuttable_start: Ints
    cuttable_stop: Ints
    # None where all that is trained is a plain answer.
    traits: TokenTraits | None = None
    # For each row, a tuple of the images that it had before any cut from the right. None for none.
    images: Array | None = None

    @property
    def lengths(self) -> Ints:
        return self.ids.lengths

    def labels(self) -> Ragged:
        return self.ids.like(np.where(self.trained, self.ids.values, np.int32(IGNORED)))

    def take(self, rows: Ints) -> "Sequences":
        trained = self.ids.like(self.trained).take(rows).values
        bounds = self.prompt, self.cuttable_start, self.cuttable_stop
        traits = self.traits and self.traits.select(lambda it: self.ids.like(it).take(rows).values)
        prompt, start, stop = (bound[rows] for bound in bounds)
        images = None if self.images is None else self.images[rows]
        return Sequences(self.ids.take(rows), trained, prompt, start, stop, traits, images)

    def replace(self, rows: Ints, others: "Sequences") -> "Sequences":
        def merged(ours: Array, theirs: Array) -> Array:
            result = ours.copy()
            result[rows] = theirs
            return result

        def tokens(ours: Array, theirs: Array) -> Array:
            return self.ids.like(ours).replace(rows, others.ids.like(theirs)).values

        traits = None
        if self.traits or others.traits:
            traits = self._all_traits().merge(others._all_traits(), tokens)
        return Sequences(
            self.ids.replace(rows, others.ids),
            tokens(self.trained, others.trained),
            merged(self.prompt, others.prompt),
            merged(self.cuttable_start, others.cuttable_start),
            merged(self.cuttable_stop, others.cuttable_stop),
            traits,
            None if self.images is None else merged(self.images, others.all_images()),
        )

    def all_images(self) -> Array:
        return of_each_row([()] * len(self.ids)) if self.images is None else self.images

    def without_training_images(self, processor: StagedProcessor | None) -> "Sequences":
        if processor is None or self.images is None:
            return self
        return replace(self, trained=self.trained & ~image_tokens(self.ids, self.images, processor))

    def _all_traits(self) -> TokenTraits:
        return self.traits or TokenTraits.alike(len(self.trained))


def encode_sides(codec: TextEncoder, sides: Sequence[Sequence[RowText]]) -> list[Sequences]:
    """One side, or the two of a pair, which get the same prompt."""
    encoded = [_encode_side(codec, texts) for texts in sides]
    if len(encoded) > 1:
        prompt = _shared_prompt(*encoded)
        encoded = [_with_prompt(side, prompt) for side in encoded]
    return [side.without_training_images(codec.staged.processor) for side in encoded]


def longest(sides: Sequence[Sequences]) -> Ints:
    lengths: Ints = np.max([side.lengths for side in sides], axis=0)
    return lengths


def add_opening(codec: TextEncoder, ids: Ragged, where: Flags) -> Ragged:
    """What goes before each row: the tokenizer's BOS, if it adds one and the text has none."""
    opening = codec.encoders.reference.single.opening
    return repeated(opening, where & ~ids.matches(0, opening))


def _encode_side(codec: TextEncoder, texts: Sequence[RowText]) -> Sequences:
    encoded = encode(codec, texts)
    # A template writes its own special tokens. Plain text gets them here.
    plain = are_untemplated(texts)
    opening = add_opening(codec, encoded.ids, plain)
    ids = side_by_side(opening, encoded.ids, repeated(codec.eos, plain))

    boundaries = encoded.ended
    first_boundary = boundaries.starts
    bounds = _trained_bounds(codec, encoded) + np.repeat(opening.lengths, boundaries.lengths)
    bounds[(boundaries.ends - 1)[plain]] = ids.lengths[plain]
    bounds[first_boundary] = bounds[first_boundary + 1] = 0
    prompt = bounds[first_boundary + 2]
    # A token that lies across two spans goes to the later one, as its leading space does.
    flat_bounds = bounds + np.repeat(ids.starts, boundaries.lengths)
    flat_bounds = np.minimum.accumulate(flat_bounds[::-1])[::-1]
    traits = TokenTraits.of(texts, flat_bounds, len(ids.values))

    cuttable_stop = np.where(
        plain, prompt, np.minimum(boundaries.values[first_boundary + 1], prompt)
    )
    cuttable_start = np.where(
        plain, _kept_opening(codec, ids), encoded.begun.values[first_boundary]
    )
    trained = within(flat_bounds, len(ids.values))
    cuttable_start = np.minimum(cuttable_start, cuttable_stop)
    images = None
    if codec.staged.processor and any(text.images for text in texts):
        images = of_each_row([text.images for text in texts])
    return Sequences(ids, trained, prompt, cuttable_start, cuttable_stop, traits, images)


def _trained_bounds(codec: TextEncoder, encoded: Encoded) -> Ints:
    """A span takes every token that overlaps it."""
    ended, begun = encoded.ended.values, encoded.begun.values
    bounds = ended.copy()
    bounds[1::2] = begun[1::2]
    if swallowing := codec.encoders.reference.swallowing:
        # A header that swallowed the answer's leading space is a header still.
        straddled = np.flatnonzero(ended[::2] < begun[::2]) * 2
        tokens = (ended + np.repeat(encoded.ids.starts, encoded.ended.lengths))[straddled]
        bounds[straddled] += np.isin(encoded.ids.values[tokens], swallowing)
    return bounds


def _kept_opening(codec: TextEncoder, ids: Ragged) -> Ints:
    size = len(codec.encoders.reference.single.opening)
    if size or codec.staged.bos_id is None:
        return np.full(len(ids), size)
    return ids.matches(0, [codec.staged.bos_id]).astype(np.int64)


def _shared_prompt(chosen: Sequences, rejected: Sequences) -> Ints:
    """The longest common prefix of the two sides that ends within the prompt's text."""
    prompt: Ints = np.minimum(chosen.prompt, rejected.prompt)
    ours, theirs = chosen.ids.slice(0, prompt), rejected.ids.slice(0, prompt)
    differing = np.flatnonzero(ours.values != theirs.values)
    rows = np.searchsorted(ours.offsets, differing, "right") - 1
    np.minimum.at(prompt, rows, differing - ours.starts[rows])
    return prompt


def _with_prompt(side: Sequences, prompt: Ints) -> Sequences:
    if np.array_equal(prompt, side.prompt):
        return side
    handed_over = np.stack([prompt, side.prompt], axis=1) + side.ids.starts[:, None]
    return replace(
        side,
        trained=side.trained | within(handed_over.ravel(), len(side.trained)),
        prompt=prompt,
        cuttable_start=np.minimum(side.cuttable_start, prompt),
        cuttable_stop=np.minimum(side.cuttable_stop, prompt),
    )


def inner_bounds(ids: Ragged, opening: Sequence[int], closing: Sequence[int]) -> tuple[Ints, Ints]:
    """Where each text starts and stops, without the special tokens if it brought them along."""
    start = ids.matches(0, opening) * len(opening)
    stop = ids.lengths - ids.matches(ids.lengths - len(closing), closing) * len(closing)
    return start, np.maximum(start, stop)


def framed(
    ids: Ragged, opening: Sequence[int], closing: Sequence[int], closed: Flags | None = None
) -> Ragged:
    every = np.ones(len(ids), bool)
    ending = repeated(closing, every if closed is None else closed)
    return side_by_side(repeated(opening, every), ids, ending)
