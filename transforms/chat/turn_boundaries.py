"""Finds each trained turn in the rendered text, and groups the turns into rows.

A turn is trained on the text that ends with it. It shares the row of later turns if that row
begins with the same text, and gets a row of its own if the template has rewritten it by then.

That takes two renders for each turn. A `TurnBoundary` saves them: it is what stood around a turn
with the same neighbours in a probe. Where the text is not as expected, the turn is rendered.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from tokenloom.transforms.chat.excerpts import Outline
from tokenloom.transforms.chat.message_style import MessageStyle, Tools
from tokenloom.transforms.chat.probes import PLACEHOLDER, ChatShape
from tokenloom.transforms.chat.turn_format import TurnFormat, not_derivable
from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Rejected

# Character offsets: the first character, and the one after the last.
Span = tuple[int, int]

# Up to this message, rendering all that precedes a turn costs no more than an excerpt.
_NEAR_THE_START = 24


class Rendered(msgspec.Struct, gc=False):
    """The text of one row."""

    text: str
    # One for each trained turn, with its terminator, in order; more where a part of it is not
    # trained. `--train-on all`: the whole text. None in a prompt.
    trained: list[Span]
    # What ends the last trained turn: the end of its span, and what `--overflow terminate` appends.
    stop: str
    # The positions in `Conversation.messages` of the trained turns.
    turns: list[int]
    # The row shows `messages[:message_count]`.
    message_count: int
    # Control strings that came from the data and must be encoded as ordinary text, in order.
    literal: tuple[Span, ...] = ()
    # The data holds a control string, whether parsed or kept as text.
    has_control_strings: bool = False
    # A message holds the template's own turn header.
    templated_twice: bool = False
    # Where a part of a turn is not trained: one span for each turn, with those parts.
    whole_turns: Sequence[Span] = ()


# The kinds before, of and after a turn; the row's last kind; whether a user speaks in between.
TurnContext = tuple[ChatShape, str, bool]


class TurnBoundary(NamedTuple):
    """The template's text on both sides of a trained turn."""

    # All that the template writes between the previous message and the trained span.
    lead_in: str
    # How the generation prompt goes on, where the probe's answer parted from it.
    prompt_rest: str
    stop: str
    # How often the lead_in recurs inside the turn, as between reasoning and answer.
    repeats: int

    def find(self, text: str, before: int, messages: Sequence[Message], turn: int) -> Span | None:
        """The last span in `text[:before]` that follows the lead_in, if it is that of `turn`."""
        lead_in, prompt_rest, stop, repeats = self
        found = text.rfind(lead_in, 0, before)
        while repeats and found > 0:
            found, repeats = text.rfind(lead_in, 0, found), repeats - 1
        start = found + len(lead_in)
        if found < 0 or (prompt_rest and text.startswith(prompt_rest, start)):
            return None
        content = messages[turn]["content"]
        if text.startswith(content, start):
            end = text.find(stop, start + len(content), before)
        else:
            end = text.find(stop, start, before)
            if end >= 0 and text.find(content.strip(), start, end) < 0:
                return None
        return (start, end + len(stop)) if end >= 0 else None


TurnBoundaries = Mapping[TurnContext, TurnBoundary]


def turn_context(shape: ChatShape, turn: int, message_count: int, last_user: int) -> TurnContext:
    """All that may change the text around a turn.

    `last_user` is the position of the last user turn among the row's `message_count`.
    """
    neighbours = shape[turn - 1 : turn + 2 if turn + 2 <= message_count else message_count]
    return neighbours, shape[message_count - 1], turn < last_user


def lead_in_before(text: str, start: int, previous_end: int) -> str:
    """A probe's text from the last placeholder, or the previous turn's end, to `start`."""
    ends = (found.end() for found in PLACEHOLDER.finditer(text, 0, start))
    return text[max(previous_end, max(ends, default=0)) : start]


