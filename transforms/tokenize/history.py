"""Shortens a chat that is over the max length by dropping its oldest turns. If that is not
enough, it names the last user message as the part that truncation may cut.

A template can fold the system turn into the first user turn, or number the turns, so a shorter chat
is rendered again and not cut out of the longer one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain

import msgspec
import numpy as np

from tokenloom.transforms.chat import Rendered
from tokenloom.transforms.chat.excerpts import Outline, Shortening, excerpt
from tokenloom.transforms.chat.message_style import with_reasoning_apart
from tokenloom.transforms.core.choices import Overflow, Task
from tokenloom.transforms.core.ragged import ints
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.strings import strings_in
from tokenloom.transforms.encoders.encoder import EncodeError
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import RowRejects, RowText, encode
from tokenloom.transforms.tokenize.sequences import Sequences, encode_sides, longest
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.truncation import Budget

# Up to this many messages, it is cheapest to render every row whole.
SHORT_CHAT = 32
# About what a template writes around a message. It only steers a search.
_HEADER_CHARACTERS = 25


@dataclass
class _Search:
    """Looks for the earliest beginning that fits. The last one has to do in any case."""

    row: int
    texts: Sequence[RowText]
    shortening: Shortening
    # The messages at which the chat could go on. None leaves it as it is.
    beginnings: Sequence[int | None]
    low: int
    high: int
    trial: int
    step: int = 1
    accepted: int | None = None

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
    def __init__(self, codec: TextEncoder, builder: TextBuilder, budget: Budget) -> None:
        self._codec = codec
        self._builder = builder
        self._budget = budget
        self.keeps_first = builder.rules.keep_first_turn

    def rows(self, conversation: Conversation) -> list[RowText]:
        """The rows of a chat, without the history that `shorten` is certain to drop.

        Qwen3 gives each turn a row, so the whole rows of 5,000 messages would hold six million.
        """
        if len(conversation.messages) <= SHORT_CHAT or self._builder.rules.max_length is None:
            return self._builder.chats(conversation)
        last = self._builder.last_row(conversation)
        trained = self._builder.renderer.assistant_turns(conversation)[0]
        if not (earlier := trained[: -len(_source(last)[1].turns)]):
            return [last]
        try:
            offsets, length = self._user_offsets(last)
            if length <= self._budget.max_length:
                return self._builder.chats(conversation)
            if self._builder.rules.overflow in (Overflow.DROP, Overflow.ERROR):
                return [last]
            if self.keeps_first:
                offsets = self._offsets_without_answers(conversation)
            return self._rows_up_to(last, earlier, offsets, length)
        except EncodeError:
            # Encoding this row again rejects the record with the cause.
            return [last]

    def _rows_up_to(
        self, last: RowText, earlier: list[int], offsets: dict[int, int], length: int
    ) -> list[RowText]:
        """Works backwards from the last row. `earlier` are the trained turns before it."""
        conversation, rendered = _source(last)
        outline, texts, first_offset = Outline(conversation.messages), [last], None
        omitted_steps = self._step_estimate(last, outline, length) if self.keeps_first else None
        while self.keeps_first or not self._has_no_room(texts[-1]):
            if not earlier:
                return texts[::-1]
            turn = earlier[-1]
            shortening = Shortening(outline, turn, self.keeps_first)
            if len(earlier) > 1 and self._share_a_row(conversation, outline, earlier[-2], turn):
                row_text = self._builder.last_row(
                    excerpt(conversation, range(turn + 1), set(earlier))
                )
            else:
                beginning = self._certain_beginning(shortening, turn, offsets)
                kept = shortening.kept(beginning or shortening.fixed, turn + 1)
                (row_text,) = self._builder.chats(excerpt(conversation, kept, [turn]))
                if beginning and omitted_steps:
                    row_text.omitted_tokens = omitted_steps(kept)
                elif beginning:
                    if first_offset is None:
                        first_offset = next(
                            iter((self._user_offsets(row_text)[0] or offsets).values())
                        )
                    row_text.omitted_tokens = offsets[beginning] - first_offset
                    row_text.lost_task = beginning > outline.users[0]
            # Both flags describe the whole record.
            row_text.has_control_strings = last.has_control_strings
            _source(row_text)[1].templated_twice = rendered.templated_twice
            texts.append(row_text)
            del earlier[-len(_source(row_text)[1].turns) :]
        # One row without room rejects the record, so the others are not needed.
        return texts[-1:]

    def _step_estimate(
        self, last: RowText, outline: Outline, length: int
    ) -> Callable[[Sequence[int]], int]:
        """A function that estimates the tokens of the messages between those that a row keeps.

        It counts characters, and reasoning only after the row's latest request. The last row,
        which has `length` tokens when it is whole, says how many tokens a character makes.
        """
        conversation, rendered = _source(last)
        messages = [with_reasoning_apart(it) for it in conversation.messages]
        whole = [sum(map(len, strings_in(it, keys=True))) for it in messages]
        reasoning = [len(it.get("reasoning_content") or "") for it in messages]
        before, reasoning_before = [0, *accumulate(whole)], [0, *accumulate(reasoning)]

        def characters(kept: Sequence[int]) -> int:
            request = outline.users[outline.users_before(kept[-1]) - 1] if outline.users else 0
            shown = sum(whole[at] - reasoning[at] * (at < request) for at in kept)
            return before[kept[-1] + 1] - reasoning_before[request] - shown

        turn = rendered.turns[-1]
        shortening = Shortening(outline, turn, True)
        fewest = shortening.kept(max(shortening.beginnings, default=shortening.fixed), turn + 1)
        shortest = self._builder.last_row(excerpt(conversation, fewest, [turn]))
        tokens = length - len(encode(self._codec, [shortest]).ids.values)
        ratio = tokens / max(characters(fewest), 1)
        return lambda kept: max(round(characters(kept) * ratio), 1)

    def _certain_beginning(
        self, shortening: Shortening, turn: int, offsets: dict[int, int]
    ) -> int | None:
        """The latest beginning from which the history alone still fills the max length."""
        if not (offsets and (beginnings := shortening.beginnings)):
            return None
        # Offsets from texts that were encoded apart get a wide margin.
        room = self._budget.max_length * (1 + self.keeps_first)
        latest = offsets[turn if self.keeps_first else beginnings[-1]] - room
        count = bisect_right(beginnings, latest, key=offsets.__getitem__)
        return beginnings[count - 1] if count else None

    def _offsets_without_answers(self, conversation: Conversation) -> dict[int, int]:
        """About how many tokens precede each message, less all that a template may rewrite."""
        texts = [
            RowText("" if message["role"] == "assistant" else message["content"])
            for message in conversation.messages
        ]
        return dict(enumerate(encode(self._codec, texts).ids.offsets.tolist()))

    def _share_a_row(
        self, conversation: Conversation, outline: Outline, first: int, second: int
    ) -> bool:
        both = excerpt(conversation, outline.around(first, second), (first, second))
        return len(self._builder.renderer.render(both)) == 1

    def _user_offsets(self, row_text: RowText) -> tuple[dict[int, int], int]:
        """How many tokens precede each user message, if all can be located, and the length."""
        conversation, rendered = _source(row_text)
        spans = self._builder.renderer.user_spans(conversation, rendered)
        outline = Outline(conversation.messages)
        if len(spans) != outline.users_before(rendered.message_count):
            spans = []
        boundaries = (*chain.from_iterable(spans), len(row_text.text), len(row_text.text))
        *offsets, length = (
            encode(self._codec, [_with_boundaries(row_text, boundaries)]).ended.values[::2].tolist()
        )
        return dict(zip(outline.users, offsets, strict=False)), length

    def _has_no_room(self, row_text: RowText) -> bool:
        """Whether what can never be cut fills the max length before the first trained token."""
        conversation, rendered = _source(row_text)
        start = 0
        if len(rendered.turns) == 1:
            if conversation.messages[rendered.turns[0] - 1]["role"] == "user":
                return False
            if not (start := self._with_question(row_text).boundaries[1]):
                return False
        if row_text.boundaries[2] - start < self._budget.max_length:
            return False
        before, prompt = encode(
            self._codec, [_with_boundaries(row_text, (start, row_text.boundaries[2]))]
        ).ended.values
        return bool(prompt - before > self._budget.max_length)

    def shorten(
        self, sides: list[Sequences], chats: dict[int, Sequence[RowText]], rejects: RowRejects
    ) -> list[Sequences]:
        """Drops old turns of the chats that are too long.

        `chats` has the texts of the rows that are too long, and is left with the shorter ones.
        Where a row loses its first request, its first text gets `lost_task`.
        """
        trying = chats.copy()
        while trying:
            whole = trying.copy()
            sides = self._search(sides, trying, rejects)
            chats.update(trying)
            trying = self._ending_earlier(whole, chats, sides[0])
            if trying:
                chats.update(trying)
                (earlier,) = encode_sides(self._codec, [[texts[0] for texts in trying.values()]])
                sides = [sides[0].replace(ints(trying), earlier)]
                trying = {
                    row: texts
                    for (row, texts), length in zip(trying.items(), earlier.lengths, strict=True)
                    if length > self._budget.max_length
                }
        return sides

    def _ending_earlier(
        self,
        whole: dict[int, Sequence[RowText]],
        shortest: dict[int, Sequence[RowText]],
        side: Sequences,
    ) -> dict[int, Sequence[RowText]]:
        """The traces whose last step leaves the last answer no room, up to the answer before.
        To cut such a row from the right would leave a call with a part of its results."""
        found: dict[int, Sequence[RowText]] = {}
        if self.keeps_first and self._builder.rules.task is Task.SFT:
            limit, lengths = self._budget.max_length, side.lengths
            for row, (row_text,) in whole.items():
                conversation, rendered = _source(row_text)
                if len(rendered.turns) > 1 and side.prompt[row] < limit < lengths[row]:
                    short = shortest[row][0]
                    start = (_source(short)[1].whole_turns or _source(short)[1].trained)[-1][0]
                    encoded = encode(self._codec, [_with_boundaries(short, (start, start))])
                    if encoded.ended.values[0] >= limit:
                        turns = rendered.turns[:-1]
                        earlier = excerpt(conversation, range(turns[-1] + 1), set(turns))
                        with suppress(Rejected):  # It is cut from the right then.
                            found[row] = [self._builder.one_row(earlier)]
        return found

    def _search(
        self, sides: list[Sequences], chats: dict[int, Sequence[RowText]], rejects: RowRejects
    ) -> list[Sequences]:
        prompts, lengths = sides[0].prompt, longest(sides)
        trained = np.max([side.ids.count(side.trained) for side in sides], axis=0)
        searches = []
        for row, texts in chats.items():
            shortening, beginnings = self._beginnings(texts)
            if beginnings or prompts[row] > self._budget.prompt_floor:
                last = max(len(beginnings) - 1, 0)
                is_hopeless = trained[row] >= self._budget.max_length and not self.keeps_first
                first = last if is_hopeless else 0
                excess = 1 - self._budget.max_length / lengths[row]
                trial = min(max(first, _guess(texts[0], shortening, beginnings, excess)), last)
                search = _Search(row, texts, shortening, beginnings or [None], first, last, trial)
                searches.append(search)
        every_search = searches
        while trials := self._trials(searches, rejects):
            searches = [search for search, _ in trials]
            tried = encode_sides(self._codec, list(zip(*(d for _, d in trials), strict=True)))
            fits = longest(tried) <= self._budget.max_length
            accepted = fits | [search.at_last for search in searches]
            rows = ints(search.row for search in searches)[accepted]
            sides = [
                side.replace(rows, trial.take(np.flatnonzero(accepted)))
                for side, trial in zip(sides, tried, strict=True)
            ]
            for (search, texts), verdict, is_accepted in zip(trials, fits, accepted, strict=True):
                if is_accepted:
                    chats[search.row] = texts
                    search.accepted = search.beginnings[search.trial]
                search.narrow(verdict)
        for search in every_search:
            users = search.shortening.outline.users
            if not self.keeps_first and users and (search.accepted or 0) > users[0]:
                search.texts[0].lost_task = True
        return sides

    def _beginnings(self, texts: Sequence[RowText]) -> tuple[Shortening, Sequence[int]]:
        """A shortened chat also ends with its answer, so its present beginning counts too if
        messages that train nothing follow."""
        conversation, rendered = _source(texts[0])
        turns = rendered.turns or [rendered.message_count]
        # The turns of an answer that is scored stay together.
        answer = turns[-1] if self._builder.rules.task is Task.SFT else turns[0]
        shortening = Shortening(Outline(conversation.messages), answer, self.keeps_first)
        as_it_is = [shortening.fixed] if rendered.message_count > turns[-1] + 1 else []
        return shortening, as_it_is + shortening.beginnings

    def _trials(
        self, searches: list[_Search], rejects: RowRejects
    ) -> list[tuple[_Search, list[RowText]]]:
        trials = []
        for search in searches:
            if search.low <= search.high:
                try:
                    trials.append((search, self._trial_texts(search)))
                except Rejected as rejected:
                    rejects.setdefault(search.row, rejected)
        return trials

    def _trial_texts(self, search: _Search) -> list[RowText]:
        beginning = search.beginnings[search.trial]
        first, *others = (
            row_text
            if beginning is None
            else self._begun_at(row_text, search.shortening, beginning)
            for row_text in search.texts
        )
        return [self._with_question(first) if search.at_last else first, *others]

    def _begun_at(self, row_text: RowText, shortening: Shortening, beginning: int) -> RowText:
        conversation, rendered = _source(row_text)
        end = rendered.turns[-1] + 1 if rendered.turns else rendered.message_count
        kept = shortening.kept(beginning, end)
        # An answer whose question is gone would be learned as the answer to an earlier one.
        asked = set(rendered.turns).intersection(shortening.outline.with_their_request(kept))
        shorter = excerpt(conversation, kept, asked)
        return self._builder.one_row(shorter) if rendered.turns else self._builder.prompt(shorter)

    def _with_question(self, row_text: RowText) -> RowText:
        spans = self._builder.renderer.user_spans(*_source(row_text))
        trained = row_text.boundaries[2:]
        questions = [span for span in spans if span[1] <= trained[0]][self.keeps_first :]
        return _with_boundaries(row_text, (*questions[-1], *trained)) if questions else row_text


def _source(row_text: RowText) -> tuple[Conversation, Rendered]:
    assert row_text.conversation and row_text.rendered
    return row_text.conversation, row_text.rendered


def _with_boundaries(row_text: RowText, boundaries: tuple[int, ...]) -> RowText:
    return msgspec.structs.replace(row_text, boundaries=boundaries)


def _guess(
    row_text: RowText, shortening: Shortening, beginnings: Sequence[int], share: float
) -> int:
    """The first of `beginnings` that leaves out about `share` of the text."""
    messages = _source(row_text)[0].messages
    before = [0, *accumulate(len(m["content"]) + _HEADER_CHARACTERS for m in messages)]
    excess = before[shortening.fixed] + share * len(row_text.text)
    return bisect_left(beginnings, excess, key=before.__getitem__)
