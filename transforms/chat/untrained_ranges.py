"""Takes the stretches that a record marks as untrained out of a row's trained spans.

A record counts characters in a message's content, but templates trim that content and lay out its
reasoning anew. So content and row are aligned by their characters other than white space.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from tokenloom.transforms.chat.message_style import THINK
from tokenloom.transforms.chat.turn_boundaries import Rendered, Span
from tokenloom.transforms.chat.turn_format import not_derivable
from tokenloom.transforms.core.records import Conversation, Message

_VISIBLE = re.compile(r"\S")


def spans_without_ranges(row: Rendered, conversation: Conversation) -> list[Span]:
    spans = []
    for turn, (start, end) in zip(row.turns, row.trained, strict=True):
        ranges = sorted((a, b) for at, a, b in conversation.untrained_ranges if at == turn)
        for first, last in located(ranges, conversation.messages[turn], row.text, (start, end)):
            if first < last:
                spans.append((start, first))
                start = max(start, last)
        spans.append((start, end))
    return [(start, end) for start, end in spans if start < end]


def located(ranges: Sequence[Span], message: Message, text: str, turn: Span) -> Iterator[Span]:
    """Where ranges of the message's content stand in `text`, which shows the message at `turn`."""
    content = message["content"]
    if not (ranges and content.strip()):
        return
    positions = _positions(message, text, turn)
    leading, _, trailing = content.partition(content.strip())
    opening, closing = positions[0], positions[-1] + 1
    opening -= len(leading) * text.endswith(leading, 0, opening)
    closing += len(trailing) * text.startswith(trailing, closing)
    gap_starts, gap_ends = [opening, *(at + 1 for at in positions)], [*positions, closing]

    visible = [found.start() for found in _VISIBLE.finditer(content)]

    def gap(offset: int) -> Span:
        """The white space of the row that stands for the content's at `offset`."""
        count = bisect_left(visible, offset)
        return gap_starts[count], gap_ends[count]

    for first, last in ranges:
        # The trained side keeps as much white space as it had.
        low, high = gap(first)
        start = min(low + first - len(content[:first].rstrip()), high)
        low, high = gap(last)
        end = max(high - len(content[last:]) + len(content[last:].lstrip()), low)
        # A word's token begins with the space before it, and must not be trained for that.
        if text[start - 1 : start] == " " and content[first : first + 1].strip():
            start -= 1
        yield start, max(start, end)


def _positions(message: Message, text: str, turn: Span) -> list[int]:
    """Where each visible character of the content is in `text`."""
    start, end = turn
    # The generation prompt may have written the tag that the content opens with.
    if message["content"].lstrip().startswith(THINK) and text[:start].rstrip().endswith(THINK):
        start = text.rfind(THINK, 0, start)
    content, shown = _squeezed(message["content"]), _squeezed(text[start:end])
    # Reasoning comes before the content, and may quote it.
    quoted = _squeezed(message.get("reasoning_content", "")).count(content)
    if shown.count(content) != quoted + 1:
        raise not_derivable("changes or repeats the text of a turn that is only partly trained")
    first = shown.rfind(content)
    positions = [found.start() for found in _VISIBLE.finditer(text, start, end)]
    return positions[first : first + len(content)]


def _squeezed(text: str) -> str:
    return "".join(text.split())