class RowSplitter:
    """Splits one conversation into rows."""

    __slots__ = (
        "_boundaries",
        "_messages",
        "_outline",
        "_shape",
        "_style",
        "_tools",
        "_turn_format",
    )

    def __init__(
        self,
        style: MessageStyle,
        turn_format: TurnFormat,
        messages: Sequence[Message],
        tools: Tools,
        shape: ChatShape,
        boundaries: TurnBoundaries,
    ) -> None:
        self._style, self._turn_format, self._boundaries = style, turn_format, boundaries
        self._messages, self._tools, self._shape = messages, tools, shape
        self._outline: Outline | None = None

    def rows(self, trained: Sequence[int], last_only: bool = False) -> list[Rendered]:
        """Works from the last turn to the first, so rows and spans are gathered backwards."""
        row = self._last_row(trained[-1])
        rows = [row]
        last_user = last_user_in(self._messages, row.message_count)
        for turn in trained[-2::-1]:
            span = self._in_place(row, turn, last_user)
            if span is None and turn > _NEAR_THE_START:
                span = self._by_excerpt(row, turn)
            if span is None:
                alone = self._alone(turn)
                if not _begins_with(row, alone):
                    if last_only:
                        break
                    rows.append(row := alone)
                    last_user = last_user_in(self._messages, turn)
                    continue
                span = alone.trained[0]
            row.trained.append(span)
            row.turns.append(turn)
        for row in rows:
            row.trained.reverse()
            row.turns.reverse()
        return rows[::-1]

    def _last_row(self, turn: int) -> Rendered:
        """Messages after the last trained turn stay, unless they make the template rewrite it."""
        row = self._alone(turn)
        if row.message_count < len(self._messages):
            whole = self._style.try_render(self._messages, self._tools)
            if whole.startswith(row.text[: row.trained[0][1]]):
                row.text, row.message_count = whole, len(self._messages)
        return row

    def _in_place(self, row: Rendered, turn: int, last_user: int) -> Span | None:
        boundary = self._boundaries.get(
            turn_context(self._shape, turn, row.message_count, last_user)
        )
        if boundary is None:
            return None
        # Looking back from the next trained turn, an untrained one would be met first.
        for message in self._messages[turn + 1 : row.turns[-1]]:
            if message["role"] == "assistant":
                return None
        return boundary.find(row.text, row.trained[-1][0] - 1, self._messages, turn)

    def _by_excerpt(self, row: Rendered, turn: int) -> Span | None:
        """Renders only the messages from `turn` to the next trained one. If the two share a row
        there, and `row` has the same text for them, the span carries over."""
        self._outline = self._outline or Outline(self._messages)
        kept = self._outline.around(turn, row.turns[-1])
        messages, shape = [self._messages[at] for at in kept], tuple(self._shape[at] for at in kept)
        splitter = RowSplitter(self._style, self._turn_format, messages, self._tools, shape, {})
        try:
            earlier, later = splitter._alone(kept.index(turn)), splitter._alone(len(kept) - 1)
        except Rejected:
            return None
        (start, end), later_end = earlier.trained[0], later.trained[0][1]
        shift = row.trained[-1][1] - later_end
        is_same = row.text.endswith(later.text[start:later_end], 0, later_end + shift)
        return (start + shift, end + shift) if is_same and _begins_with(later, earlier) else None

    def _alone(self, turn: int) -> Rendered:
        """The row that ends with `turn`."""
        answered = self._style.render(self._messages[: turn + 1], self._tools)
        text, end, stop = self._turn_format.finish(answered, self._messages[turn])
        boundary = self._boundaries.get(turn_context(self._shape, turn, turn + 1, 0))
        span = boundary and boundary.find(text, end, self._messages, turn)
        if not span or span[1] != end:
            prompted = self._turn_format.prompt(self._messages[:turn], self._tools, answered)
            span = self._turn_format.start(prompted, answered, self._messages[turn]), end
            if span[0] > end - len(stop):
                raise not_derivable("writes nothing for an assistant turn")
        return Rendered(text, [span], stop, [turn], turn + 1)


def last_user_in(messages: Sequence[Message], count: int) -> int:
    while count > 0:
        count -= 1
        if messages[count]["role"] == "user":
            break
    return count


def _begins_with(row: Rendered, earlier: Rendered) -> bool:
    end = earlier.trained[0][1]
    return end <= row.trained[-1][0] and row.text.startswith(earlier.text[:end])
