r"""Divides a trained turn into reasoning, empty reasoning, answer and tool calls. Under Qwen3:

    <think>\nHm.\n</think>\n\nLooking.\n<tool_call>\n{...}\n</tool_call><|im_end|>
    '------ reasoning ------''-answer-''--------------- tool calls ---------------'

Each kind has the template's own text around it, and the white space after it. The terminator counts
as a call in a turn that has one, and else as the answer. What the template writes between the kinds
is read once, from a probe of each form of turn, so dividing a real turn takes no render.
"""

import functools
import re
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from tokenloom.transforms.chat.message_style import THINK, THOUGHT
from tokenloom.transforms.chat.probes import PLACEHOLDER, placeholder, probe_messages, probe_tools
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.chat.turn_boundaries import Rendered, Span
from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.records import Conversation, Message, own_keys
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.strings import strings_in
from tokenloom.transforms.encoders.literal import any_of

# Where a stretch of a turn ends, and its kind. None where the template hides the boundaries.
Boundary = tuple[int, Kind | None]

# How a record writes a call into its text.
_CALL, _CALL_END = "<tool_call>", "</tool_call>"
# A kind's position here is its code, so that 0 is the usual one. None is for one that is not known.
KINDS = (Kind.ANSWER, Kind.REASONING, Kind.EMPTY_REASONING, Kind.TOOL_CALLS, None)
CODES = {kind: code for code, kind in enumerate(KINDS)}
_ANSWER, _AFTER_EMPTY_BLOCK = (
    bytes([CODES[Kind.ANSWER]]),
    bytes([CODES[Kind.EMPTY_REASONING], CODES[Kind.ANSWER]]),
)

_SPACE = re.compile(r"\s*")
_WORD = re.compile("[a-z]+")
# Templates that show reasoning in only one of these forms are common.
_WITH_REASONING = ("reasoning", "reasoning call id", "reasoning empty call id")


class _Probe(NamedTuple):
    """A rendered turn with placeholder texts."""

    # The template's text from the request to the trained span.
    lead_in: str
    turn: str
    message: Message

    def after(self, text: str) -> str:
        """The template's text from one placeholder to the next, or to the end."""
        return PLACEHOLDER.split(self.turn.partition(text)[2], 1)[0]

    @property
    def opening(self) -> str:
        return PLACEHOLDER.split(self.turn, 1)[0]


class _TextBesideCalls(NamedTuple):
    comes_first: bool
    # What may stand before the text, and what ends it.
    openings: tuple[str, ...]
    closing: str


