"""The fast path for chats of a common structure: fills their values into rows rendered once.

Under ChatML, every request with one answer is the same three strings with two texts between them.
That holds only where the template copies the values unread, which `CopyCheck` establishes. A value
may also be written as JSON, and the tools by a loop that reads nothing else.
"""

import threading
from bisect import bisect_right
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

from tokenloom.transforms.chat.analysis import TemplateAnalysis
from tokenloom.transforms.chat.content_check import tool_names
from tokenloom.transforms.chat.message_style import THOUGHT, MessageStyle
from tokenloom.transforms.chat.probes import ARGUMENT, PLACEHOLDER, placeholder, probe_tools
from tokenloom.transforms.chat.sandbox.copy_check import TOOL_LIST, CopyCheck
from tokenloom.transforms.chat.sandbox.runtime import to_json
from tokenloom.transforms.chat.sandbox.tool_lists import LoopCache
from tokenloom.transforms.chat.slots import take_apart, with_placeholders
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.chat.turn_boundaries import Rendered
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.strings import strings_in

# Compiling renders every prefix, which pays only for a short structure that keeps coming.
USES_BEFORE_COMPILING = 8
_MOST_MESSAGES = 64
_MOST_STRUCTURES = 4096

_Key = tuple[tuple[Hashable, ...], frozenset[int], bool]


@dataclass(frozen=True, slots=True)
class _CompiledRow:
    probe: Rendered
    # The template's own text, with a gap at each odd position.
    pieces: list[str]
    # The position of each gap's text among those that `fill` is given.
    gaps: list[int]
    # Each bound of a span, as the number of pieces before it and the characters after those.
    trained: list[tuple[int, int, int, int]]

    @classmethod
    def of(
        cls, probe: Rendered, pattern: str, names: list[str], texts: list[str]
    ) -> "_CompiledRow":
        """Compiles a probe's row.

        `pattern` has a placeholder of `names` where `probe` has the one of `texts` at the same
        position. Raises ValueError if not.
        """
        gaps = list(map(names.index, PLACEHOLDER.findall(pattern)))
        pieces = [""] * (2 * len(gaps) + 1)
        pieces[::2], pieces[1::2] = PLACEHOLDER.split(pattern), [texts[gap] for gap in gaps]
        starts = [0, *accumulate(map(len, pieces))]
        if not probe.text.startswith("".join(pieces)):
            raise ValueError("the row is not the template's text")
        # A terminator may have been added.
        pieces[-1] += probe.text[starts.pop() :]

        def place(offset: int) -> tuple[int, int]:
            piece = bisect_right(starts, offset) - 1
            if piece % 2 and offset > starts[piece]:
                raise ValueError("a span ends inside a value")
            return piece, offset - starts[piece]

        return cls(probe, pieces, gaps, [(*place(a), *place(b)) for a, b in probe.trained])

    def fill(self, texts: list[str]) -> Rendered:
        probe, pieces = self.probe, self.pieces.copy()
        pieces[1::2] = map(texts.__getitem__, self.gaps)
        at = [0, *accumulate(map(len, pieces))]
        trained = [(at[a] + start, at[b] + end) for a, start, b, end in self.trained]
        return Rendered("".join(pieces), trained, probe.stop, probe.turns[:], probe.message_count)


class _ToolLoop(NamedTuple):
    """A request, and the text before and after what one loop over the tools writes for it."""

    name: str
    request: list[Message]
    before: str
    after: str


@dataclass(frozen=True, slots=True)
class _CompiledStructure:
    rows: list[_CompiledRow]
    # The positions of the values that are arguments, and of all that are written as JSON.
    arguments: list[int]
    as_json: list[int]
    tool_loop: _ToolLoop | None
    trims: bool
    # Values that hold one of these must be rendered.
    unsafe_strings: tuple[str, ...]


