"""What probes show about a template: in general, and for each shape of conversation."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from tokenloom.transforms.chat.content_check import ContentCheck
from tokenloom.transforms.chat.kept_history import KeptHistory
from tokenloom.transforms.chat.message_style import (
    MessageStyle,
    Tools,
    find_message_style,
    omits_opening_tag,
    wants_reasoning_apart,
)
from tokenloom.transforms.chat.probes import (
    OWN_KEYS,
    ChatShape,
    probe_messages,
    probe_tools,
    shape_of,
    shortened,
)
from tokenloom.transforms.chat.sandbox import Template, TemplateStopped
from tokenloom.transforms.chat.sandbox.tool_lists import LoopCache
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
_Reject = tuple[Reason, str]


@dataclass(frozen=True, slots=True)
class ShapeAnalysis:
    """How the template treats conversations of one shape."""

    boundaries: TurnBoundaries = field(default_factory=dict)
    # Data that holds one of these could pass for a boundary, or make the template act otherwise.
    unsafe_strings: tuple[str, ...] = ()
    reject: _Reject | None = None


class TemplateAnalysis:
    """Renders with one template and its variables. Raises `Rejected` for a template that cannot
    show even a request and its answer."""

    def __init__(self, template: Template, tags: Tags, tools: Tools, bos: str, eos: str) -> None:
        self.style = find_message_style(template)
        self.turn_format = TurnFormat(self.style, tags, tools, bos, eos)
        self.answer_tags = answer_tags(self.style, self.turn_format, tags) - {bos, eos}
        self.plain_headers = [
            text for text in self.turn_format.headers if not tags.control.search(text)
        ]
        self.wants_reasoning_apart = wants_reasoning_apart(self.style, tools)
        self.omits_opening_tag = omits_opening_tag(self.style, tools)
        self._tags = tags
        self._content_check = ContentCheck(template.source)
        probe = lru_cache(_SHAPES_KEPT)(
            self._with_style(replace(self.style, cache=LoopCache()))._probe
        )
        self.of_shape = lru_cache(_SHAPES_KEPT)(
            lambda shape, has_tools, padded: probe(shortened(shape), has_tools, padded)
        )
        self._prompt_reject = lru_cache(_SHAPES_KEPT)(self._probe_prompt)

    def with_documents(self, documents: Any) -> "TemplateAnalysis":
        """For one record's documents, in place of the probe's that were analysed. Its turns are
        found without the boundaries from probes, since a document may stand beside one."""
        template = self.style.template.with_variables({"documents": documents})
        other = self._with_style(replace(self.style, template=template))
        other._content_check = self._content_check.with_documents(documents)
        other.of_shape = lambda *_: ShapeAnalysis()  # type: ignore[assignment]
        return other

    def _with_style(self, style: MessageStyle) -> "TemplateAnalysis":
        other = copy.copy(self)
        other.style, other.turn_format = style, self.turn_format.with_style(style)
        return other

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

    def kept_row(
        self,
        messages: Sequence[Message],
        tools: Tools,
        shape: ChatShape,
        trained: Sequence[int],
        boundaries: TurnBoundaries,
    ) -> Rendered:
        """The one row of `--history keep`. It is the template's own where that rewrites nothing."""
        parts = self.style, self.turn_format, messages, tools
        row = None
        if len(trained) == sum(message["role"] == "assistant" for message in messages):
            (row,) = RowSplitter(*parts, shape, boundaries).rows(trained, last_only=True)
        if not row or (len(row.turns), row.message_count) != (len(trained), len(messages)):
            row = KeptHistory(*parts, boundaries).row(trained)
        self._content_check.check(row, messages, tools)
        return row

    def prompt(self, messages: Sequence[Message], tools: Tools) -> Rendered:
        """The messages, followed by the generation prompt."""
        if reject := self._prompt_reject(shortened(shape_of(messages, ())), bool(tools)):
            raise Rejected(*reject)
        return self._checked_prompt(messages, tools)

    def _checked_prompt(self, messages: Sequence[Message], tools: Tools) -> Rendered:
        row = Rendered(self.style.render(messages, tools, prompt=True), [], "", [], len(messages))
        self._content_check.check(row, messages, tools)
        return row

    def _probe_prompt(self, shape: ChatShape, has_tools: bool) -> _Reject | None:
        if _has_own_keys(shape):
            return None
        try:
            self._checked_prompt(probe_messages(shape), probe_tools() if has_tools else None)
        except Rejected as rejected:
            return _reject(rejected)
        return None

    def _probe(self, shape: ChatShape, has_tools: bool, padded: bool) -> ShapeAnalysis:
        if _has_own_keys(shape):
            return ShapeAnalysis()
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
            return ShapeAnalysis(reject=_reject(rejected))
        texts = {text.strip() for it in boundaries.values() for text in (it.lead_in, it.stop)}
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
            place: it
            for place, found in seen.items()
            if len(found) == 1 and (it := next(iter(found)))
        }


def _has_own_keys(shape: ChatShape) -> bool:
    """Whether a turn has keys beyond the usual ones.

    No probe can stand for such a turn, since only the template knows what its keys mean.
    """
    return any(kind.endswith((OWN_KEYS, f"{OWN_KEYS} untrained")) for kind in shape)


def _reject(rejected: Rejected) -> _Reject | None:
    """A probe's reject if it holds for every such chat. A template's own error may be about the
    probe's text, so the real one gets its try."""
    if rejected.reason is Reason.TEMPLATE_ERROR and not isinstance(rejected, TemplateStopped):
        return None
    return rejected.reason, rejected.detail


def answer_tags(style: MessageStyle, turn_format: TurnFormat, tags: Tags) -> frozenset[str]:
    """The control strings that belong in an assistant's text, such as <think>: those that the
    template looks for there or puts around reasoning, and none that bounds a turn."""

    def controls(*shape: str, prompt: bool = False) -> set[str]:
        return set(tags.control.findall(style.try_render(probe_messages(shape), None, prompt)))

    plain_history = controls("user", "assistant", "user")
    thinking = controls("user", prompt=True) | controls("user", "assistant reasoning")
    paired = {tag for tag in thinking - plain_history if tags.control.fullmatch(_partner(tag))}
    sought = {tag for tag in style.template.sought if tags.control.fullmatch(tag)}
    found = paired | sought
    found |= set(filter(tags.control.fullmatch, map(_partner, found)))
    bounds = (
        controls("system", "user") | controls("user") | set(tags.control.findall(turn_format.stop))
    )
    bounds |= {opener[0] for opener in map(tags.control.match, turn_format.headers) if opener}
    return frozenset(found - bounds)


def _partner(tag: str) -> str:
    """
    >>> _partner("<think>"), _partner("[/THINK]")
    ('</think>', '[THINK]')
    """
    return tag.replace("/", "", 1) if "/" in tag else f"{tag[0]}/{tag[1:]}"
