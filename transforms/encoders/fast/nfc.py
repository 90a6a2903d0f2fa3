"""Normalizes texts to NFC ahead of a fast encoder, and moves their boundaries along.

Hindi and Bengali as people type them are seldom NFC, which Qwen's tokenizer asks for.
"""

import unicodedata
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from tokenizers.normalizers import NFC

from tokenloom.transforms.core.ragged import Ints, ints
from tokenloom.transforms.encoders.literal import any_of
from tokenloom.transforms.encoders.text_column import TextColumn


class Composer:
    r"""Normalizes the pieces between a text's boundaries one by one.

    >>> composed, left = Composer([]).compose(TextColumn.of(["cafe\u0301 noir"], [(5, 10)]))
    >>> composed.strings == ["caf\u00e9 noir"], composed.character_boundaries(), left.tolist()
    (True, [[4, 9]], [])
    """

    def __init__(self, added_tokens: list[str]) -> None:
        self._added_in = any_of(added_tokens).findall
        # The reference's own, whose version of Unicode is not Python's.
        self._normalize = NFC().normalize_str

    def compose(self, texts: TextColumn) -> tuple[TextColumn, Ints]:
        """The texts in NFC, and the rows that were left as they are: only the reference can tell
        their tokens and positions."""
        rows = [
            row
            for row, text in enumerate(texts.strings)
            if not (text.isascii() or unicodedata.is_normalized("NFC", text))
        ]
        if not rows:
            return texts, ints(())
        strings, boundaries, left = (
            list(texts.strings),
            texts.boundaries.like(np.copy(texts.boundaries.values)),
            [],
        )
        for row in rows:
            data, bounds = texts.utf8[row].tobytes(), [0, *boundaries[row].tolist(), None]
            pieces = [data[start:stop].decode() for start, stop in pairwise(bounds)]
            composed = list(map(self._normalize, pieces))
            whole = "".join(composed)
            # The tokenizer finds its added tokens first: the ">" of one never becomes part of "≯".
            if any(map(_could_join_previous, pieces[1:])) or (
                self._added_in(whole) != self._added_in(strings[row])
            ):
                left.append(row)
                continue
            strings[row] = whole
            boundaries[row][:] = list(accumulate(len(piece.encode()) for piece in composed[:-1]))
        return TextColumn(pa.array(strings, pa.large_string()), boundaries), ints(left)


def _could_join_previous(text: str) -> bool:
    """Whether NFC may merge or swap its first character with what precedes it: a combining mark,
    a vowel or final consonant of Hangul, or a character that Python does not know."""
    return bool(text) and (
        unicodedata.category(text[0]) in ("Mn", "Mc", "Me", "Cn") or "\u1160" <= text[0] <= "\u11ff"
    )
