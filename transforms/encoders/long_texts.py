"""Encodes a very long text in overlapping windows, and gives the ids that it has as a whole.

An encoder holds up to a hundred bytes for each byte of a text, and the ids need about one. A window
can be wrong near its ends, so two are joined only where both give the same tokens.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence

import numpy as np

from tokenloom.transforms.core.ragged import Ints, Ragged, ints
from tokenloom.transforms.encoders.encoder import Encoded, Span
from tokenloom.transforms.encoders.text_column import Boundaries

# Both in characters.
WINDOW = 1 << 18
_OVERLAP = 1 << 10
_STARTS_TRIED = 8

# Takes texts, their boundaries, and their spans in which control strings stay text.
Encode = Callable[[Sequence[str], Boundaries, Sequence[Sequence[Span]]], Encoded]
_EncodeRange = Callable[[int, int, Sequence[int]], tuple[Ints, Ints, Ints]]


def encode_in_windows(
    encode: Encode, text: str, boundaries: Sequence[int], literal: Sequence[Span], whole_words: bool
) -> Encoded:
    """One row. Unigram needs `whole_words`: its ties depend on all of a word's scores."""

    def encode_range(start: int, stop: int, places: Sequence[int]) -> tuple[Ints, Ints, Ints]:
        """The ids, and how many have ended and begun at each of the places, in any order."""
        spans = [(a - start, b - start) for a, b in literal if a < stop and b > start]
        ordered, order = np.unique(ints(places) - start, return_inverse=True)
        found = encode([text[start:stop]], [ordered.tolist()], [spans])
        return found.ids.values, found.ended.values[order], found.begun.values[order]

    pieces, ended, begun = [], [], []
    start = done = tokens = 0
    size = WINDOW
    while done < len(text):
        stop = min(start + size, len(text))
        places = _places_to_join(text, stop, whole_words) if stop < len(text) else []
        first = bisect_right(boundaries, done) if done else 0
        own = boundaries[first : bisect_left(boundaries, stop + 1)]
        ids, ends, begins = encode_range(start, stop, [done, *places, *own])
        skipped, at_own = int(ends[0]) if done else 0, slice(1 + len(places), None)
        if stop < len(text):
            between = [(at, ends[n]) for n, at in enumerate(places, 1) if ends[n] == begins[n]]
            if not (joint := _find_joint(encode_range, stop, ids, between)):
                size *= 2
                continue
            start, done, count = joint
        else:
            done, count = stop, len(ids)
        settled = bisect_right(own, done)
        ended.append(ends[at_own][:settled] + tokens - skipped)
        begun.append(begins[at_own][:settled] + tokens - skipped)
        pieces.append(ids[skipped:count])
        tokens, size = tokens + count - skipped, WINDOW
    rows = map(np.concatenate, (pieces, ended, begun))
    return Encoded(*(Ragged(row, np.array([0, len(row)])) for row in rows))


def _places_to_join(text: str, stop: int, whole_words: bool) -> list[int]:
    """Well before a window's end: the ends of words, or every position where those are few."""
    near_end = range(stop - 2 * _OVERLAP, stop - _OVERLAP)
    word_ends = [at for at in near_end if text[at].isspace() and not text[at - 1].isspace()]
    return word_ends if whole_words or len(word_ends) > 2 * _STARTS_TRIED else list(near_end)


def _find_joint(
    encode_range: _EncodeRange, stop: int, ids: Ints, between: list[tuple[int, int]]
) -> tuple[int, int, int] | None:
    """Where the next window starts, where its tokens take over, and how many of `ids` precede.

    `between` has positions that lie between two tokens, each with the number of `ids` before it.
    """
    if len(between) < 3:
        return None
    middle = len(between) // 2
    (joint, low), (end, high) = between[middle], between[-1]
    for start, _ in between[: min(middle, _STARTS_TRIED)]:
        again, ended, begun = encode_range(start, stop, [joint, end])
        same = np.array_equal(again[ended[0] : ended[1]], ids[low:high])
        if same and low < high and np.array_equal(ended, begun):
            return start, joint, int(low)
    return None
