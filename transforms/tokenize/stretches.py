"""Divides a row's trained text wherever its kind or the record's own weight changes."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokenloom.transforms.chat import Rendered, Span
from tokenloom.transforms.chat.kinds import KindFinder
from tokenloom.transforms.chat.message_style import THOUGHT
from tokenloom.transforms.chat.untrained_ranges import located
from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.records import Conversation, Message, Weight, own_keys
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import WEIGHT_RANGE

# A span of the row, and the factor for the weights inside it.
_Scaled = tuple[Span, float]


class Stretch(NamedTuple):
    """Characters of a row that are trained alike."""

    start: int
    end: int
    message: int
    kind: Kind | None
    # Yet to be multiplied by the weight of its kind, if that is known.
    weight: float = 1.0


class Undivided(Rejected):
    """Two parts of a turn have different weights, and the template hides where they meet."""

    def __init__(self, what: str) -> None:
        super().__init__(
            Reason.MASK_NOT_DERIVABLE,
            f"The chat template shows no boundary between {what} in a turn, so they cannot have "
            "different weights. Give them one weight, or another template with --chat-template.",
        )


def stretches_of(
    row: Rendered, chat: Conversation, finder: KindFinder, of_kinds: Mapping[str, float]
) -> list[Stretch]:
    """Divides a row's trained text by kind and weight.

    `of_kinds` is `--loss-weight`. Raises `Rejected` where a weight has no place.
    """
    stretches: list[Stretch] = []
    own: dict[int, list[Weight]] = {}
    for each in chat.weights:
        own.setdefault(each.message, []).append(each)
    for turn, span in zip(row.turns, row.whole_turns or row.trained, strict=True):
        of_turn: list[Stretch] = []
        message, start = chat.messages[turn], span[0]
        for end, kind in finder.boundaries(row.text, span, message):
            if start < end:
                weight = 1.0 if kind else _weight_of_undivided(message, not of_turn, of_kinds)
                of_turn.append(Stretch(start, end, turn, kind, weight))
                start = end
        if turn in own:
            of_turn = _scaled(of_turn, list(_placed(own[turn], row.text, of_turn, message, finder)))
            for stretch in of_turn:
                _check_range(stretch.weight, stretch.weight * of_kinds.get(stretch.kind or "", 1))
        stretches += of_turn
    return list(_within(stretches, row.trained)) if row.whole_turns else stretches


def _weight_of_undivided(message: Message, is_whole: bool, of_kinds: Mapping[str, float]) -> float:
    """The weight of a turn or of its rest, which needs no boundaries if all its kinds agree."""
    has_calls = "tool_calls" in message or own_keys(message)
    kinds = [Kind.ANSWER, *([Kind.TOOL_CALLS] if has_calls else [])]
    if is_whole and ("reasoning_content" in message or THOUGHT in message["content"]):
        kinds.append(Kind.REASONING)
    weights = {of_kinds.get(kind, 1.0) for kind in kinds}
    if len(weights) > 1:
        raise Undivided(" and ".join(kinds))
    return weights.pop()


def _placed(
    weights: list[Weight], text: str, turn: list[Stretch], message: Message, finder: KindFinder
) -> Iterator[_Scaled]:
    """Where in the row stands what each of a turn's own weights is for."""
    whole = turn[0].start, turn[-1].end
    for kind in dict.fromkeys(weight.kind for weight in weights):
        own = [weight for weight in weights if weight.kind is kind]
        spans = [(it.start, it.end) for it in turn if it.kind is kind]
        if kind is None:
            yield from ((whole, weight.value) for weight in own)
        elif kind is Kind.ANSWER:
            yield from _in_text(own, message, text, whole)
        elif not spans or any(it.kind is None for it in turn):
            raise Undivided(f"{kind} and the rest")
        elif kind is Kind.REASONING:
            yield from _in_reasoning(own, message["reasoning_content"], text, spans[0])
        else:
            yield from _in_calls(own, message, text, spans, finder)


def _in_text(weights: list[Weight], message: Message, text: str, span: Span) -> Iterator[_Scaled]:
    spans = located([(it.start, it.end) for it in weights], message, text, span)
    return zip(spans, (it.value for it in weights), strict=False)


def _in_reasoning(
    weights: list[Weight], reasoning: str, text: str, span: Span
) -> Iterator[_Scaled]:
    """A weight on all of the reasoning covers the tags around it too."""
    first, last = len(reasoning) - len(reasoning.lstrip()), len(reasoning.rstrip())
    yield from ((span, it.value) for it in weights if it.start <= first and it.end >= last)
    parts = [it for it in weights if it.start > first or it.end < last]
    yield from _in_text(parts, Message(role="assistant", content=reasoning), text, span)


def _in_calls(
    weights: list[Weight], message: Message, text: str, spans: list[Span], finder: KindFinder
) -> Iterator[_Scaled]:
    """Where the weights of a turn's calls apply.

    `spans` has the calls, and then the terminator if the turn's text stands between the two.
    """
    count, edges = len(message["tool_calls"]), {0: spans[0][0]}
    if any(it.end - it.start < count for it in weights):
        if (later := finder.later_calls(text, spans[0], message)) is None:
            raise Undivided("one call and the next")
        edges |= dict(enumerate(later, start=1))
    edges[count] = spans[-1][1]
    for it in weights:
        for start, end in spans:
            yield (max(start, edges[it.start]), min(end, edges[it.end])), it.value


def _scaled(turn: list[Stretch], factors: list[_Scaled]) -> list[Stretch]:
    """The stretches, divided at the ends of each span, with the weights inside it multiplied."""
    first, last = turn[0].start, turn[-1].end
    inner = (edge for span, _ in factors for edge in span if first < edge < last)
    edges = sorted({first, *(it.end for it in turn), *inner})
    products = np.ones(len(edges))
    with np.errstate(over="ignore", invalid="ignore"):  # The range is checked afterwards.
        for (start, end), factor in factors:
            products[bisect_left(edges, start) : bisect_left(edges, end)] *= factor
    divided = []
    for (start, end), product in zip(pairwise(edges), products.tolist(), strict=False):
        whole = next(it for it in turn if it.end >= end)
        divided.append(whole._replace(start=start, end=end, weight=whole.weight * product))
    return divided


def _within(stretches: list[Stretch], spans: list[Span]) -> Iterator[Stretch]:
    """The parts of the stretches that lie in one of the spans. Both are in order."""
    first = 0
    for start, end in spans:
        while stretches[first].end <= start:
            first += 1
        for at in range(first, len(stretches)):
            if (it := stretches[at]).start >= end:
                break
            yield it._replace(start=max(start, it.start), end=min(end, it.end))


def _check_range(*weights: float) -> None:
    least, most = WEIGHT_RANGE
    for weight in weights:
        if weight and not least <= weight <= most:
            raise Rejected(
                Reason.INVALID_FIELD,
                f"The weights of a turn come to {weight:g}, which loss_weights cannot hold. Use "
                f"0, or a number from {least:.0e} to {most:.0e}.",
            )
