"""Checks a fast encoder against the reference, on probe texts and on a sample of each batch."""

import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from tokenloom.transforms.core.ragged import Ragged, ints
from tokenloom.transforms.encoders.encoder import Encoded, Encoder, Mismatch
from tokenloom.transforms.encoders.reference import ReferenceEncoder
from tokenloom.transforms.encoders.text_column import TextColumn

# The reference is some thirty times slower than all else, so this costs a tenth of the time.
AUDITED_SHARE = 1 / 300
# Of a text that is longer than its batch's sample, an excerpt within these bounds is checked.
_SHORTEST_EXCERPT = 512
_LONGEST_EXCERPT = 1 << 16
# The tokens at each end of an excerpt, which may differ for having been cut out.
_MARGIN = 8
# From a random start, a prime stride scatters the sample and visits each row once.
_STRIDE = 2**31 - 1


class AuditedEncoder:
    """Raises Mismatch. The sample depends on the batch alone, so a retry checks the same rows."""

    def __init__(
        self, fast: Encoder, reference: ReferenceEncoder, share: float = AUDITED_SHARE
    ) -> None:
        self.name = fast.name
        self._fast = fast
        self._reference = reference
        self._share = share

    def encode_column(self, texts: TextColumn) -> Encoded:
        encoded = self._fast.encode_column(texts)
        rows = ints(
            row
            for row, excerpt in self._sample(texts.utf8)
            if excerpt is None or not self._occurs(excerpt, encoded.ids[row])
        )
        if not self._reference.encode_column(texts.take(rows)).equals(encoded.take(rows)):
            raise Mismatch("its tokens differ from the reference's")
        return encoded

    def _sample(self, texts: Ragged) -> Iterator[tuple[int, str | None]]:
        """Rows, each with the excerpt to check, or None to check all of it."""
        size = len(texts.values)
        if not size:
            return
        chance = random.Random(zlib.crc32(texts.values[:256].tobytes(), size & 0xFFFFFFFF))
        first, budget = chance.randrange(len(texts)), size * self._share
        for step in range(len(texts)):
            text = texts[row := (first + step * _STRIDE) % len(texts)]
            length = int(min(max(budget, _SHORTEST_EXCERPT), _LONGEST_EXCERPT, len(text)))
            start = chance.randint(0, len(text) - length)
            excerpt = text[start : start + length].tobytes().decode(errors="ignore")
            yield row, excerpt if length < len(text) else None
            budget -= length
            if budget <= 0:
                return

    def _occurs(self, excerpt: str, ids: NDArray[Any]) -> bool:
        """Whether the excerpt's ids stand in `ids`. If not, the caller compares the whole text."""
        expected = self._reference.encode([excerpt], [()]).ids.values[_MARGIN:-_MARGIN]
        return len(expected) > 0 and expected.tobytes() in ids.tobytes()


# Kinds of text on which encoders tend to differ.
_SAMPLES = (
    "",
    " ",
    "\n",
    "The quick brown fox's 12 jumps weren't over the LAZY dog. I'M sure they'Ll say 'tis so.",
    "x =\n    42\n\tif y:\r\n        return  z   \n\n\n",
    "1 12 123 1234 12345 1,000,000.50 3.14159e-10 0x1F ½ ² ٣٤٥ ४२ Ⅷ",
    "https://example.com/a_b?c=d&e=%20#f <b>bold</b> a@example.org C:\\dir\\file ```py\n#!{[(",
    "caf\u00e9 cafe\u0301 \u212b \u1100\u1161\u11a8 ﬁ ＡＢＣ ǅ İı ſ ẞ \u0301alone a\u0323\u0307",
    "汉字与标点，。「かなカナ」한국어 ไทยไม่มีช่องว่าง हिन्दी Русский Ελληνικά עברית العربية",
    "👩\u200d👩\u200d👧 👍🏽 🇫🇷 ❤\ufe0f 𝒜𝔅 𠀀 \U0010ffff",
    "a\u00a0b\u2003c\u3000d\u2028e\u2029f\u0085g\u200bh\ufeffi\u180ej\u00adk\u202el",
    "\x00\x01\x04\x0b\x0c\x1b[0m\x1c\x1f\x7f\x80\ufffd\ufffe\ue000\u0378\U000e0001",
    "▁ ▁a Ġ Ċ ##ing <0x41> </w>",
    *(piece * 300 for piece in ("a", " ", "\n", "7", "=", "ab ", "字", " \n")),
)
_JOINTS = ("", " ", "  ", "\n", " \n", "\n\n", "\t", "'s", ".", "1")
_MIXTURES = 300
_MOST_ADDED = 300


def probe_texts(added_tokens: Sequence[str]) -> list[str]:
    """The samples, the tokenizer's added tokens in tight spots, and seeded mixtures of both."""
    chance = random.Random(0)
    added = chance.sample(list(added_tokens), min(len(added_tokens), _MOST_ADDED))
    texts = [*_SAMPLES, *(f"{token}a {token} b\n{token}{token}\n{token[:-1]}" for token in added)]
    for _ in range(_MIXTURES):
        pieces = []
        for text in chance.choices(_SAMPLES, k=6):
            start = chance.randint(0, len(text))
            pieces += [text[start : start + chance.randint(1, 12)], chance.choice(_JOINTS)]
        if added and chance.random() < 0.3:
            pieces.insert(chance.randrange(len(pieces)), chance.choice(added))
        texts.append("".join(pieces))
    return texts
