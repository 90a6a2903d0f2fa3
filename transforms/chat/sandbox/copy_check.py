"""Checks that a template only copies the messages' texts, and decides nothing by them.

The template is compiled again with every operand traced, and is given probe messages. If it reads
no placeholder, any other texts take the same path and end up where the placeholders are.

A call's arguments and the list of tools are sealed: the template may ask what kind of value they
are, write the arguments as JSON, and loop over the tools if that loop reads nothing else.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, cast

from jinja2 import Undefined, nodes
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tokenloom.transforms.chat.probes import PLACEHOLDER, placeholder
from tokenloom.transforms.chat.sandbox.runtime import to_json
from tokenloom.transforms.chat.sandbox.template import Template
from tokenloom.transforms.chat.sandbox.tool_lists import Dependencies

# What stands for all that one loop over the tools writes.
TOOL_LIST = re.compile(placeholder("tools", 0).replace("0", "[0-9]+"))
# The placeholders of what is written of a value, and not the value itself.
_DERIVED = re.compile("zq(?:json|tools)[0-9]+qz")
_TYPE_TESTS = frozenset(
    {"defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "number"}
)
# On a list these do not look at the items.
_LIST_FILTERS = frozenset({"length", "count", "list", "first", "last", "reverse"})
_TRIMS = frozenset({"strip", "lstrip", "rstrip"})
_SEARCHES = frozenset({"startswith", "endswith", "split", "replace"})


class _Sealed:
    """A value that is not empty, and that tells its check of any look inside."""

    def __init__(self, check: "CopyCheck", name: str = "") -> None:
        self._check, self._name = check, name

    def __bool__(self) -> bool:
        return True

    def _open(self, *_: object) -> NoReturn:
        self._check.looked = True
        raise ValueError("the value is sealed")

    __getitem__ = __iter__ = __len__ = __contains__ = __eq__ = __repr__ = _open


class _SealedArguments(_Sealed, Mapping[str, Any]):
    pass


class _SealedTools(_Sealed, Sequence[Any]):
    pass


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
    # It wrote a value as JSON, for which its text has a placeholder of its own.
    wrote_json: bool

    def reset(self) -> None:
        self.looked, self.trimmed, self.searched = self._is_untraceable, False, set()
        self.wrote_json = False

    def sealed_arguments(self, name: str) -> Any:
        """A call's arguments that tell of any look inside.

        `name` is the placeholder of a text, and `tojson` writes that of the same number.
        """
        return _SealedArguments(self, name)

    def sealed_tools(self) -> Any:
        return _SealedTools(self)

    def _prepare(self, sandbox: SandboxedEnvironment, syntax: nodes.Template) -> None:
        self._is_untraceable = syntax.find(nodes.EvalContextModifier) is not None
        self.reset()
        self._call = sandbox.call
        sandbox.call = self._trace_call  # type: ignore[method-assign]
        sandbox.filters["trace"] = self._trace
        sandbox.filters["json_placeholder"] = self._json_placeholder
        sandbox.tests["sealed"] = lambda value: isinstance(value, _SealedTools)
        every = list(syntax.find_all(nodes.Node))
        _SkipToolLoops(Dependencies(syntax)).visit(syntax)
        for node in every:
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
            case nodes.Getattr():
                is_known = node.attr in _TRIMS | _SEARCHES
                node.node = _traced(node.node, "method" if is_known else "opened")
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
        if node.name == "tojson" and not node.args and all(map(_keeps_unicode, node.kwargs)):
            node.name, node.kwargs = "json_placeholder", []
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

    def _json_placeholder(self, value: Any) -> str:
        name = value._name if isinstance(value, _SealedArguments) else value
        if type(name) is str and name.startswith("zqtext") and PLACEHOLDER.fullmatch(name):
            self.wrote_json = True
            return name.replace("text", "json")
        self.looked |= _holds_text(value)
        return to_json(value)

    def _trace(self, value: Any, use: str, sought: Any) -> Any:
        is_string = type(value) is str
        if isinstance(value, _Sealed):
            self.looked = True
        elif use == "method":
            pass
        elif use == "added":
            # Adding to Markup escapes the other side.
            self.looked |= isinstance(value, str) and not is_string
        elif use == "opened":
            self.looked |= isinstance(value, str) and _holds_text(value)
        elif _holds_text(value):
            if use == "searched" and not isinstance(value, dict):
                self._note_search(value, sought)
            if use == "trimmed":
                self._note_trim(value)
            self.looked |= use == "read" or (use != "searched" and not is_string)
        return value

    def _note_trim(self, text: Any) -> None:
        """What a loop writes for the tools may well begin or end with white space."""
        self.trimmed, core = True, str(text).strip()
        ends = (found.span() for found in TOOL_LIST.finditer(core))
        self.looked |= any(start == 0 or end == len(core) for start, end in ends)

    def _note_search(self, text: Any, sought: Any) -> None:
        is_one_text = isinstance(text, str) and PLACEHOLDER.fullmatch(text)
        if (
            is_one_text
            and not _DERIVED.match(text)
            and isinstance(sought, str)
            and sought not in text
        ):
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
            self._note_trim(owner)
        elif name in _SEARCHES and arguments:
            self._note_search(owner, arguments[0])
        else:
            self.looked = True


class _SkipToolLoops(NodeTransformer):
    """Given sealed tools, a loop that reads nothing else writes its own placeholder."""

    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies, self._count = dependencies, 0

    def visit_For(self, node: nodes.For) -> nodes.Node:
        tools = nodes.Name("tools", "load")
        if node.iter != tools or node.else_ or self._dependencies.of(node) != (["tools"], []):
            return self.generic_visit(node)
        self._count += 1
        name = nodes.Output([nodes.Const(placeholder("tools", self._count))])
        is_sealed = nodes.Test(tools, "sealed", [], [], None, None)
        return nodes.If(is_sealed, [name], [], [node]).set_lineno(node.lineno)


def _keeps_unicode(keyword: Any) -> bool:
    return bool(keyword.key == "ensure_ascii" and keyword.value == nodes.Const(False))


def _traced(node: nodes.Expr, use: str = "read", sought: Any = None) -> nodes.Expr:
    if isinstance(node, nodes.Const | nodes.TemplateData):
        return node
    arguments = [nodes.Const(use), nodes.Const(sought)]
    return nodes.Filter(node, "trace", arguments, [], None, None, lineno=node.lineno)
