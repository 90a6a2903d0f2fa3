"""A row of any task as named parts, such as prompt, chosen and rejected, with each token's kind.

The tokens that truncation cut are found by comparing a row with the same row made with no limit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from enum import StrEnum, auto
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from tokenloom.pipeline.terminal import counted
from tokenloom.transforms.core.choices import Kind, Task
from tokenloom.transforms.core.columns import LOSS_WEIGHTS
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.tokenize.weights import ANNOTATIONS

SIDES = ("chosen", "rejected")


class TokenKind(StrEnum):
    TRAINED = auto()
    MASKED = auto()
    CUT = auto()
    PADDING = auto()


class Loss(NamedTuple):
    """How a token of a trained turn counts. An output knows only the weight."""

    weight: float
    kind: str | None = None
    # Its position among the messages that the row shows.
    message: int | None = None

    @property
    def is_plain(self) -> bool:
        return self.weight == 1 and self.kind in (None, Kind.ANSWER)

    def __str__(self) -> str:
        """
        >>> str(Loss(0.5, "reasoning")), str(Loss(1, "answer")), str(Loss(1))
        ('reasoning *0.5', 'answer', '*1')
        """
        weight = "" if self.weight == 1 and self.kind else f"*{self.weight:g}"
        return f"{self.kind or ''} {weight}".strip()


@dataclass(frozen=True)
class RowImage:
    # Its tokens within their part.
    start: int
    stop: int
    width: int
    height: int
    path: str | None
    data: bytes

    @property
    def middle(self) -> int:
        """The token that says whether it was cut. Those at its ends can be another image's too."""
        return (self.start + self.stop) // 2

    def __str__(self) -> str:
        return f"{self.width}×{self.height}, {counted(self.stop - self.start, 'token')}"


@dataclass(frozen=True)
class RowPart:
    name: str
    ids: list[int]
    kinds: list[TokenKind]
    # What the model sees before it, which can decide whether it begins with a space.
    context: list[int] = field(default_factory=list)
    # One for each id, or empty where nothing is known.
    known_losses: list[Loss | None] = field(default_factory=list)
    images: Sequence[RowImage] = ()

    @property
    def losses(self) -> list[Loss | None]:
        return self.known_losses or [
            Loss(1.0) if it is TokenKind.TRAINED else None for it in self.kinds
        ]

    def count(self, *kinds: TokenKind) -> int:
        return sum(map(self.kinds.count, kinds))

    @property
    def length(self) -> int:
        return self.count(TokenKind.TRAINED, TokenKind.MASKED)

    def __getitem__(self, where: slice) -> "RowPart":
        return RowPart(
            self.name, self.ids[where], self.kinds[where], self.context, self.known_losses[where]
        )


@dataclass(frozen=True)
class PreviewRow:
    file: str
    # The record's line in an input, or the row's number in a shard. Both count from 1.
    line: int
    parts: list[RowPart]
    label: str | None = None
    # For a row of an output: its split and its index there, from 0, and each record's place.
    split: str | None = None
    index: int | None = None
    records: Sequence[tuple[str, int]] = ()


def parts_of(row: dict[str, Any], task: Task) -> list[RowPart]:
    """The parts of a row that has the columns of the default profile."""
    match task:
        case Task.PREFERENCE:
            whole = _part("prompt", row, "prompt_")
            ids = [
                i
                for i, kind in zip(whole.ids, whole.kinds, strict=True)
                if kind is TokenKind.MASKED
            ]
            sides = (_part(side, row, f"{side}_")[len(ids) :] for side in SIDES)
            answers = [replace(side, context=ids) for side in sides]
            return [RowPart("prompt", ids, [TokenKind.MASKED] * len(ids)), *answers]
        case Task.SEQ2SEQ:
            target = [label for label in row["labels"] if label != IGNORED]
            source = _part("source", row | {"labels": None})
            return [source, RowPart("target", target, [TokenKind.TRAINED] * len(target))]
        case Task.CLASSIFY:
            return [_part("input", row | {"labels": None})]
        case Task.PROMPT:
            return [_part("prompt", row | {"labels": None})]
    whole = _part("input", row)
    if not row.get("seq_lengths"):
        return [whole]
    # Any padding stays with the last example.
    bounds = pairwise([0, *accumulate(row["seq_lengths"][:-1]), None])
    return [
        replace(whole[start:stop], name=f"example {number}")
        for number, (start, stop) in enumerate(bounds, start=1)
    ]


def label_of(row: dict[str, Any], task: Task, names: list[str]) -> str | None:
    if task is Task.KTO:
        return "desirable" if row["label"] else "undesirable"
    if task is Task.CLASSIFY:
        label = row["labels"]
        return f"{names[label]} ({label})" if 0 <= label < len(names) else str(label)
    return None