class KindFinder:
    """Finds the kinds of a turn's text.

    For one template with one set of arguments. `render` gives a chat's rows under it.
    """

    def __init__(self, render: Callable[[Conversation], list[Rendered]], tags: Tags) -> None:
        self._render, self._tags = render, tags
        self._probe = functools.cache(self._render_probe)
        lead, opening, self._closing, self._reasoning_comes_first = self._read_reasoning()
        # A record may hold its reasoning in its text, in the usual tags or in the template's.
        self._inline_tags = {THOUGHT: THINK}
        if opening and self._closing:
            self._inline_tags.setdefault(self._closing, opening)
        openings = "|".join(map(re.escape, dict.fromkeys([lead, opening, THINK])))
        closings = "|".join(map(re.escape, {self._closing or THOUGHT, THOUGHT}))
        self._empty_block = re.compile(rf"\s*+(?:{openings})?\s*+(?:{closings})\s*").match
        # A text without these is all answer. Looking for one character first is far quicker.
        self._endings = any_of([*self._inline_tags, _CALL_END]).search
        self._initial = (self._closing or THOUGHT)[0]

    def divide(self, row: Rendered, messages: list[Message]) -> tuple[list[int], bytes]:
        """The start and the end of each stretch of the row's trained turns, and its kind's code."""
        edges: list[int] = []
        text, codes, number = row.text, b"", 0
        for start, end in row.trained:
            message = messages[row.turns[number]]
            content, number = message["content"], number + 1
            if len(message) > 2 or (
                ("<" in content or (self._initial != "<" and self._initial in content))
                and self._endings(content)
            ):
                for stop, kind in self.boundaries(text, (start, end), message):
                    if start < stop:
                        edges += start, stop
                        codes, start = codes + bytes([CODES[kind]]), stop
            elif (block := self._empty_block(text, start, end)) and (at := block.end()) < end:
                edges += start, at, at, end
                codes += _AFTER_EMPTY_BLOCK
            else:
                edges += start, end
                codes += _ANSWER
        return edges, codes

    def boundaries(self, text: str, turn: Span, message: Message) -> list[Boundary]:
        """The stretches of `text[turn]`, which shows `message`. Some may be empty."""
        (start, end), content = turn, message["content"]
        found = self._own_block(text, turn, message)
        for closing, opening in self._inline_tags.items():
            if closing in content and (not found or found[-1][1]):
                at = found[-1][0] if found else start
                inline, content = self._inline_block(text, (at, end), content, opening, closing)
                found += inline
        at, content = found[-1][0] if found else start, content.strip()
        own = len(message) > 2 and own_keys(message)
        if own and any(it in text[at:end] for it in strings_in(own) if it):
            # Only the template knows what such a key is, as OLMo's "function_calls".
            found.append((end, None))
        elif "tool_calls" not in message:
            call = text.find(_CALL, at, end) if content.endswith(_CALL_END) else -1
            found += (
                [(end, Kind.ANSWER)] if call < 0 else [(call, Kind.ANSWER), (end, Kind.TOOL_CALLS)]
            )
        elif not content:
            found.append((end, Kind.TOOL_CALLS))
        elif at < end:
            found += self._text_and_calls(text, (at, end), content)
        return found

    def later_calls(self, text: str, calls: Span, message: Message) -> list[int] | None:
        """Where each call but the first begins, or None if the template does not show that."""
        names = [call["function"]["name"] for call in message["tool_calls"]]
        if (pattern := self._between_calls) is None:
            return None
        any_name = "|".join(map(re.escape, set(names)))
        separator = re.compile(pattern.replace("\0", f"(?:{any_name})"))
        starts = [found.start(1) for found in separator.finditer(text, *calls)]
        return starts if len(starts) == len(names) - 1 else None

    def _own_block(self, text: str, turn: Span, message: Message) -> list[Boundary]:
        """The reasoning that the template writes, or the block that it leaves empty."""
        (start, end), closing = turn, self._closing
        if not (reasoning := message.get("reasoning_content", "").strip()):
            block = self._empty_block(text, start, end)
            return [(block.end(), Kind.EMPTY_REASONING)] if block else []
        if not closing or closing in reasoning:
            start = text.find(reasoning, start, end)
            start += len(reasoning) if start >= 0 else end + 1
        if not self._reasoning_comes_first or (at := text.find(closing, start, end)) < 0:
            return [(end, None)]
        return [(_after_space(text, at + len(closing), end), Kind.REASONING)]

    def _inline_block(
        self, text: str, rest: Span, content: str, opening: str, closing: str
    ) -> tuple[list[Boundary], str]:
        """The reasoning that the content begins with, if it does, and the content after that."""
        (start, end), (before, _, after) = rest, content.lstrip().partition(closing)
        is_open = text.startswith(opening, _after_space(text, start, end)) or (
            text[max(0, start - 2 * len(opening)) : start].rstrip().endswith(opening)
        )
        if not (before.startswith(opening) or is_open or not before):
            return [], content
        kind = Kind.REASONING if before.removeprefix(opening).strip() else Kind.EMPTY_REASONING
        for tag in filter(None, (closing, self._closing)):
            at = text.find(tag, start, end)
            begins = max(text.find(opening, start, max(at, 0)), start)
            is_blank = not text[begins:at].removeprefix(opening).strip()
            if at >= 0 and is_blank == (kind is Kind.EMPTY_REASONING):
                # The answer's header may stand before it, as under gpt-oss.
                header = [(begins, Kind.ANSWER)] if text[start:begins].strip() else []
                return [*header, (_after_space(text, at + len(tag), end), kind)], after
        # An empty block has been taken for the template's own, or the template has removed it.
        return [(end, None)] if kind is Kind.REASONING else [], after

    def _text_and_calls(self, text: str, rest: Span, content: str) -> list[Boundary]:
        (start, end), layout = rest, self._text_beside_calls
        if layout and layout.comes_first:
            for opening in layout.openings:
                at = _after(text, start, end, opening)
                if text.startswith(content, at, end):
                    at = _after(text, at + len(content), end, layout.closing)
                    return [(at, Kind.ANSWER), (end, Kind.TOOL_CALLS)]
        elif layout:
            last = start + len(text[start:end].removesuffix(layout.closing).rstrip())
            if text.endswith(content, start, last):
                calls_end, text_end = last - len(content), _after_space(text, last, end)
                return [
                    (calls_end, Kind.TOOL_CALLS),
                    (text_end, Kind.ANSWER),
                    (end, Kind.TOOL_CALLS),
                ]
        return [(end, None)]

    def _render_probe(self, traits: str) -> _Probe | None:
        """Renders a made-up turn with these traits.

        None for a form of turn that the template cannot show.
        """
        choices = (probe_tools(), None) if "call" in traits else (None, probe_tools())
        for history, tools in product([("user",), ("system", "user")], choices):
            messages = probe_messages((*history, f"assistant {traits}"))
            try:
                row = self._render(Conversation(messages, tools))[-1]
            except Rejected:
                continue
            start, end = row.trained[-1]
            lead_in = row.text[:start].rpartition(messages[-2]["content"])[2]
            return _Probe(lead_in, row.text[start:end], messages[-1])
        return None

    def _read_reasoning(self) -> tuple[str, str, str, bool]:
        """A turn's text before its reasoning, the tags around that, and whether it comes first."""
        traits = next((it for it in _WITH_REASONING if self._probe(it)), "")
        if not (traits and (probe := self._probe(traits))):
            return THINK, THINK, THOUGHT, True
        thought = probe.message["reasoning_content"]
        if not probe.turn.startswith(thought, len(probe.opening)):
            return THINK, "", "", False
        opening = self._last_tag_with_name(probe.lead_in + probe.opening)
        between = probe.after(thought)
        plain = self._probe(traits.removeprefix("reasoning"))
        # Only a turn with reasoning has this text, so it is no part of what follows.
        own = self._without_ending_of(between, plain.opening if plain else "").strip()
        closing = self._partner(opening, between) or self._first_tag(own) or own
        return probe.opening.strip(), opening, closing, True

    def _last_tag_with_name(self, text: str) -> str:
        """The tag that ends `text`, with a word that is joined to it, as in "<|channel>thought"."""
        *_, before, last = "", "", *self._tags.pieces(text)
        is_named = text.rstrip().endswith(before + last) and before.isalpha() != last.isalpha()
        return before + last if is_named else last

    def _partner(self, opening: str, text: str) -> str:
        """The tag at the start of `text` that closes `opening`: the one that has its name."""
        names = set(_WORD.findall(opening.lower())) - {"start", "begin", "content", "message"}
        pieces = self._tags.pieces(text)
        for count in 1, 3:
            tag = "".join(pieces[:count])
            is_tag = text.lstrip().startswith(tag) and self._tags.last_tag(tag)
            if is_tag and names.intersection(_WORD.findall(tag.lower())):
                return tag
        return ""

    def _first_tag(self, text: str) -> str:
        return self._tags.last_tag(self._tags.first_piece(text.lstrip()))

    def _without_ending_of(self, text: str, other: str) -> str:
        """`text` without the tags and words at its end with which `other` ends too."""
        for piece, theirs in zip(
            *map(reversed, map(self._tags.pieces, (text, other))), strict=False
        ):
            if piece != theirs:
                break
            text = text.rstrip().removesuffix(piece)
        return text

    @functools.cached_property
    def _text_beside_calls(self) -> _TextBesideCalls | None:
        probes = [it for it in map(self._probe, ("reasoning call id", "call id")) if it]
        if not probes:
            return None
        probe, content = probes[-1], probes[-1].message["content"]
        if probe.turn.find(placeholder("tool", 0)) < probe.turn.find(content):
            is_last = probe.turn.endswith(content + probe.after(content))
            return _TextBesideCalls(False, (), probe.after(content)) if is_last else None
        openings = []
        for each in probes:
            block = self._own_block(each.turn, (0, len(each.turn)), each.message)
            start = block[0][0] if block else 0
            openings.append(each.turn[start:].partition(each.message["content"])[0].strip())
        between, answer, calls = probe.after(content), self._probe(""), self._probe("empty call id")
        ending = answer.after(answer.message["content"]) if answer else ""
        closing = between[: self._tags.shared_length(between, ending)].strip()
        own = self._without_ending_of(between, calls.opening) if calls else ""
        return _TextBesideCalls(True, (*openings, ""), closing or self._first_tag(own))

    @functools.cached_property
    def _between_calls(self) -> str | None:
        """A pattern for the end of a call and the next one's start, with NUL for a tool's name."""
        if not (probe := self._probe("empty calls id")):
            return None
        name = placeholder("tool", 0)
        # Calls differ in their ids, and some templates number them.
        first, _, rest = re.sub("[0-9]+", "0", probe.turn).partition(name)
        between, found, _ = rest.partition(placeholder("value", 0))[2].partition(name)
        # The second call opens as the first one does.
        closing = self._without_ending_of(between, first).rstrip()
        if not (found and closing):
            return None
        opening = re.escape(between[len(closing) :].lstrip())
        opening = re.sub("zqi0qz|0", r"[\\w.:-]*?", opening)
        # Before its last piece, the end of a call depends on its arguments.
        return rf"{re.escape(self._tags.pieces(closing)[-1])}\s*({opening}" + "\0)"


def _after_space(text: str, start: int, end: int) -> int:
    space = _SPACE.match(text, start, end)
    return space.end() if space else end


def _after(text: str, start: int, end: int, optional: str) -> int:
    """The position after `optional`, if that stands at `start`, and after any white space."""
    start = _after_space(text, start, end)
    if optional and text.startswith(optional, start, end):
        return _after_space(text, start + len(optional), end)
    return start
