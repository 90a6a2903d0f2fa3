"""The fast path for plain chats: fills their texts into a row that was rendered once.

Under ChatML, every request with one answer is the same three strings with two texts between them.
That holds only where the template copies the texts unread, which `CopyCheck` establishes.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

from tokenloom.transforms.chat.analysis import TemplateAnalysis
from tokenloom.transforms.chat.message_style import THINK
from tokenloom.transforms.chat.probes import PLACEHOLDER, probe_messages
from tokenloom.transforms.chat.sandbox.copy_check import CopyCheck
from tokenloom.transforms.chat.turn_boundaries import Rendered
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Rejected

# Compiling a shape renders every prefix, which pays only for a short shape that keeps coming.
USES_BEFORE_COMPILING = 8
_MOST_MESSAGES = 64
_MOST_SHAPES = 4096

# An offset, as the number of pieces that precede it and the characters after those.
Offset = tuple[int, int]
_Key = tuple[tuple[str, ...], frozenset[int]]


@dataclass(frozen=True, slots=True)
class _CompiledRow:
    probe: Rendered
    # The template's own text, with a gap for a message's text at each odd position.
    pieces: list[str]
    gaps: list[int]
    trained: list[tuple[int, int, int, int]]

    @classmethod
    def of(cls, probe: Rendered, texts: list[str]) -> "_CompiledRow":
        found = list(PLACEHOLDER.finditer(probe.text))
        pieces = [""] * (2 * len(found) + 1)
        pieces[::2] = PLACEHOLDER.split(probe.text)

        def place(offset: int) -> Offset:
            ends = [0, *(gap.end() for gap in found if gap.end() <= offset)]
            return 2 * (len(ends) - 1), offset - ends[-1]

        trained = [(*place(start), *place(end)) for start, end in probe.trained]
        return cls(probe, pieces, [texts.index(gap[0]) for gap in found], trained)

    def fill(self, texts: list[str]) -> Rendered:
        probe, pieces = self.probe, self.pieces.copy()
        pieces[1::2] = map(texts.__getitem__, self.gaps)
        at = [0, *accumulate(map(len, pieces))]
        trained = [(at[a] + start, at[b] + end) for a, start, b, end in self.trained]
        return Rendered("".join(pieces), trained, probe.stop, probe.turns[:], probe.message_count)


@dataclass(frozen=True, slots=True)
class _CompiledShape:
    rows: list[_CompiledRow]
    trims: bool
    # Texts that hold one of these must be rendered.
    unsafe_strings: tuple[str, ...]


class CompiledTemplate:
    """The rows of each common sequence of roles. `render` gives those of any chat, with Jinja."""

    def __init__(
        self, analysis: TemplateAnalysis, render: Callable[[Conversation], list[Rendered]]
    ) -> None:
        self._analysis, self._render = analysis, render
        self._copy_check: CopyCheck | None = None
        # Threads share a renderer, and one check must not wipe the findings of another.
        self._checking = threading.Lock()
        self._known: dict[_Key, _CompiledShape] = {}
        self._uses: dict[_Key, int] = {}

    def rows(
        self, conversation: Conversation, texts: list[str], data: str
    ) -> list[Rendered] | None:
        """For messages of role and text alone. `data` is all of `texts`, with no control string."""
        key = tuple([message["role"] for message in conversation.messages]), conversation.untrained
        compiled = self._known.get(key) or self._count_use(key)
        if compiled is None:
            return None
        stripped = list(map(str.strip, texts))
        if not all(stripped) or (compiled.trims and stripped != texts):
            return None
        for unsafe in compiled.unsafe_strings:
            if unsafe in data:
                return None
        return [row.fill(texts) for row in compiled.rows]

    def _count_use(self, key: _Key) -> _CompiledShape | None:
        if len(key[0]) > _MOST_MESSAGES:
            return None
        if len(self._uses) > _MOST_SHAPES:
            self._uses.clear()
            self._known.clear()
        uses = self._uses[key] = self._uses.get(key, 0) + 1
        if uses != USES_BEFORE_COMPILING:
            return None
        try:
            with self._checking:
                compiled = self._compile(Conversation(probe_messages(key[0]), None, key[1]))
        except (Rejected, ValueError):  # ValueError: the template names a placeholder itself.
            return None
        if compiled:
            self._known[key] = compiled
        return compiled

    def _compile(self, conversation: Conversation) -> _CompiledShape | None:
        template = self._analysis.style.template
        if self._copy_check is None:
            self._copy_check = CopyCheck(template.source, template.variables, template.now)
        check, messages = self._copy_check, conversation.messages
        rows = self._render(conversation)
        check.reset()
        style = replace(self._analysis.style, template=check)
        style.try_render(messages, None)
        for turn in (turn for row in rows for turn in row.turns):
            answered = style.render(messages[: turn + 1], None)
            prompted = style.render(messages[:turn], None, prompt=True)
            if _answer_could_continue_prompt(prompted, answered, messages[turn]):
                return None
        if check.looked:
            return None
        texts = [message["content"] for message in messages]
        unsafe_strings = (*check.searched, *self._analysis.plain_headers)
        if self._analysis.wants_reasoning_apart:
            unsafe_strings += (THINK,)
        return _CompiledShape(
            [_CompiledRow.of(row, texts) for row in rows], check.trimmed, unsafe_strings
        )


def _answer_could_continue_prompt(prompted: str, answered: str, answer: Message) -> bool:
    """As when the prompt ends in "<think>" and answers bring their own: then the text decides."""
    before = answered.rpartition(answer["content"])[0]
    return len(prompted) > len(before) and prompted.startswith(before)
