"""Parts of a conversation that are conversations themselves, so that a long one need not be
rendered again for each of its turns."""

from bisect import bisect_left
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tokenloom.transforms.core.records import Conversation, Message


class Outline:
    """Where the system messages of a conversation end, and where its user speaks."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._roles = roles = [message["role"] for message in messages]
        later = (at for at, role in enumerate(roles) if role not in ("system", "developer"))
        self.opening = range(next(later, len(roles)))
        self.users = [at for at, role in enumerate(roles) if role == "user"]

    def users_before(self, position: int) -> int:
        return bisect_left(self.users, position)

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


def excerpt(
    conversation: Conversation, kept: Sequence[int], trained: Collection[int]
) -> Conversation:
    """The messages at the positions `kept`, of which only those in `trained` are trained."""
    moved = {old: new for new, old in enumerate(kept) if old in trained}
    return replace(
        conversation,
        messages=[conversation.messages[old] for old in kept],
        untrained=frozenset(range(len(kept))).difference(moved.values()),
        untrained_ranges=tuple(
            (moved[at], start, end)
            for at, start, end in conversation.untrained_ranges
            if at in moved
        ),
    )