def describe_row(row: PreviewRow) -> str:
    def count(*kinds: TokenKind) -> int:
        return sum(part.count(*kinds) for part in row.parts)

    counts = {
        "trained": TokenKind.TRAINED,
        "cut off": TokenKind.CUT,
        "of padding": TokenKind.PADDING,
    }
    length = counted(count(TokenKind.TRAINED, TokenKind.MASKED), "token")
    if sides := [part.length for part in row.parts if part.name in SIDES]:
        length = f"{counted(row.parts[0].length + max(sides), 'token')} on the longer side"
        counts = {f"{name} in all": kind for name, kind in counts.items()}
    kinds = (
        part.kinds[it.middle] for part in row.parts if part.name != SIDES[1] for it in part.images
    )
    images = sum(kind is not TokenKind.CUT for kind in kinds)
    phrases = [length, counted(images, "image")] if images else [length]
    phrases += [f"{count(kind):,} {name}" for name, kind in counts.items() if count(kind)]
    return ", ".join(phrases if row.label is None else [*phrases, f"label {row.label}"])


def _part(name: str, row: dict[str, Any], prefix: str = "") -> RowPart:
    ids = row[f"{prefix}input_ids"]
    labels = row.get(f"{prefix}labels") or [IGNORED] * len(ids)
    kinds = [
        TokenKind.PADDING
        if not attended
        else TokenKind.MASKED
        if label == IGNORED
        else TokenKind.TRAINED
        for attended, label in zip(row[f"{prefix}attention_mask"], labels, strict=True)
    ]
    if not (row.get(LOSS_WEIGHTS.name) or row.get(prefix + ANNOTATIONS)):
        return RowPart(name, ids, kinds)
    weights = row.get(LOSS_WEIGHTS.name) or [float(it is TokenKind.TRAINED) for it in kinds]
    annotations = row.get(prefix + ANNOTATIONS) or [None] * len(ids)
    losses = [
        # As the user wrote it, and not as a float32 rounds it.
        Loss(float(f"{weight:.7g}"), **annotation or {}) if weight or annotation else None
        for weight, annotation in zip(weights, annotations, strict=True)
    ]
    return RowPart(name, ids, kinds, [], losses)


def with_cut_tokens(kept: RowPart, whole: list[int], start: int) -> RowPart:
    """`kept`, with the other tokens of `whole` put back as cut. The first gap is at `start`.

    >>> kept = RowPart("", [1, 4, 6], [TokenKind.MASKED] * 3)
    >>> shown = with_cut_tokens(kept, [1, 2, 3, 4, 5, 6], 1)
    >>> [token for token, kind in zip(shown.ids, shown.kinds) if kind is TokenKind.CUT]
    [2, 3, 5]
    """
    end = common_start(kept.ids[start:][::-1], whole[start:][::-1])
    middle, uncut = kept[start : len(kept.ids) - end], whole[start : len(whole) - end]
    pieces = [kept[:start]]
    # What stays between two gaps, or was written anew: a stop token, or a turn rendered again.
    matcher = SequenceMatcher(None, uncut, middle.ids, autojunk=False)
    for change, first, last, first_kept, last_kept in matcher.get_opcodes():
        if change != "equal":
            pieces.append(RowPart("", uncut[first:last], [TokenKind.CUT] * (last - first)))
        pieces.append(middle[first_kept:last_kept])
    return joined([*pieces, kept[len(kept.ids) - end :]])


def gap_start(
    kept: list[int], whole: list[int], keeps_end: bool, is_boundary: Callable[[int], bool]
) -> int:
    """Where the cut began. With repeated tokens several cuts give one row, so the mode decides.

    >>> [gap_start([7, 7], [7, 7, 7], keeps_end, lambda _: True) for keeps_end in (True, False)]
    [0, 2]
    """
    latest = common_start(kept, whole)
    earliest = min(latest, len(kept) - common_start(kept[::-1], whole[::-1]))
    if not keeps_end:
        return latest
    return next(filter(is_boundary, range(earliest, latest + 1)), earliest)


def common_start(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (
        at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]
    )
    return next(differing, min(len(first), len(second)))


def joined(pieces: list[RowPart]) -> RowPart:
    ids = [token for piece in pieces for token in piece.ids]
    kinds = [kind for piece in pieces for kind in piece.kinds]
    losses = [loss for piece in pieces for loss in piece.losses]
    return replace(pieces[0], ids=ids, kinds=kinds, known_losses=losses)