class CompiledTemplate:
    """The rows of each common structure. `render` gives those of any chat, with Jinja."""

    def __init__(
        self,
        analysis: TemplateAnalysis,
        tags: Tags,
        render: Callable[[Conversation], list[Rendered]],
    ) -> None:
        self._analysis, self._tags, self._render = analysis, tags, render
        self._copy_check: CopyCheck | None = None
        # Threads share a renderer, and one check must not wipe the findings of another.
        self._checking = threading.Lock()
        self._known: dict[_Key, _CompiledStructure] = {}
        self._uses: dict[_Key, int] = {}
        self._tool_lists = LoopCache()

    def rows(self, conversation: Conversation) -> list[Rendered] | None:
        """The chat's rows from its compiled form, or None if it must be rendered."""
        messages, tools = conversation.messages, conversation.tools
        if len(messages) > _MOST_MESSAGES or tools == [] or not (apart := take_apart(messages)):
            return None
        key, values = (apart[0], conversation.untrained, tools is None), apart[1]
        if not (compiled := self._known.get(key) or self._count_use(key, conversation)):
            return None
        derived = [to_json(values[at]) for at in compiled.as_json]
        others = []
        for at in compiled.arguments:
            others += strings_in(values[at], keys=True)
            values[at] = "{}"  # Only its JSON is written, so the checks of texts must let it pass.
        if compiled.tool_loop:
            if not (written := self._tool_list(compiled.tool_loop, tools)):
                return None
            derived.append(written[0])
            others.append(written[1])
        stripped = list(map(str.strip, values))
        if not all(stripped) or (compiled.trims and stripped != values):
            return None
        data = "\0".join(values + others)
        for unsafe in compiled.unsafe_strings:
            if unsafe in data:
                return None
        if self._tags.has_control_string(data):
            return None
        del data  # A copy of the whole record, which may be large.
        values += derived
        return [row.fill(values) for row in compiled.rows]

    def _tool_list(self, loop: _ToolLoop, tools: Any) -> list[str] | None:
        """What the loop writes for the tools, and all their strings. None if it leaves one out."""
        key = self._tool_lists.key(loop.name, tools)
        if known := self._tool_lists.get(key):
            return known.pieces
        try:
            text = self._analysis.style.render(loop.request, tools, prompt=True)
        except Rejected:
            return None
        written = text[len(loop.before) : len(text) - len(loop.after)]
        is_framed = text == loop.before + written + loop.after
        if not (is_framed and written.strip() and all(it in written for it in tool_names(tools))):
            return None
        self._tool_lists.keep(key, both := [written, "\0".join(strings_in(tools, keys=True))], 0)
        return both

    def _count_use(self, key: _Key, conversation: Conversation) -> _CompiledStructure | None:
        if len(self._uses) > _MOST_STRUCTURES:
            self._uses.clear()
            self._known.clear()
        uses = self._uses[key] = self._uses.get(key, 0) + 1
        if uses != USES_BEFORE_COMPILING:
            return None
        try:
            with self._checking:
                compiled = self._compile(conversation)
        # ValueError: also where the template names a placeholder itself. TypeError: where it takes
        # arguments as a string.
        except (Rejected, ValueError, TypeError):
            return None
        if compiled:
            self._known[key] = compiled
        return compiled

    def _compile(self, conversation: Conversation) -> _CompiledStructure | None:
        template = self._analysis.style.template
        if self._copy_check is None:
            self._copy_check = CopyCheck(template.source, template.variables, template.now)
        check = self._copy_check
        messages = with_placeholders(conversation.messages, lambda text: {ARGUMENT: text})
        tools = probe_tools() if conversation.tools else None
        rows = self._render(Conversation(messages, tools, conversation.untrained))

        check.reset()
        style = replace(self._analysis.style, template=check)
        sealed = with_placeholders(conversation.messages, check.sealed_arguments)
        sealed_tools = check.sealed_tools() if tools else None
        style.try_render(sealed, sealed_tools)
        for turn in (turn for row in rows for turn in row.turns):
            answered = style.render(sealed[: turn + 1], sealed_tools)
            prompted = style.render(sealed[:turn], sealed_tools, prompt=True)
            if check.looked or _answer_could_continue_prompt(prompted, answered):
                return None
        has_calls = any("tool_calls" in message for message in messages)
        is_copy = not (tools or has_calls or check.wrote_json)
        patterns = [
            row.text if is_copy else style.render(sealed[: row.message_count], sealed_tools)
            for row in rows
        ]
        loop = _find_tool_loop(style, sealed[: rows[0].turns[0]], sealed_tools) if tools else None
        if check.looked or not _show_the_calls(patterns, rows, messages):
            return None
        return self._assemble(rows, patterns, messages, loop, check)

    def _assemble(
        self,
        rows: list[Rendered],
        patterns: list[str],
        messages: list[Message],
        loop: _ToolLoop | None,
        check: CopyCheck,
    ) -> _CompiledStructure:
        """Raises ValueError unless each pattern, filled with the probe's values, is its row."""
        _, values = take_apart(messages) or ((), [])
        every = "".join(patterns)
        as_json = [at for at in range(len(values)) if placeholder("json", at) in every]
        names = [placeholder("text", at) for at in range(len(values))]
        names += [placeholder("json", at) for at in as_json]
        texts = values + [to_json(values[at]) for at in as_json]
        if loop:
            written = self._tool_list(loop, probe_tools())
            if not (written and all(loop.name in pattern for pattern in patterns)):
                raise ValueError("a row lacks the tools")
            names.append(loop.name)
            texts.append(written[0])
        unsafe_strings = (*check.searched, *self._analysis.plain_headers)
        if self._analysis.wants_reasoning_apart or self._analysis.omits_opening_tag:
            unsafe_strings += (THOUGHT,)
        return _CompiledStructure(
            rows=[
                _CompiledRow.of(*pair, names, texts) for pair in zip(rows, patterns, strict=True)
            ],
            arguments=[at for at, value in enumerate(values) if isinstance(value, dict)],
            as_json=as_json,
            tool_loop=loop,
            trims=check.trimmed,
            unsafe_strings=unsafe_strings,
        )


def _find_tool_loop(style: MessageStyle, request: list[Message], sealed_tools: Any) -> _ToolLoop:
    """Raises ValueError unless one loop writes the tools, for a request without tool calls."""
    if any("tool_calls" in message for message in request):
        raise ValueError("the request holds sealed arguments")
    text = style.render(request, sealed_tools, prompt=True)
    (name,) = TOOL_LIST.findall(text)
    before, after = text.split(name)
    return _ToolLoop(name, request, before, after)


def _show_the_calls(patterns: list[str], rows: list[Rendered], messages: list[Message]) -> bool:
    """Whether each call's name is written. `ContentCheck` lets a probe's id stand in for it."""
    return all(
        call["function"]["name"] in pattern
        for pattern, row in zip(patterns, rows, strict=True)
        for message in messages[: row.message_count]
        for call in message.get("tool_calls", ())
    )


def _answer_could_continue_prompt(prompted: str, answered: str) -> bool:
    """Whether an answer's text could be what the generation prompt ends with, as with "<think>"."""
    known = set(PLACEHOLDER.findall(prompted))
    own = (found.start() for found in PLACEHOLDER.finditer(answered) if found[0] not in known)
    before = answered[: next(own, len(answered))]
    return len(prompted) > len(before) and prompted.startswith(before)
