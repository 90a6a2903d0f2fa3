"""Checks that a template only copies the messages' texts, and decides nothing by them.

The template is compiled again with every operand traced, and is given probe messages. If it reads
no placeholder, any other texts take the same path and end up where the placeholders are.
"""

from collections.abc import Callable
from typing import Any, cast

from jinja2 import Undefined, nodes
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from tokenloom.transforms.chat.probes import PLACEHOLDER
from tokenloom.transforms.chat.sandbox.template import Template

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


class CopyCheck(Template):
    """A template that records what its renders did with the texts since the last `reset`."""

    # It read a text in a way that could change what it writes.
    looked: bool
    # It removed white space, so only texts with none around them are copied whole.
    trimmed: bool
    # It searched the texts for these, so only texts that hold none are certain to fare alike.
    searched: set[str]

    def reset(self) -> None:
        self.looked, self.trimmed, self.searched = self._is_untraceable, False, set()

    def _prepare(self, sandbox: SandboxedEnvironment, syntax: nodes.Template) -> None:
        self._is_untraceable = syntax.find(nodes.EvalContextModifier) is not None
        self.reset()
        self._call = sandbox.call
        sandbox.call = self._trace_call  # type: ignore[method-assign]
        sandbox.filters["trace"] = self._trace
        for node in list(syntax.find_all(nodes.Node)):
            self._trace_operands(node)
        syntax.set_environment(sandbox)

    def _trace_operands(self, node: nodes.Node) -> None:
        """Assignments, conditions and literals need none: a text is never empty, so always true."""
        match node:
            case nodes.Output() | nodes.Concat():
                node.nodes = [_traced(child, "printed") for child in node.nodes]
            case nodes.Add():
                node.left, node.right = _traced(node.left, "added"), _traced(node.right, "added")
            case nodes.BinExpr() if not isinstance(node, nodes.And | nodes.Or):
                node.left, node.right = _traced(node.left), _traced(node.right)
            case nodes.Getitem():
                node.node = _traced(node.node, "opened")
                node.arg = node.arg if isinstance(node.arg, nodes.Slice) else _traced(node.arg)
            case nodes.Getattr() if node.attr not in _TRIMS | _SEARCHES:
                node.node = _traced(node.node, "opened")
            case nodes.For():
                node.iter = _traced(cast(nodes.Expr, node.iter), "opened")
            case nodes.Pair():
                node.key = _traced(node.key)
            case nodes.Compare():
                self._trace_comparison(node)
            case nodes.Filter() | nodes.Test():
                self._trace_filter(node)

    def _trace_comparison(self, node: nodes.Compare) -> None:
        first = node.ops[0]
        if (
            len(node.ops) == 1
            and first.op in ("in", "notin")
            and isinstance(node.expr, nodes.Const)
        ):
            first.expr = _traced(first.expr, "searched", node.expr.value)
            return
        node.expr = _traced(node.expr)
        for operand in node.ops:
            operand.expr = _traced(operand.expr)

    def _trace_filter(self, node: nodes.Filter | nodes.Test) -> None:
        if node.node is None or node.dyn_args or node.dyn_kwargs:
            self._is_untraceable = True
            return
        if isinstance(node, nodes.Test):
            use = None if node.name in _TYPE_TESTS else "read"
        elif node.name == "trim" and not (node.args or node.kwargs):
            use = "trimmed"
        else:
            use = "opened" if node.name in _LIST_FILTERS else "read"
        node.node = _traced(node.node, use) if use else node.node
        node.args = [_traced(argument) for argument in node.args]
        for keyword in node.kwargs:
            keyword.value = _traced(keyword.value)

    def _trace(self, value: Any, use: str, sought: Any) -> Any:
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

    def _trace_call(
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


def _traced(node: nodes.Expr, use: str = "read", sought: Any = None) -> nodes.Expr:
    if isinstance(node, nodes.Const | nodes.TemplateData):
        return node
    arguments = [nodes.Const(use), nodes.Const(sought)]
    return nodes.Filter(node, "trace", arguments, [], None, None, lineno=node.lineno)
