"""Ids as the text that each stands for.

One string as a tokenizer splits it, and whether decoding gives it back.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

from tokenloom.pipeline.preview.rows import RowPart, TokenKind, common_start
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.encoders.loading import load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage, redact

_INCOMPLETE = "\ufffd"
# Tokens can end inside one character after another, but not for long.
_MOST_PENDING = 12


@dataclass(frozen=True)
class Token:
    id: int
    # As the vocabulary spells it, such as "Ġplum".
    string: str
    # Empty where the token ends inside a character, which then goes to the token that ends it.
    text: str
    kind: TokenKind
    special: bool
    # Character offsets in the text of the part.
    start: int
    end: int


@dataclass(frozen=True)
class TokenRun:
    """Tokens of one kind. Of many, only those at both ends are spelled."""

    kind: TokenKind
    head: list[Token]
    omitted: int
    tail: list[Token]


class Vocabulary:
    def __init__(self, backend: Any) -> None:
        """`backend` is a `tokenizers.Tokenizer`."""
        self._backend = backend
        added = backend.get_added_tokens_decoder()
        self.special_ids = {token_id for token_id, token in added.items() if token.special}

    def decode(self, ids: list[int]) -> str:
        text: str = self._backend.decode(ids, skip_special_tokens=False)
        return text

    def tokens(self, part: RowPart, start: int = 0, stop: int | None = None) -> list[Token]:
        """With `start`, the offsets count from that token."""
        context = part.context[-_MOST_PENDING:] + part.ids[:start][-_MOST_PENDING:]
        shown = part[start:stop]
        texts = list(self._pieces(context + shown.ids))[len(context) :]
        tokens, end = [], 0
        for token_id, kind, text in zip(shown.ids, shown.kinds, texts, strict=True):
            string = self._backend.id_to_token(token_id) or ""
            special = token_id in self.special_ids
            tokens.append(Token(token_id, string, text, kind, special, end, end := end + len(text)))
        return tokens

    def runs(self, part: RowPart, most: Mapping[TokenKind, int]) -> Iterator[TokenRun]:
        """`most` limits how many tokens of a run are spelled, for the kinds that it names."""
        stop = 0
        for kind, members in groupby(part.kinds):
            start, stop = stop, stop + len(list(members))
            if stop - start <= most.get(kind, stop):
                yield TokenRun(kind, self.tokens(part, start, stop), 0, [])
                continue
            each = most[kind] // 3
            head, tail = (
                self.tokens(part, start, start + each),
                self.tokens(part, stop - each, stop),
            )
            yield TokenRun(kind, head, stop - start - 2 * each, tail)

    def _pieces(self, ids: list[int]) -> Iterator[str]:
        """What each id adds to the decoded text. Alone, it would lose its space or its bytes."""
        start = done = 0
        given = ""
        for end in range(1, len(ids) + 1):
            text = self.decode(ids[start:end])
            pending = text.endswith(_INCOMPLETE) and end < min(len(ids), done + _MOST_PENDING)
            if pending:
                text = text.rstrip(_INCOMPLETE)
            yield text[common_start(given, text) :]
            if pending:
                given = max(given, text, key=len)
            else:
                start, done = done, end
                given = self.decode(ids[start:end])


@dataclass(frozen=True)
class TokenizedText:
    tokenizer: str
    vocab_size: int
    text: str
    # Their offsets are in `text`, however the tokenizer normalized it.
    tokens: list[Token]
    decoded: str

    @property
    def survives(self) -> bool:
        return self.decoded == self.text

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"survives": self.survives}


def split_text(text: str, staged: StagedTokenizer, storage: Storage) -> TokenizedText:
    """Adds no special token, since those depend on the task."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError("--text is not valid UTF-8. Check the terminal's encoding.") from None
    backend = load_encoders(staged, storage).reference.backend
    vocabulary, encoding = Vocabulary(backend), backend.encode(text, add_special_tokens=False)
    spelled = vocabulary.tokens(RowPart("text", encoding.ids, [TokenKind.MASKED] * len(encoding)))
    tokens = [
        replace(token, start=start, end=end)
        for token, (start, end) in zip(spelled, encoding.offsets, strict=True)
    ]
    decoded = vocabulary.decode(encoding.ids)
    return TokenizedText(redact(staged.name), staged.vocab_size, text, tokens, decoded)
