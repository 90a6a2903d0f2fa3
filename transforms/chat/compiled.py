"""Makes a plain conversation's rows with no render, where the template only copies its texts.

Proves that a render only copied the messages' texts, and never looked at them.

The template is compiled once more, with a watch on every operand that could be looked at, and is
given made-up messages. If no placeholder reaches a watch, any other texts would have taken the
same path, and would stand where the placeholders stand.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, cast

from jinja2 import Undefined, nodes
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from tokenloom.transforms.chat.analysis import Study
from tokenloom.transforms.chat.message_style import THINK
from tokenloom.transforms.chat.probes import PLACEHOLDER, made_up_messages
from tokenloom.transforms.chat.sandbox import Template
from tokenloom.transforms.chat.turn_boundaries import Rendered
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Rejected

# Making a mould renders every prefix, which pays only for a short shape that keeps coming.
SIGHTINGS_BEFORE_MOULDING = 8
_MOST_MESSAGES = 64
_MOST_SHAPES = 4096

# An offset, as the number of pieces that precede it and the characters after those.
Offset = tuple[int, int]
_Key = tuple[tuple[str, ...], frozenset[int]]


@dataclass(frozen=True, slots=True)
class _RowMould:
    model: Rendered
    # The template's own text, with a gap for a message's text at each odd position.
    pieces: list[str]
    gaps: list[int]
    trained: list[tuple[int, int, int, int]]

    @classmethod
    def of(cls, model: Rendered, texts: list[str]) -> "_RowMould":
        found = list(PLACEHOLDER.finditer(model.text))
        pieces = [""] * (2 * len(found) + 1)
        pieces[::2] = PLACEHOLDER.split(model.text)

        def place(offset: int) -> Offset:
            ends = [0, *(gap.end() for gap in found if gap.end() <= offset)]
            return 2 * (len(ends) - 1), offset - ends[-1]

        trained = [(*place(start), *place(end)) for start, end in model.trained]
        return cls(model, pieces, [texts.index(gap[0]) for gap in found], trained)

    def fill(self, texts: list[str]) -> Rendered:
        model, pieces = self.model, self.pieces.copy()
        pieces[1::2] = map(texts.__getitem__, self.gaps)
        at = [0, *accumulate(map(len, pieces))]
        trained = [(at[a] + start, at[b] + end) for a, start, b, end in self.trained]
        return Rendered("".join(pieces), trained, model.stop, model.turns[:], model.message_count)


@dataclass(frozen=True, slots=True)
class _Mould:
    rows: list[_RowMould]
    trims: bool
    # Texts that hold one of these must be rendered.
    hazards: tuple[str, ...]


class Moulds:
    """`render` gives the rows of any conversation, the slow way."""

    def __init__(self, study: Study, render: Callable[[Conversation], list[Rendered]]) -> None:
        self._study, self._render = study, render
        self._watched: WatchedTemplate | None = None
        # Threads share a renderer, and one proof must not wipe the findings of another.
        self._watching = threading.Lock()
        self._known: dict[_Key, _Mould] = {}
        self._sightings: dict[_Key, int] = {}

    def rows(
        self, conversation: Conversation, texts: list[str], data: str
    ) -> list[Rendered] | None:
        """For messages of role and text alone. `data` is all of `texts`, with no control string."""
        key = tuple([message["role"] for message in conversation.messages]), conversation.untrained
        mould = self._known.get(key) or self._sighted(key)
        if mould is None:
            return None
        stripped = list(map(str.strip, texts))
        if not all(stripped) or (mould.trims and stripped != texts):
            return None
        for hazard in mould.hazards:
            if hazard in data:
                return None
        return [row.fill(texts) for row in mould.rows]

    def _sighted(self, key: _Key) -> _Mould | None:
        if len(key[0]) > _MOST_MESSAGES:
            return None
        if len(self._sightings) > _MOST_SHAPES:
            self._sightings.clear()
            self._known.clear()
        sightings = self._sightings[key] = self._sightings.get(key, 0) + 1
        if sightings != SIGHTINGS_BEFORE_MOULDING:
            return None
        try:
            with self._watching:
                mould = self._make(Conversation(made_up_messages(key[0]), None, key[1]))
        except (Rejected, ValueError):  # ValueError: the template names a placeholder itself.
            return None
        if mould:
            self._known[key] = mould
        return mould

    def _make(self, conversation: Conversation) -> _Mould | None:
        template = self._study.dialect.template
        if self._watched is None:
            self._watched = WatchedTemplate(template.source, template.variables, template.now)
        watched, messages = self._watched, conversation.messages
        rows = self._render(conversation)
        watched.reset()
        dialect = replace(self._study.dialect, template=watched)
        dialect.try_render(messages, None)
        for turn in (turn for row in rows for turn in row.turns):
            answered = dialect.render(messages[: turn + 1], None)
            prompted = dialect.render(messages[:turn], None, prompt=True)
            if _answer_could_continue_prompt(prompted, answered, messages[turn]):
                return None
        if watched.looked:
            return None
        texts = [message["content"] for message in messages]
        hazards = (*watched.searched, *self._study.plain_headers)
        if self._study.wants_reasoning_apart:
            hazards += (THINK,)
        return _Mould([_RowMould.of(row, texts) for row in rows], watched.trimmed, hazards)


def _answer_could_continue_prompt(prompted: str, answered: str, answer: Message) -> bool:
    """As when the prompt ends in "<think>" and answers bring their own: then the text decides."""
    before = answered.rpartition(answer["content"])[0]
    return len(prompted) > len(before) and prompted.startswith(before)


_TYPE_TESTS = frozenset(
    {"defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "number"}
)
# On a list these do not look at the items.
_LIST_FILTERS = frozenset({"length", "count", "list", "first", "last", "reverse"})
_TRIMS = frozenset({"strip", "lstrip", "rstrip"})
_SEARCHES = frozenset({"startswith", "endswith", "split", "replace"})


def _holds_text(value: Any) -> bool:
    if isinstance(value, str):
        return PLACEHOLDER.search(value) is not None
    if isinstance(value, dict):
        return any(map(_holds_text, value.items()))
    if isinstance(value, list | tuple):
        return any(map(_holds_text, value))
    # Any other object might.
    return not (value is None or isinstance(value, int | float | range | Undefined))


class WatchedTemplate(Template):
    """What its renders did with the texts, since the last `reset`."""

    looked: bool
    # It removed white space, so only texts with none around them are copied whole.
    trimmed: bool
    # It searched the texts for these, so only texts that hold none are certain to fare alike.
    searched: set[str]

    def reset(self) -> None:
        self.looked, self.trimmed, self.searched = self._has_blind_spots, False, set()

    def _prepare(self, sandbox: SandboxedEnvironment, syntax: nodes.Template) -> None:
        self._has_blind_spots = syntax.find(nodes.EvalContextModifier) is not None
        self.reset()
        self._call = sandbox.call
        sandbox.call = self._watch_call  # type: ignore[method-assign]
        sandbox.filters["watch"] = self._watch
        for node in list(syntax.find_all(nodes.Node)):
            self._place_watches(node)
        syntax.set_environment(sandbox)

    def _place_watches(self, node: nodes.Node) -> None:
        """Assignments, conditions and literals need none: a text is never empty, so always true."""
        match node:
            case nodes.Output() | nodes.Concat():
                node.nodes = [_watched(child, "printed") for child in node.nodes]
            case nodes.Add():
                node.left, node.right = _watched(node.left, "added"), _watched(node.right, "added")
            case nodes.BinExpr() if not isinstance(node, nodes.And | nodes.Or):
                node.left, node.right = _watched(node.left), _watched(node.right)
            case nodes.Getitem():
                node.node = _watched(node.node, "opened")
                node.arg = node.arg if isinstance(node.arg, nodes.Slice) else _watched(node.arg)
            case nodes.Getattr() if node.attr not in _TRIMS | _SEARCHES:
                node.node = _watched(node.node, "opened")
            case nodes.For():
                node.iter = _watched(cast(nodes.Expr, node.iter), "opened")
            case nodes.Pair():
                node.key = _watched(node.key)
            case nodes.Compare():
                self._watch_comparison(node)
            case nodes.Filter() | nodes.Test():
                self._watch_filter(node)

    def _watch_comparison(self, node: nodes.Compare) -> None:
        first = node.ops[0]
        if (
            len(node.ops) == 1
            and first.op in ("in", "notin")
            and isinstance(node.expr, nodes.Const)
        ):
            first.expr = _watched(first.expr, "searched", node.expr.value)
            return
        node.expr = _watched(node.expr)
        for operand in node.ops:
            operand.expr = _watched(operand.expr)

    def _watch_filter(self, node: nodes.Filter | nodes.Test) -> None:
        if node.node is None or node.dyn_args or node.dyn_kwargs:
            self._has_blind_spots = True
            return
        if isinstance(node, nodes.Test):
            use = None if node.name in _TYPE_TESTS else "read"
        elif node.name == "trim" and not (node.args or node.kwargs):
            use = "trimmed"
        else:
            use = "opened" if node.name in _LIST_FILTERS else "read"
        node.node = _watched(node.node, use) if use else node.node
        node.args = [_watched(argument) for argument in node.args]
        for keyword in node.kwargs:
            keyword.value = _watched(keyword.value)

    def _watch(self, value: Any, use: str, sought: Any) -> Any:
        is_string = type(value) is str
        if use == "added":
            # Adding to Markup escapes the other side.
            self.looked |= isinstance(value, str) and not is_string
        elif use == "opened":
            self.looked |= isinstance(value, str) and _holds_text(value)
        elif _holds_text(value):
            if use == "searched" and not isinstance(value, dict):
                self._note_search(value, sought)
            self.trimmed |= use == "trimmed"
            self.looked |= use == "read" or (use != "searched" and not is_string)
        return value

    def _note_search(self, text: Any, sought: Any) -> None:
        is_one_text = isinstance(text, str) and PLACEHOLDER.fullmatch(text)
        if is_one_text and isinstance(sought, str) and sought not in text:
            self.searched.add(sought)
        else:
            self.looked = True

    def _watch_call(
        self, context: Context, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        # Jinja hands every call the variables of the loop or block around it.
        given = [*args, *(kwargs[key] for key in kwargs.keys() - {"_loop_vars", "_block_vars"})]
        is_namespace = isinstance(function, type) and issubclass(function, Namespace)
        if isinstance(function, Macro) or (is_namespace and not args):
            pass
        elif _holds_text(given):
            self.looked = True
        elif _holds_text(owner) and not (isinstance(owner, dict) and name == "get"):
            self._note_method(owner, name, given)
        return self._call(context, function, *args, **kwargs)

    def _note_method(self, owner: Any, name: str, arguments: list[Any]) -> None:
        if isinstance(owner, str) and name in _TRIMS and not "".join(map(str, arguments)).strip():
            self.trimmed = True
        elif name in _SEARCHES and arguments:
            self._note_search(owner, arguments[0])
        else:
            self.looked = True


def _watched(node: nodes.Expr, use: str = "read", sought: Any = None) -> nodes.Expr:
    if isinstance(node, nodes.Const | nodes.TemplateData):
        return node
    arguments = [nodes.Const(use), nodes.Const(sought)]
    return nodes.Filter(node, "watch", arguments, [], None, None, lineno=node.lineno)
