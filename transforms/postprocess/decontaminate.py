"""Decontamination: finds the records that share word n-grams with an evaluation set."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.core.records import RawRecords, Record
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.normalize.values import folded_keys
from tokenloom.transforms.postprocess.drops import drop_table, merged_drops
from tokenloom.transforms.postprocess.exchange.tables import Hashes
from tokenloom.transforms.postprocess.sidecars.ngrams import (
    HashedWords,
    hashed_batches,
    strings_in,
    words_of,
)

# Where an item's question is, the likeliest first.
_QUESTION_FIELDS = (
    *("question", "instruction", "prompt", "problem", "query"),
    *("messages", "conversations", "turns", "text", "input"),
)
_SYSTEM_FIELDS = ("system", "system_prompt", "tools")
_BITMAP_BITS = 24


def grams_of_items(items: RawRecords, size: int, file: int, line_offset: int) -> pa.Table:
    """Every `size` words in a row of any field, and the whole question if it is shorter.

    No other short field counts, or the answer "4" would match half of the input. Punctuation is
    read both as a space and as absent, so "don't" is found as "don t" and as "dont".
    """
    texts, lines = [], []
    for item, line in zip(items.values, items.lines, strict=True):
        fields = _without_system(folded_keys(item))
        question = _question_of(fields)
        for text in dict.fromkeys((question, *strings_in(fields))):
            for words in _readings(text):
                if len(words) >= size or (words and text == question):
                    texts.append(words)
                    lines.append(line + line_offset)
    hashed = HashedWords(texts)
    hashes, owners = hashed.grams_or_whole(size)
    return pa.table(
        {
            "hash": hashes,
            "words": np.minimum(hashed.lengths[owners], size),
            "file": np.full(len(hashes), file),
            "line": np.array(lines, np.int64)[owners],
        }
    )


def index_of(grams: Sequence[pa.Table]) -> pa.Table:
    """Sorted by hash, with the first item that has each."""
    whole = pa.concat_tables(grams)
    return whole.take(np.unique(whole["hash"].to_numpy(), return_index=True)[1])


class EvaluationIndex:
    def __init__(self, index: pa.Table) -> None:
        self._hashes, self._words, self._files, self._lines = (
            index[name].to_numpy() for name in ("hash", "words", "file", "line")
        )
        self._sizes = np.unique(self._words)[::-1].tolist()
        # Of the hashes' leading bits. It spares nearly every n-gram the binary search.
        self._bitmap = np.zeros(1 << _BITMAP_BITS, bool)
        self._bitmap[self._hashes >> (64 - _BITMAP_BITS)] = True

    def overlaps(self, records: Sequence[Record]) -> pa.Table:
        """A table of drops. Each names the item of the record's first longest match."""
        drops = []
        for start, hashed in hashed_batches(records, with_system=True):
            for size in self._sizes:
                hashes, owners = hashed.grams(size)
                found, entries = self._look_up(hashes)
                matched, firsts = np.unique(owners[found], return_index=True)
                item = self._files[entries[firsts]], self._lines[entries[firsts]]
                drops.append(drop_table(start + matched, Reason.CONTAMINATED, *item, size))
        return merged_drops(drops)

    def _look_up(self, hashes: Hashes) -> tuple[Ints, Ints]:
        """Which of the hashes are in the index, and where."""
        likely = np.flatnonzero(self._bitmap[hashes >> (64 - _BITMAP_BITS)])
        entries = np.searchsorted(self._hashes, hashes[likely]) % len(self._hashes)
        is_there = self._hashes[entries] == hashes[likely]
        return likely[is_there], entries[is_there]


def _readings(text: str) -> Iterator[list[str]]:
    yield (split := words_of(text))
    if (joined := words_of(text, punctuation_splits=False)) != split:
        yield joined


def _question_of(fields: dict[str, Any]) -> str:
    """Of several turns the longest, since a greeting alone says nothing of the item."""
    for name in _QUESTION_FIELDS:
        asked = fields.get(name)
        if isinstance(asked, list):
            asked = [
                _content_of(turn) for turn in asked if _role_of(turn) in (None, "user", "human")
            ]
        if question := max(strings_in(asked), key=len, default=""):
            more = strings_in(fields.get("input") if name == "instruction" else None)
            return "\n".join((question, *more))
    return max(strings_in(fields), key=len, default="")


def _without_system(fields: dict[str, Any]) -> dict[str, Any]:
    """An item's system prompt is boilerplate, which clean records may well share."""
    return {
        name: [turn for turn in value if _role_of(turn) not in ("system", "developer")]
        if isinstance(value, list)
        else value
        for name, value in fields.items()
        if name not in _SYSTEM_FIELDS
    }


def _role_of(turn: Any) -> Any:
    return turn.get("role", turn.get("from")) if isinstance(turn, dict) else None


def _content_of(turn: Any) -> Any:
    return turn.get("content", turn.get("value")) if isinstance(turn, dict) else turn
