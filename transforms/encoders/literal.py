"""Encodes texts in which some control strings are tokens and others must stay text.

Encoding the pieces apart would be wrong: a piece merges with its neighbours, and SentencePiece
treats the start of a text specially. So a copy of the tokenizer knows every special token under a
secret name, and the control strings that are meant as tokens are respelled with those names.
"""

import json
import re
import secrets
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

from tokenloom.transforms.encoders.encoder import Encoded, Span
from tokenloom.transforms.encoders.reference import ReferenceEncoder


def any_of(strings: Sequence[str]) -> re.Pattern[str]:
    """Matches as a tokenizer matches added tokens: leftmost, then longest."""
    longest_first = sorted(filter(None, strings), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


class LiteralEncoder:
    def __init__(self, backend: str) -> None:
        config = json.loads(backend)
        added = config["added_tokens"]
        secret = secrets.token_hex(12)
        self._names = {
            token["content"]: _secret_name(token["content"], f"{secret}x{token['id']}x")
            for token in added
            if token["special"]
        }
        self._added = any_of([token["content"] for token in added])
        # Such a token is matched only in some places. Elsewhere its secret name would become text.
        is_choosy = any(
            token["single_word"] or (token["normalized"] and config["normalizer"])
            for token in added
            if token["special"]
        )
        self._original = ReferenceEncoder(backend).backend if is_choosy else None
        for token in added:
            token["content"] = self._names.get(token["content"], token["content"])
        _rename_in_model(config["model"], self._names)
        self._encoder = ReferenceEncoder(json.dumps({**config, "post_processor": None}))

    def encode(self, texts: Sequence[tuple[str, Sequence[int], Sequence[Span]]]) -> Encoded:
        """Takes each text with its boundaries, and with the spans that stay text."""
        rows = [self._respell(*text) for text in texts]
        return self._encoder.encode([text for text, _ in rows], [moved for _, moved in rows])

    def _respell(
        self, text: str, boundaries: Sequence[int], literal: Sequence[Span]
    ) -> tuple[str, list[int]]:
        spans = sorted(literal)
        span_ends = [end for _, end in spans]
        ends, growth = [0], [0]
        is_token = self._tokens_in(text)

        def respelled(match: re.Match[str]) -> str:
            next_span = bisect_right(span_ends, match.start())
            is_literal = next_span < len(spans) and spans[next_span][0] < match.end()
            if is_literal or not is_token(match):
                return match.group()
            name = self._names.get(match.group(), match.group())
            ends.append(match.end())
            growth.append(growth[-1] + len(name) - len(match.group()))
            return name

        text = self._added.sub(respelled, text)
        return text, [at + growth[bisect_right(ends, at) - 1] for at in boundaries]

    def _tokens_in(self, text: str) -> Callable[[re.Match[str]], bool]:
        """Whether the tokenizer itself would take a control string of this text as a token."""
        if (original := self._original) is None:
            return lambda _: True
        encoding = original.encode(text, add_special_tokens=False)
        ids = encoding.ids

        def is_token(match: re.Match[str]) -> bool:
            at = encoding.char_to_token(match.end() - 1)
            return at is not None and ids[at] == original.token_to_id(match.group())

        return is_token


def _secret_name(content: str, secret: str) -> str:
    # Longer than the content and with the same ends, so boundaries and word ends keep their sense.
    return content[0] + secret + content


def _rename_in_model(model: dict[str, Any], names: dict[str, str]) -> None:
    """A Unigram model holds `</s>` as a piece too, and would find it in ordinary text."""
    if isinstance(model["vocab"], list):
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
        return
    model["vocab"] = {names.get(piece, piece): token for piece, token in model["vocab"].items()}
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        model["merges"] = [
            pair for pair in model["merges"] if names.keys().isdisjoint((*pair, "".join(pair)))
        ]
