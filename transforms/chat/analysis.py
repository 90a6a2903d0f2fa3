"""What probes show about a template: in general, and for each shape of conversation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tokenloom.transforms.chat.content_check import ContentCheck
from tokenloom.transforms.chat.message_style import (
    MessageStyle,
    Tools,
    find_message_style,
    wants_reasoning_apart,
)
from tokenloom.transforms.chat.probes import (
    ChatShape,
    probe_messages,
    probe_tools,
    shape_of,
    shortened,
)
from tokenloom.transforms.chat.sandbox import Template, TemplateStopped
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.chat.turn_boundaries import (
    Rendered,
    RowSplitter,
    TurnBoundaries,
    TurnBoundary,
    TurnContext,
    last_user_in,
    lead_in_before,
    turn_context,
)
from tokenloom.transforms.chat.turn_format import TurnFormat
from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Reason, Rejected

_SHAPES_KEPT = 4096
_MOST_PROBED_TURNS = 16
_Refusal = tuple[Reason, str]


@dataclass(frozen=True, slots=True)
class ShapeAnalysis:
    """How the template treats conversations of one shape."""

    boundaries: TurnBoundaries = field(default_factory=dict)
    # Data that holds one of these could pass for a boundary, or make the template act otherwise.
    unsafe_strings: tuple[str, ...] = ()
    refusal: _Refusal | None = None


class TemplateAnalysis:
    """Renders with one template and its variables. Raises `Rejected` for a template that cannot
    show even a request and its answer."""

    def __init__(self, template: Template, tags: Tags, tools: Tools, bos: str, eos: str) -> None:
        self.style = find_message_style(template)
        self.turn_format = TurnFormat(self.style, tags, tools, bos, eos)
        self.markers = expected_markers(self.style, self.turn_format, tags) - {bos, eos}
        self.plain_headers = [
            text for text in self.turn_format.headers if not tags.control.search(text)
        ]
        self.wants_reasoning_apart = wants_reasoning_apart(self.style, tools)
        self._tags = tags
        self._content_check = ContentCheck(template.source)
        probe = lru_cache(_SHAPES_KEPT)(self._probe)
        self.of_shape = lru_cache(_SHAPES_KEPT)(
            lambda shape, has_tools, padded: probe(shortened(shape), has_tools, padded)
        )
        self._prompt_refusal = lru_cache(_SHAPES_KEPT)(self._probe_prompt)

    def rows(
        self,
        messages: Sequence[Message],
        tools: Tools,
        shape: ChatShape,
        trained: Sequence[int],
        boundaries: TurnBoundaries,
        last_only: bool = False,
    ) -> list[Rendered]:
        splitter = RowSplitter(self.style, self.turn_format, messages, tools, shape, boundaries)
        rows = splitter.rows(trained, last_only)
        for row in rows:
            self._content_check.check(row, messages, tools)
        return rows

    def prompt(self, messages: Sequence[Message], tools: Tools) -> Rendered:
        """The messages, followed by the generation prompt."""
        if refusal := self._prompt_refusal(shortened(shape_of(messages, ())), bool(tools)):
            raise Rejected(*refusal)
        return self._checked_prompt(messages, tools)

    def _checked_prompt(self, messages: Sequence[Message], tools: Tools) -> Rendered:
        row = Rendered(self.style.render(messages, tools, prompt=True), [], "", [], len(messages))
        self._content_check.check(row, messages, tools)
        return row

    def _probe_prompt(self, shape: ChatShape, has_tools: bool) -> _Refusal | None:
        try:
            self._checked_prompt(probe_messages(shape), probe_tools() if has_tools else None)
        except Rejected as rejected:
            return _refusal(rejected)
        return None

    def _probe(self, shape: ChatShape, has_tools: bool, padded: bool) -> ShapeAnalysis:
        messages, tools = probe_messages(shape), probe_tools() if has_tools else None
        trained = [
            position
            for position, kind in enumerate(shape)
            if kind.startswith("assistant") and not kind.endswith("untrained")
        ]
        try:
            if len(trained) > _MOST_PROBED_TURNS:
                # Such a shape seldom recurs, so it is only checked for what the template drops.
                self.rows(messages, tools, shape, trained[-4:], {})
                return ShapeAnalysis()
            rows = self.rows(messages, tools, shape, trained, {})
            boundaries = self._boundaries(rows, messages, tools, shape)
            if padded:
                messages = probe_messages(shape, padded=True)
                rows = self.rows(messages, tools, shape, trained, {})
            splitter = RowSplitter(self.style, self.turn_format, messages, tools, shape, boundaries)
            if splitter.rows(trained) != rows:
                return ShapeAnalysis()
        except Rejected as rejected:
            return ShapeAnalysis(refusal=_refusal(rejected))
        texts = {text.strip() for mark in boundaries.values() for text in (mark.lead_in, mark.stop)}
        forgeable = {text for text in texts if not self._tags.control.search(text)}
        return ShapeAnalysis(boundaries, tuple(forgeable | self.style.template.sought))

    def _boundaries(
        self, rows: list[Rendered], messages: list[Message], tools: Tools, shape: ChatShape
    ) -> TurnBoundaries:
        """The boundaries in a probe's rows that are the same wherever their context occurs."""
        turns = RowSplitter(self.style, self.turn_format, messages, tools, shape, {})
        seen: dict[TurnContext, set[TurnBoundary | None]] = {}
        for row, following in zip(rows, [*rows[1:], None], strict=True):
            last_user = last_user_in(messages, row.message_count)
            previous_end = 0
            for turn, (start, end) in zip(row.turns, row.trained, strict=True):
                lead_in = lead_in_before(row.text, start, previous_end)
                boundary = TurnBoundary(
                    lead_in,
                    self._tags.first_piece(
                        self.turn_format.prompt(messages[:turn], tools, row.text)[start:]
                    ),
                    turns.rows([turn])[0].stop,
                    row.text.count(lead_in, start, end),
                )
                # With any number of calls, the lead_in may recur any number of times.
                is_countable = not (boundary.repeats and "calls" in shape[turn])
                usable = boundary if turn and lead_in.strip() and is_countable else None
                for place in (
                    turn_context(shape, turn, row.message_count, last_user),
                    turn_context(shape, turn, turn + 1, 0),
                ):
                    seen.setdefault(place, set()).add(usable)
                previous_end = end
            if following:
                count = following.message_count
                place = turn_context(shape, row.turns[-1], count, last_user_in(messages, count))
                seen.setdefault(place, set()).add(None)
        return {
            place: mark
            for place, marks in seen.items()
            if len(marks) == 1 and (mark := next(iter(marks)))
        }


