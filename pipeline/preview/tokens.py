"""Decodes ids token by token, and splits one string for `preview --text`."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

from tokenloom.pipeline.preview.rows import Loss, RowImage, RowPart, TokenKind, common_start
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
    # For a token of a trained turn, as in `Loss`.
    weight: float = 0.0
    loss_kind: str | None = None
    message: int | None = None


@dataclass(frozen=True)
class TokenRun:
    """Tokens of one kind. Of many, only those at both ends are spelled."""

    kind: TokenKind
    head: list[Token]
    omitted: int
    tail: list[Token]
    # Its kind and weight, in a part that has more than plain answers.
    caption: str = ""
    # For the tokens of one image, which `head` then shows as one item.
    image: RowImage | None = None

    @property
    def length(self) -> int:
        if self.image:
            return self.image.stop - self.image.start
        return len(self.head) + self.omitted + len(self.tail)


class Vocabulary:
    def __init__(self, backend: Any) -> None:
        """`backend` is a `tokenizers.Tokenizer`."""
        self.backend = backend
        added = backend.get_added_tokens_decoder()
        self.special_ids = {token_id for token_id, token in added.items() if token.special}

    def decode(self, ids: list[int]) -> str:
        text: str = self.backend.decode(ids, skip_special_tokens=False)
        return text

    def decode_all(self, sequences: list[list[int]]) -> list[str]:
        return list(self.backend.decode_batch(sequences, skip_special_tokens=False))

    def normalize(self, text: str) -> str:
        """The text as the tokenizer sees it before splitting."""
        normalizer, text = self.backend.normalizer, text.encode(errors="replace").decode()
        return str(normalizer.normalize_str(text)) if normalizer else text

    def tokens(self, part: RowPart, start: int = 0, stop: int | None = None) -> list[Token]:
        """The tokens of a part, from `start` to `stop`. Their offsets count from `start`."""
        context = part.context[-_MOST_PENDING:] + part.ids[:start][-_MOST_PENDING:]
        shown = part[start:stop]
        texts = list(self._pieces(context + shown.ids))[len(context) :]
        tokens, end = [], 0
        for token_id, kind, loss, text in zip(
            shown.ids, shown.kinds, shown.losses, texts, strict=True
        ):
            string = self.backend.id_to_token(token_id) or ""
            special = token_id in self.special_ids
            first, end, known = end, end + len(text), loss or Loss(0.0)
            tokens.append(Token(token_id, string, text, kind, special, first, end, *known))
        return tokens

    def runs(self, part: RowPart, most: Mapping[TokenKind, int]) -> Iterator[TokenRun]:
        """A part as runs of one kind. `most` limits the tokens spelled out in a run, by kind."""
        start = 0
        for image in part.images:
            yield from self._text_runs(part, start, image.start, most)
            middle = image.middle
            item = Token(part.ids[middle], "", f"[image {image}]", part.kinds[middle], True, 0, 0)
            yield TokenRun(item.kind, [item], 0, [], image=image)
            start = image.stop
        yield from self._text_runs(part, start, len(part.ids), most)

    def _text_runs(
        self, part: RowPart, first: int, end: int, most: Mapping[TokenKind, int]
    ) -> Iterator[TokenRun]:
        stop, is_plain = first, all(loss.is_plain for loss in part.losses if loss)
        captions = ("" if is_plain or not loss else str(loss) for loss in part.losses[first:end])
        for (kind, caption), members in groupby(zip(part.kinds[first:end], captions, strict=True)):
            start, stop = stop, stop + len(list(members))
            if stop - start <= most.get(kind, stop):
                yield TokenRun(kind, self.tokens(part, start, stop), 0, [], caption)
                continue
            each = most[kind] // 3
            head, tail = (
                self.tokens(part, start, start + each),
                self.tokens(part, stop - each, stop),
            )
            yield TokenRun(kind, head, stop - start - 2 * each, tail, caption)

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
    """The tokens of one string, without special tokens, since those depend on the task."""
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
