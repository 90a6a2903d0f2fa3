"""The reference encoder: Hugging Face's `tokenizers` on the backend that `AutoTokenizer` built."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import Unigram

from tokenloom.transforms.core.ragged import Ragged
from tokenloom.transforms.encoders.encoder import Encoded, native_call
from tokenloom.transforms.encoders.text_column import Boundaries, TextColumn


@dataclass(frozen=True)
class SpecialTokenFrame:
    """The special tokens that a tokenizer puts around one text or a pair of texts.

    For BERT and a pair, the gaps are ([CLS],), ([SEP],) and ([SEP],).
    """

    # The ids before, between and after the texts, and their token types.
    gaps: tuple[tuple[int, ...], ...]
    gap_types: tuple[tuple[int, ...], ...]
    text_types: tuple[int, ...]

    @staticmethod
    def of(tokenizer: Any, texts: int) -> "SpecialTokenFrame":
        """Asks the post-processor, so that every kind of it is covered."""
        probes = [tokenizer.encode("", add_special_tokens=False) for _ in range(texts)]
        # One token that no vocabulary has stands for each text.
        text_id = 2**32 - 1
        for type_id, probe in enumerate(probes):
            probe.pad(1, pad_id=text_id, pad_type_id=type_id)
        framed = tokenizer.post_process(*probes)
        ids, types = framed.ids, framed.type_ids
        places = [place for place, token in enumerate(ids) if token == text_id]
        gaps = [slice(a + 1, b) for a, b in zip([-1, *places], [*places, len(ids)], strict=True)]
        return SpecialTokenFrame(
            gaps=tuple(tuple(ids[gap]) for gap in gaps),
            gap_types=tuple(tuple(types[gap]) for gap in gaps),
            text_types=tuple(types[place] for place in places),
        )

    @property
    def opening(self) -> tuple[int, ...]:
        return self.gaps[0]

    @property
    def closing(self) -> tuple[int, ...]:
        return self.gaps[-1]

    @property
    def size(self) -> int:
        return sum(map(len, self.gaps))


class ReferenceEncoder:
    name = "reference"

    def __init__(self, backend_json: str) -> None:
        self.backend = Tokenizer.from_str(backend_json)
        if isinstance(self.backend.model, Unigram):
            # The library's JSON parser is off in a score's last bit, which decides between equally
            # good splits, as of "-------". AutoTokenizer gives it the scores from Python.
            model = json.loads(backend_json)["model"]
            scores = list(map(tuple, model["vocab"]))
            self.backend.model = Unigram(scores, model["unk_id"], model.get("byte_fallback", False))
        # A tokenizer.json keeps these from the last call before it was saved.
        self.backend.no_truncation()
        self.backend.no_padding()
        self.single = SpecialTokenFrame.of(self.backend, texts=1)
        self.pair = SpecialTokenFrame.of(self.backend, texts=2)
        # Byte-level models have no unknown token, whatever their config calls one.
        self.has_unknown = getattr(self.backend.model, "unk_token", True) is not None
        added = self.backend.get_added_tokens_decoder()
        # These tokens take the whitespace that follows them.
        self.swallowing = [token_id for token_id, token in added.items() if token.rstrip]
        # The frames stand in for the post-processor, which may also trim spaces off the offsets.
        self.backend.post_processor = None

    def encode_column(self, texts: TextColumn) -> Encoded:
        return self.encode(texts.strings, texts.character_boundaries())

    def encode(self, texts: Sequence[str], boundaries: Boundaries) -> Encoded:
        tokenizer = self.backend
        encode = tokenizer.encode_batch if any(boundaries) else tokenizer.encode_batch_fast
        with native_call():
            encodings = encode(list(texts), add_special_tokens=False)
        located = [
            _locate(encoding, row) for encoding, row in zip(encodings, boundaries, strict=True)
        ]
        return Encoded(
            Ragged.of([encoding.ids for encoding in encodings]),
            Ragged.of([ended for ended, _ in located], np.int64),
            Ragged.of([begun for _, begun in located], np.int64),
        )


def _locate(encoding: Any, boundaries: Sequence[int]) -> tuple[list[int], list[int]]:
    if not boundaries:
        return [], []
    starts, ends = zip(*encoding.offsets, strict=True) if len(encoding) else ((), ())
    ended = [bisect_right(ends, at) for at in boundaries]
    begun = [bisect_left(starts, at) for at in boundaries]
    return ended, begun
