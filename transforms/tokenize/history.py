"""Makes room in chats that are too long: their oldest turns go, and the question is located."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from tokenloom.transforms.core.ragged import ints
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import MarkedText, Refusals
from tokenloom.transforms.tokenize.sequences import Sequences, encode_sides, longest
from tokenloom.transforms.tokenize.texts import TextMarker
from tokenloom.transforms.tokenize.truncation import Budget

_INSTRUCTING_ROLES = ("system", "developer")


@dataclass
class _Bisection:
    """A bisection for the earliest beginning that fits. The last one has to do in any case."""

    row: int
    drafts: Sequence[MarkedText]
    # The messages at which the chat could begin instead. None leaves it as it is.
    beginnings: Sequence[int | None]
    low: int
    high: int

    @property
    def middle(self) -> int:
        return (self.low + self.high) // 2

    @property
    def at_last(self) -> bool:
        return self.middle == len(self.beginnings) - 1

    def narrow(self, accepted: bool) -> None:
        if accepted:
            self.high = self.middle - 1
        else:
            self.low = self.middle + 1


class HistoryCutter:
    """A template can fold the system turn into the first user turn, or number the turns, so a
    shorter chat is rendered again and not cut out of the longer one."""

    def __init__(self, codec: TextEncoder, marker: TextMarker, budget: Budget) -> None:
        self._codec = codec
        self._marker = marker
        self._budget = budget

    def shorten(
        self, sides: list[Sequences], chats: dict[int, Sequence[MarkedText]], refusals: Refusals
    ) -> list[Sequences]:
        """`chats` has the drafts of the rows that are too long."""
        if not chats:
            return sides
        prompts = sides[0].prompt
        trained = np.max([side.ids.count(side.trained) for side in sides], axis=0)
        searches = []
        for row, drafts in chats.items():
            beginnings = _shorter_beginnings(drafts[0])
            if beginnings or prompts[row] > self._budget.prompt_floor:
                last = max(len(beginnings) - 1, 0)
                first = last if trained[row] >= self._budget.max_length else 0
                searches.append(_Bisection(row, drafts, beginnings or [None], first, last))
        while trials := self._trials(searches, refusals):
            searches = [search for search, _ in trials]
            tried = encode_sides(self._codec, list(zip(*(d for _, d in trials), strict=True)))
            accepted = longest(tried) <= self._budget.max_length
            accepted |= [search.at_last for search in searches]
            rows = ints(search.row for search in searches)[accepted]
            sides = [
                side.replace(rows, trial.take(np.flatnonzero(accepted)))
                for side, trial in zip(sides, tried, strict=True)
            ]
            for search, verdict in zip(searches, accepted, strict=True):
                search.narrow(verdict)
        return sides

    def _trials(
        self, searches: list[_Bisection], refusals: Refusals
    ) -> list[tuple[_Bisection, list[MarkedText]]]:
        trials = []
        for search in searches:
            if search.low <= search.high:
                try:
                    trials.append((search, self._drafts(search)))
                except Rejected as rejected:
                    refusals.setdefault(search.row, rejected)
        return trials

    def _drafts(self, search: _Bisection) -> list[MarkedText]:
        beginning = search.beginnings[search.middle]
        first, *others = (
            draft if beginning is None else self._begun_at(draft, beginning)
            for draft in search.drafts
        )
        return [self._with_question(first) if search.at_last else first, *others]

    def _begun_at(self, draft: MarkedText, beginning: int) -> MarkedText:
        assert draft.conversation and draft.rendered
        messages = draft.conversation.messages
        kept = [*range(_instructions(draft)), *range(beginning, draft.rendered.turns[-1] + 1)]
        trained = set(draft.rendered.turns)
        return self._marker.single(
            msgspec.structs.replace(
                draft.conversation,
                messages=[messages[old] for old in kept],
                untrained=frozenset(new for new, old in enumerate(kept) if old not in trained),
            )
        )

    def _with_question(self, draft: MarkedText) -> MarkedText:
        assert draft.conversation and draft.rendered
        spans = self._marker.renderer.user_spans(draft.conversation, draft.rendered)
        questions = [span for span in spans if span[1] <= draft.marks[2]]
        if not questions:
            return draft
        return msgspec.structs.replace(draft, marks=(*questions[-1], *draft.marks[2:]))


def _shorter_beginnings(draft: MarkedText) -> Sequence[int]:
    """The user messages before the answer. A shortened chat also ends with its answer, so its
    present beginning counts too if messages that train nothing follow."""
    assert draft.conversation and draft.rendered
    messages, turns, first = draft.conversation.messages, draft.rendered.turns, _instructions(draft)
    later = [at for at in range(first + 1, turns[0]) if messages[at]["role"] == "user"]
    return [first, *later] if draft.rendered.message_count > turns[-1] + 1 else later


def _instructions(draft: MarkedText) -> int:
    """How many system messages open the conversation."""
    assert draft.conversation
    roles = (message["role"] for message in draft.conversation.messages)
    return next(position for position, role in enumerate(roles) if role not in _INSTRUCTING_ROLES)
