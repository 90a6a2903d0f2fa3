"""Shortens a chat that is over the max length by dropping its oldest exchanges. If that is not
enough, it marks the last user message as the part that truncation may cut.

A template can fold the system turn into the first user turn, or number the turns, so a shorter chat
is rendered again and not cut out of the longer one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import msgspec
import numpy as np

from tokenloom.transforms.chat import Rendered
from tokenloom.transforms.chat.excerpts import Outline, excerpt
from tokenloom.transforms.core.choices import Overflow
from tokenloom.transforms.core.ragged import ints
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.encoders.encoder import EncodeError
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import MarkedText, Refusals, encode
from tokenloom.transforms.tokenize.sequences import Sequences, encode_sides, longest
from tokenloom.transforms.tokenize.texts import TextMarker
from tokenloom.transforms.tokenize.truncation import Budget

# Up to this many messages, it is cheapest to render every row whole.
SHORT_CHAT = 32
# About what a template writes around a message. It only steers a search.
_HEADER_CHARACTERS = 25


@dataclass
class _Search:
    """Looks for the earliest beginning that fits. The last one has to do in any case."""

    row: int
    texts: Sequence[MarkedText]
    # The messages at which the chat could begin instead. None leaves it as it is.
    beginnings: Sequence[int | None]
    low: int
    high: int
    trial: int
    step: int = 1

    @property
    def at_last(self) -> bool:
        return self.trial == len(self.beginnings) - 1

    def narrow(self, accepted: bool) -> None:
        """Moves away from the first guess in growing steps, and then bisects."""
        if accepted:
            self.high, self.trial = self.trial - 1, self.trial - self.step
        else:
            self.low, self.trial = self.trial + 1, self.trial + self.step
        self.step *= 2
        if not self.low <= self.trial <= self.high:
            self.trial = (self.low + self.high) // 2


class HistoryCutter:
    def __init__(self, codec: TextEncoder, marker: TextMarker, budget: Budget) -> None:
        self._codec = codec
        self._marker = marker
        self._budget = budget

    def rows(self, conversation: Conversation) -> list[MarkedText]:
        """The rows of a chat, without the history that `shorten` is certain to drop.

        Qwen3 gives each turn a row, so the whole rows of 5,000 messages would hold six million.
        """
        if len(conversation.messages) <= SHORT_CHAT or self._marker.rules.max_length is None:
            return self._marker.chats(conversation)
        last = self._marker.last_row(conversation)
        trained = self._marker.renderer.assistant_turns(conversation)[0]
        if not (earlier := trained[: -len(_source(last)[1].turns)]):
            return [last]
        try:
            offsets, length = self._user_offsets(last)
            if length <= self._budget.max_length:
                return self._marker.chats(conversation)
            if self._marker.rules.overflow in (Overflow.DROP, Overflow.ERROR):
                return [last]
            return self._rows_up_to(last, earlier, offsets)
        except EncodeError:
            # Encoding this row again rejects the record with the cause.
            return [last]

    def _rows_up_to(
        self, last: MarkedText, earlier: list[int], offsets: list[int]
    ) -> list[MarkedText]:
        """Works backwards from the last row. `earlier` are the trained turns before it."""
        conversation, rendered = _source(last)
        outline, texts, first_offset = Outline(conversation.messages), [last], None
        while not self._has_no_room(texts[-1]):
            if not earlier:
                return texts[::-1]
            turn, dropped = earlier[-1], 0
            kept: Sequence[int] = range(turn + 1)
            if len(earlier) > 1 and self._share_a_row(conversation, outline, earlier[-2], turn):
                marked = self._marker.last_row(excerpt(conversation, kept, set(earlier)))
            else:
                if offsets and (count := outline.users_before(turn)):
                    # From this request on, the history alone still fills the max length.
                    latest = offsets[count - 1] - self._budget.max_length
                    dropped = max(bisect_right(offsets, latest) - 1, 0)
                if dropped:
                    kept = [*outline.opening, *range(outline.users[dropped], turn + 1)]
                (marked,) = self._marker.chats(excerpt(conversation, kept, [turn]))
            if dropped:
                if first_offset is None:
                    first_offset = (self._user_offsets(marked)[0] or offsets)[0]
                marked.omitted_tokens = offsets[dropped] - first_offset
            # Both flags describe the whole record.
            marked.has_control_strings = last.has_control_strings
            _source(marked)[1].templated_twice = rendered.templated_twice
            texts.append(marked)
            del earlier[-len(_source(marked)[1].turns) :]
        # One row without room rejects the record, so the others are not needed.
        return texts[-1:]

    def _share_a_row(
        self, conversation: Conversation, outline: Outline, first: int, second: int
    ) -> bool:
        both = excerpt(conversation, outline.around(first, second), (first, second))
        return len(self._marker.renderer.render(both)) == 1

    def _user_offsets(self, marked: MarkedText) -> tuple[list[int], int]:
        """How many tokens precede each user message, if all can be located, and the length."""
        conversation, rendered = _source(marked)
        spans = self._marker.renderer.user_spans(conversation, rendered)
        if len(spans) != Outline(conversation.messages).users_before(rendered.message_count):
            spans = []
        marks = (*chain.from_iterable(spans), len(marked.text), len(marked.text))
        *offsets, length = (
            encode(self._codec, [_with_marks(marked, marks)]).ended.values[::2].tolist()
        )
        return offsets, length

    def _has_no_room(self, marked: MarkedText) -> bool:
        """Whether what can never be cut fills the max length before the first trained token."""
        conversation, rendered = _source(marked)
        start = 0
        if len(rendered.turns) == 1:
            if conversation.messages[rendered.turns[0] - 1]["role"] == "user":
                return False
            if not (start := self._with_question(marked).marks[1]):
                return False
        if marked.marks[2] - start < self._budget.max_length:
            return False
        before, prompt = encode(
            self._codec, [_with_marks(marked, (start, marked.marks[2]))]
        ).ended.values
        return bool(prompt - before > self._budget.max_length)

    def shorten(
        self, sides: list[Sequences], chats: dict[int, Sequence[MarkedText]], refusals: Refusals
    ) -> list[Sequences]:
        """`chats` has the texts of the rows that are too long: with one answer, or prompts."""
        if not chats:
            return sides
        prompts, lengths = sides[0].prompt, longest(sides)
        trained = np.max([side.ids.count(side.trained) for side in sides], axis=0)
        searches = []
        for row, texts in chats.items():
            beginnings = _shorter_beginnings(texts[0])
            if beginnings or prompts[row] > self._budget.prompt_floor:
                last = max(len(beginnings) - 1, 0)
                first = last if trained[row] >= self._budget.max_length else 0
                guess = _guess(texts[0], beginnings, 1 - self._budget.max_length / lengths[row])
                trial = min(max(first, guess), last)
                searches.append(_Search(row, texts, beginnings or [None], first, last, trial))
        while trials := self._trials(searches, refusals):
            searches = [search for search, _ in trials]
            tried = encode_sides(self._codec, list(zip(*(d for _, d in trials), strict=True)))
            fits = longest(tried) <= self._budget.max_length
            accepted = fits | [search.at_last for search in searches]
            rows = ints(search.row for search in searches)[accepted]
            sides = [
                side.replace(rows, trial.take(np.flatnonzero(accepted)))
                for side, trial in zip(sides, tried, strict=True)
            ]
            for search, verdict in zip(searches, fits, strict=True):
                search.narrow(verdict)
        return sides

    def _trials(
        self, searches: list[_Search], refusals: Refusals
    ) -> list[tuple[_Search, list[MarkedText]]]:
        trials = []
        for search in searches:
            if search.low <= search.high:
                try:
                    trials.append((search, self._trial_texts(search)))
                except Rejected as rejected:
                    refusals.setdefault(search.row, rejected)
        return trials

    def _trial_texts(self, search: _Search) -> list[MarkedText]:
        beginning = search.beginnings[search.trial]
        first, *others = (
            marked if beginning is None else self._begun_at(marked, beginning)
            for marked in search.texts
        )
        return [self._with_question(first) if search.at_last else first, *others]

    def _begun_at(self, marked: MarkedText, beginning: int) -> MarkedText:
        conversation, rendered = _source(marked)
        end = rendered.turns[-1] + 1 if rendered.turns else rendered.message_count
        kept = [*Outline(conversation.messages).opening, *range(beginning, end)]
        shorter = excerpt(conversation, kept, set(rendered.turns))
        return self._marker.one_row(shorter) if rendered.turns else self._marker.prompt(shorter)

    def _with_question(self, marked: MarkedText) -> MarkedText:
        spans = self._marker.renderer.user_spans(*_source(marked))
        questions = [span for span in spans if span[1] <= marked.marks[2]]
        return _with_marks(marked, (*questions[-1], *marked.marks[2:])) if questions else marked


def _source(marked: MarkedText) -> tuple[Conversation, Rendered]:
    assert marked.conversation and marked.rendered
    return marked.conversation, marked.rendered


def _with_marks(marked: MarkedText, marks: tuple[int, ...]) -> MarkedText:
    return msgspec.structs.replace(marked, marks=marks)


def _shorter_beginnings(marked: MarkedText) -> Sequence[int]:
    """The user messages before the answer. A shortened chat also ends with its answer, so its
    present beginning counts too if messages that train nothing follow."""
    conversation, rendered = _source(marked)
    outline, turns = Outline(conversation.messages), rendered.turns or [rendered.message_count]
    first = len(outline.opening)
    later = [at for at in outline.users if first < at < turns[0]]
    return [first, *later] if rendered.message_count > turns[-1] + 1 else later


def _guess(marked: MarkedText, beginnings: Sequence[int], share: float) -> int:
    """The first of `beginnings` that leaves out about `share` of the text."""
    messages = _source(marked)[0].messages
    before = [0, *accumulate(len(m["content"]) + _HEADER_CHARACTERS for m in messages)]
    excess = before[len(Outline(messages).opening)] + share * len(marked.text)
    return bisect_left(beginnings, excess, key=before.__getitem__)