def _refusal(rejected: Rejected) -> _Refusal | None:
    """A template's own error may be about the probe's text, so the real one gets its try."""
    if rejected.reason is Reason.TEMPLATE_ERROR and not isinstance(rejected, TemplateStopped):
        return None
    return rejected.reason, rejected.detail


def expected_markers(style: MessageStyle, turn_format: TurnFormat, tags: Tags) -> frozenset[str]:
    """The control strings that belong in an assistant's text, such as <think>: those that the
    template looks for there or puts around reasoning, and none that bounds a turn."""

    def controls(*shape: str, prompt: bool = False) -> set[str]:
        return set(tags.control.findall(style.try_render(probe_messages(shape), None, prompt)))

    plain_history = controls("user", "assistant", "user")
    thinking = controls("user", prompt=True) | controls("user", "assistant reasoning")
    paired = {tag for tag in thinking - plain_history if tags.control.fullmatch(_partner(tag))}
    sought = {tag for tag in style.template.sought if tags.control.fullmatch(tag)}
    markers = paired | sought
    markers |= set(filter(tags.control.fullmatch, map(_partner, markers)))
    bounds = (
        controls("system", "user") | controls("user") | set(tags.control.findall(turn_format.stop))
    )
    bounds |= {opener[0] for opener in map(tags.control.match, turn_format.headers) if opener}
    return frozenset(markers - bounds)


def _partner(tag: str) -> str:
    """
    >>> _partner("<think>"), _partner("[/THINK]")
    ('</think>', '[THINK]')
    """
    return tag.replace("/", "", 1) if "/" in tag else f"{tag[0]}/{tag[1:]}"
