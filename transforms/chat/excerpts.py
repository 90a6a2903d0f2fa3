"""Parts of a conversation that are conversations themselves, so that a long one need not be
rendered again for each of its turns."""

from bisect import bisect_left
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tokenloom.transforms.core.records import Conversation, Message


class Outline:
    """Where a chat's system messages end, and where user and assistant begin to speak."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._roles = roles = [message["role"] for message in messages]
        later = (at for at, role in enumerate(roles) if role not in ("system", "developer"))
        self.opening = range(next(later, len(roles)))
        self.users = [at for at, role in enumerate(roles) if role == "user"]
        self.steps = [
            at for at, role in enumerate(roles) if role == "assistant" != roles[max(at - 1, 0)]
        ]

    def users_before(self, position: int) -> int:
        return bisect_left(self.users, position)

    def with_their_request(self, kept: Sequence[int]) -> list[int]:
        """Those of the positions whose latest request is among them too, or that follow none.

        >>> roles = ["user", "assistant", "user", "assistant", "tool", "assistant", "user"]
        >>> Outline([{"role": role} for role in roles]).with_their_request([0, 1, 5, 6])
        [0, 1, 6]
        """
        requests, present = [None, *self.users], {None, *kept}
        return [at for at in kept if requests[self.users_before(at + 1)] in present]

    def around(self, first: int, last: int) -> list[int]:
        """The positions from `first` to `last`, after what they need to make sense: the system
        messages, the request, and the step before.

        >>> roles = ["system", "user", "assistant", "user", *["assistant", "tool"] * 9]
        >>> Outline([{"role": role, "content": ""} for role in roles]).around(12, 14)
        [0, 3, 10, 11, 12, 13, 14]
        """
        if not (count := self.users_before(first)):
            return list(range(last + 1))
        request = self.users[count - 1]
        steps = (at for at in range(first - 1, request, -1) if self._roles[at] == "assistant")
        return [*self.opening, request, *range(next(steps, request + 1), last + 1)]


class Shortening:
    """The ways in which a chat can lose old turns, each named by the message at which it goes on.

    The system messages stay. By default the chat then goes on at a later request. With
    `keep_first_turn` the first request stays too, and the chat goes on at a later step: an
    assistant's turn with the results or the request that follow it. The step with the latest
    request stays, and so does the one right before `answer`, the position of what is trained.

    >>> roles = ["system", "user", *["assistant", "tool"] * 2, "assistant", "user"]
    >>> chat = Outline([{"role": role} for role in [*roles, *["assistant", "tool"] * 2]])
    >>> for way in Shortening(chat, 12, False), Shortening(chat, 12, True):
    ...     print(way.beginnings, way.kept(way.beginnings[-1], 13))
    [7] [0, 7, 8, 9, 10, 11, 12]
    [4, 6, 10] [0, 1, 6, 7, 10, 11, 12]
    """

    def __init__(self, outline: Outline, answer: int, keep_first_turn: bool) -> None:
        self.outline = outline
        requests = outline.users[: outline.users_before(answer)]
        # How many messages at the start always stay.
        self.fixed = len(outline.opening)
        self._latest = range(0)
        if not keep_first_turn or not requests:
            self.beginnings = [at for at in requests if at > self.fixed]
            return
        steps = [at for at in outline.steps if requests[0] < at < answer]
        self.fixed = steps[0] if steps else answer
        after = bisect_left(steps, requests[-1])
        if 0 < after < len(steps):
            self._latest = range(steps[after - 1], steps[after])
        # To go on right after the latest request's step is to go on at it.
        self.beginnings = [at for at in steps[1:] if at != self._latest.stop]

    def kept(self, beginning: int, end: int) -> list[int]:
        """The positions that stay of those before `end`."""
        latest = self._latest if self._latest.stop <= beginning else ()
        return [*range(self.fixed), *latest, *range(beginning, end)]


def excerpt(
    conversation: Conversation, kept: Sequence[int], trained: Collection[int]
) -> Conversation:
    """The messages at the positions `kept`, of which only those in `trained` are trained."""
    untrained = frozenset(new for new, old in enumerate(kept) if old not in trained)
    return replace(conversation.select(kept), untrained=untrained)
