"""What is learned about one template: once for all, and once for each shape of conversation.

The control strings that a template expects inside an assistant's text, such as <think>.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tokenloom.transforms.chat.content_check import Survival
from tokenloom.transforms.chat.message_style import (
    MessageStyle,
    Tools,
    find_dialect,
    wants_reasoning_apart,
)
from tokenloom.transforms.chat.probes import Shape, made_up_messages, made_up_tools, shortened
from tokenloom.transforms.chat.sandbox import Template
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.chat.turn_boundaries import (
    Landmark,
    Landmarks,
    Rendered,
    RowSplitter,
    Surroundings,
    approach_to,
    last_user_in,
    surroundings,
)
from tokenloom.transforms.chat.turn_format import TurnFormat
from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Reason, Rejected

_SHAPES_KEPT = 4096


@dataclass(frozen=True, slots=True)
class Lesson:
    """How the template treats conversations of one shape."""

    landmarks: Landmarks = field(default_factory=dict)
    # Data that holds one of these could pass for a landmark, or make the template act otherwise.
    hazards: tuple[str, ...] = ()
    refusal: tuple[Reason, str] | None = None


class Study:
    """Raises `Rejected` for a template that cannot show even a request and its answer."""

    def __init__(self, template: Template, tags: Tags, tools: Tools, bos: str, eos: str) -> None:
        self.dialect = find_dialect(template)
        self.frame = TurnFormat(self.dialect, tags, tools, bos, eos)
        self.markers = expected_markers(self.dialect, self.frame, tags) - {bos, eos}
        self.plain_headers = [text for text in self.frame.headers if not tags.control.search(text)]
        self.wants_reasoning_apart = wants_reasoning_apart(self.dialect, tools)
        self._tags = tags
        self._survival = Survival(template.source)
        learn = lru_cache(_SHAPES_KEPT)(self._learn)
        self.lesson = lru_cache(_SHAPES_KEPT)(
            lambda shape, has_tools, padded: learn(shortened(shape), has_tools, padded)
        )

    def rows(
        self,
        messages: Sequence[Message],
        tools: Tools,
        shape: Shape,
        trained: Sequence[int],
        landmarks: Landmarks,
    ) -> list[Rendered]:
        rows = RowSplitter(self.dialect, self.frame, messages, tools, shape, landmarks).rows(
            trained
        )
        for row in rows:
            self._survival.check(row, messages, tools)
        return rows

    def _learn(self, shape: Shape, has_tools: bool, padded: bool) -> Lesson:
        messages, tools = made_up_messages(shape), made_up_tools() if has_tools else None
        trained = [
            position
            for position, kind in enumerate(shape)
            if kind.startswith("assistant") and not kind.endswith("untrained")
        ]
        try:
            rows = self.rows(messages, tools, shape, trained, {})
            landmarks = self._landmarks(rows, messages, tools, shape)
            if padded:
                messages = made_up_messages(shape, padded=True)
                rows = self.rows(messages, tools, shape, trained, {})
            if (
                RowSplitter(self.dialect, self.frame, messages, tools, shape, landmarks).rows(
                    trained
                )
                != rows
            ):
                return Lesson()
        except Rejected as rejected:
            # A template's own error may be about the made-up text, so the real one gets its try.
            is_final = rejected.reason is not Reason.TEMPLATE_ERROR
            return Lesson(refusal=(rejected.reason, rejected.detail) if is_final else None)
        texts = {text.strip() for mark in landmarks.values() for text in (mark.approach, mark.stop)}
        forgeable = {text for text in texts if not self._tags.control.search(text)}
        return Lesson(landmarks, tuple(forgeable | self.dialect.template.sought))

    def _landmarks(
        self, rows: list[Rendered], messages: list[Message], tools: Tools, shape: Shape
    ) -> Landmarks:
        """Only those that hold wherever their surroundings occur."""
        turns = RowSplitter(self.dialect, self.frame, messages, tools, shape, {})
        seen: dict[Surroundings, set[Landmark | None]] = {}
        for row, following in zip(rows, [*rows[1:], None], strict=True):
            last_user = last_user_in(messages, row.message_count)
            previous_end = 0
            for turn, (start, end) in zip(row.turns, row.trained, strict=True):
                approach = approach_to(row.text, start, previous_end)
                landmark = Landmark(
                    approach,
                    self._tags.first_piece(
                        self.frame.prompt(messages[:turn], tools, row.text)[start:]
                    ),
                    turns.rows([turn])[0].stop,
                    row.text.count(approach, start, end),
                )
                # With any number of calls, the approach may recur any number of times.
                is_countable = not (landmark.repeats and "calls" in shape[turn])
                usable = landmark if turn and approach.strip() and is_countable else None
                for place in (
                    surroundings(shape, turn, row.message_count, last_user),
                    surroundings(shape, turn, turn + 1, 0),
                ):
                    seen.setdefault(place, set()).add(usable)
                previous_end = end
            if following:
                count = following.message_count
                place = surroundings(shape, row.turns[-1], count, last_user_in(messages, count))
                seen.setdefault(place, set()).add(None)
        return {
            place: mark
            for place, marks in seen.items()
            if len(marks) == 1 and (mark := next(iter(marks)))
        }


def expected_markers(dialect: MessageStyle, frame: TurnFormat, tags: Tags) -> frozenset[str]:
    """Those that it looks for in text or puts around reasoning, and none that bounds a turn."""

    def controls(*shape: str, prompt: bool = False) -> set[str]:
        return set(tags.control.findall(dialect.try_render(made_up_messages(shape), None, prompt)))

    plain_history = controls("user", "assistant", "user")
    thinking = controls("user", prompt=True) | controls("user", "assistant reasoning")
    paired = {tag for tag in thinking - plain_history if tags.control.fullmatch(_partner(tag))}
    sought = {tag for tag in dialect.template.sought if tags.control.fullmatch(tag)}
    markers = paired | sought
    markers |= set(filter(tags.control.fullmatch, map(_partner, markers)))
    bounds = controls("system", "user") | controls("user") | set(tags.control.findall(frame.stop))
    bounds |= {opener[0] for opener in map(tags.control.match, frame.headers) if opener}
    return frozenset(markers - bounds)


def _partner(tag: str) -> str:
    """
    >>> _partner("<think>"), _partner("[/THINK]")
    ('</think>', '[THINK]')
    """
    return tag.replace("/", "", 1) if "/" in tag else f"{tag[0]}/{tag[1:]}"
