"""A conversation as text, and what a tokenizer needs to know about that text.

Finds turns in a text that is already rendered, which saves rendering each prefix.

A landmark is learned from a made-up conversation, and used only for a turn with the same
surroundings. Where the text is not as expected nothing is found, and the prefixes are rendered.

Lays the trained turns of a conversation out in rows.

A turn is trained on the text that ends with it. It shares the row of later turns if that row
begins with the same text, and gets a row of its own if the template has rewritten it by then.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from tokenloom.transforms.chat.message_style import MessageStyle, Tools
from tokenloom.transforms.chat.probes import PLACEHOLDER, Shape
from tokenloom.transforms.chat.turn_format import TurnFormat, not_derivable
from tokenloom.transforms.core.records import Message

# Character offsets: the first character, and the one after the last.
Span = tuple[int, int]


class Rendered(msgspec.Struct, gc=False):
    """The text of one row."""

    text: str
    # One for each trained turn, with its terminator, in order. `--train-on all`: the whole text.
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


# The kinds before, of and after a turn; the row's last kind; whether a user speaks in between.
Surroundings = tuple[Shape, str, bool]


class Landmark(NamedTuple):
    # All that the template writes between the previous message and the trained span.
    approach: str
    # How the generation prompt goes on, where the made-up answer parted from it.
    prompt_rest: str
    stop: str
    # How often the approach recurs inside the turn, as between reasoning and answer.
    repeats: int

    def find(self, text: str, before: int, messages: Sequence[Message], turn: int) -> Span | None:
        """The last span in `text[:before]` that follows the approach, if it is that of `turn`."""
        approach, prompt_rest, stop, repeats = self
        found = text.rfind(approach, 0, before)
        while repeats and found > 0:
            found, repeats = text.rfind(approach, 0, found), repeats - 1
        start = found + len(approach)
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


Landmarks = Mapping[Surroundings, Landmark]


def surroundings(shape: Shape, turn: int, message_count: int, last_user: int) -> Surroundings:
    """`last_user` is the position of the last user turn among the row's `message_count`."""
    neighbours = shape[turn - 1 : turn + 2 if turn + 2 <= message_count else message_count]
    return neighbours, shape[message_count - 1], turn < last_user


def approach_to(text: str, start: int, previous_end: int) -> str:
    """In made-up text: from the last placeholder, or the previous turn's end, to `start`."""
    ends = (found.end() for found in PLACEHOLDER.finditer(text, 0, start))
    return text[max(previous_end, max(ends, default=0)) : start]


class RowSplitter:
    """One conversation on its way to rows. Without landmarks each turn takes two renders."""

    __slots__ = ("_dialect", "_frame", "_landmarks", "_messages", "_shape", "_tools")

    def __init__(
        self,
        dialect: MessageStyle,
        frame: TurnFormat,
        messages: Sequence[Message],
        tools: Tools,
        shape: Shape,
        landmarks: Landmarks,
    ) -> None:
        self._dialect, self._frame, self._landmarks = dialect, frame, landmarks
        self._messages, self._tools, self._shape = messages, tools, shape

    def rows(self, trained: Sequence[int]) -> list[Rendered]:
        """Works from the last turn to the first, so rows and spans are gathered backwards."""
        row = self._last_row(trained[-1])
        rows = [row]
        last_user = last_user_in(self._messages, row.message_count)
        for turn in trained[-2::-1]:
            span = self._in_place(row, turn, last_user)
            if span is None:
                alone = self._alone(turn)
                if not _begins_with(row, alone):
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
            whole = self._dialect.try_render(self._messages, self._tools)
            if whole.startswith(row.text[: row.trained[0][1]]):
                row.text, row.message_count = whole, len(self._messages)
        return row

    def _in_place(self, row: Rendered, turn: int, last_user: int) -> Span | None:
        landmark = self._landmarks.get(
            surroundings(self._shape, turn, row.message_count, last_user)
        )
        if landmark is None:
            return None
        # Looking back from the next trained turn, an untrained one would be met first.
        for message in self._messages[turn + 1 : row.turns[-1]]:
            if message["role"] == "assistant":
                return None
        return landmark.find(row.text, row.trained[-1][0] - 1, self._messages, turn)

    def _alone(self, turn: int) -> Rendered:
        """The row that ends with `turn`."""
        answered = self._dialect.render(self._messages[: turn + 1], self._tools)
        text, end, stop = self._frame.finish(answered, self._messages[turn])
        landmark = self._landmarks.get(surroundings(self._shape, turn, turn + 1, 0))
        span = landmark and landmark.find(text, end, self._messages, turn)
        if not span or span[1] != end:
            prompted = self._frame.prompt(self._messages[:turn], self._tools, answered)
            span = self._frame.start(prompted, answered), end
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
