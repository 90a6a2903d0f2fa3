"""A chat template compiled a second time, with the usual look-ups, tests and calls written inline.

Jinja's own compiler still lays out the code and its scopes. Each shortcut applies to one exact type
and hands any other value to the sandbox: `turn.role` becomes

    turn.get("role", UNDEFINED) if type(turn) is dict else environment.getattr(turn, "role")

It writes the same text for the same number of steps, but it cannot word an error.
"""

import functools
from collections.abc import Callable
from typing import Any

from jinja2 import Undefined, nodes
from jinja2.compiler import Frame
from jinja2.idtracking import VAR_LOAD_PARAMETER
from jinja2.runtime import Context, Macro

from tokenloom.transforms.chat.sandbox import loops
from tokenloom.transforms.chat.sandbox.limits import (
    CHARACTERS_PER_STEP,
    STEPS_PER_CALL,
    BoundedGenerator,
    bounded,
)
from tokenloom.transforms.chat.sandbox.runtime import (
    DICT_ATTRIBUTES,
    STRING_METHODS,
    ChatNamespace,
    ChatSandbox,
    to_json,
)
from tokenloom.transforms.chat.sandbox.tool_lists import Dependencies, LoopCache

# These read variables through the context, or change how text is written.
_UNSUPPORTED = (
    *(nodes.Block, nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport),
    nodes.EvalContextModifier,
)
# Python for a test or a filter without arguments. {it} is the value, which {value} also stores.
# {usual} is Jinja's own function applied to it.
_TESTS = {
    "defined": "(not isinstance({value}, Undefined))",
    "undefined": "isinstance({value}, Undefined)",
    "none": "({value} is None)",
    "true": "({value} is True)",
    "false": "({value} is False)",
    "string": "isinstance({value}, str)",
    "mapping": "(type({value}) is dict or (type({it}) is not str and {usual}))",
}
_FILTERS = {
    "trim": "({it}.strip() if type({value}) is str else {usual})",
    "tojson": "to_json({value}, spend(STEPS_PER_CALL) or False)",
    "_sized": f"({{it}} if type({{value}}) is str and (len({{it}}) < {CHARACTERS_PER_STEP} "
    "or not spend(0, len({it}))) else {usual})",
}
# The methods that the sandbox calls unchecked and free of charge, each with its type.
_METHODS = {**dict.fromkeys(STRING_METHODS, "str"), "get": "dict"}


class InlinedTemplate:
    """A template compiled with its look-ups inline, which about halves a render. It serves one set
    of variables, since it keeps what it wrote for each list of tools."""

    def __init__(self, sandbox: ChatSandbox, root: Callable[..., Any]) -> None:
        self._sandbox, self._root, self._loops = sandbox, root, LoopCache()

    @staticmethod
    def of(source: str) -> "InlinedTemplate | None":
        compiled = _compile(source)
        return InlinedTemplate(*compiled) if compiled else None

    def render(self, variables: dict[str, Any], data: object) -> str | None:
        """The template's text.

        None where it fails in any way. `data` is what the limits grow with.
        """
        context = Context(self._sandbox, variables, None, {})
        try:
            with bounded(data) as budget:
                return self._sandbox.concat(self._root(context, budget, self._loops))
        except Exception:
            return None


@functools.lru_cache(maxsize=8)
def _compile(source: str) -> tuple[ChatSandbox, Callable[..., Any]] | None:
    sandbox = ChatSandbox()
    sandbox.code_generator_class = _InliningGenerator
    sandbox.filters |= {"_listed": loops.listed, "_enumerated": enumerate, "_loop": None}
    syntax = sandbox.parse(source)
    names = [it.name for it in syntax.find_all(nodes.Name)]
    is_unusual = "self" in names or any(name.startswith(loops.PREFIX) for name in names)
    if is_unusual or syntax.find(_UNSUPPORTED):  # type: ignore[arg-type]
        return None
    scope: dict[str, Any] = {
        "environment": sandbox,
        "UNDEFINED": Undefined(),
        "STEPS_PER_CALL": STEPS_PER_CALL,
        "ChatNamespace": ChatNamespace,
        "to_json": to_json,
        "call": _call,
        "method": _method,
    }
    try:
        exec(sandbox.compile(syntax), scope)
    except (SyntaxError, RecursionError, MemoryError):  # Inline code is nested more deeply.
        return None
    return sandbox, scope["root"]


def _call(
    spend: Callable[..., None], context: Context, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """`ChatSandbox.call`, without its checks for what is always allowed."""
    if function is ChatNamespace:
        spend(STEPS_PER_CALL)
        return function(*args, **kwargs)
    if type(function) is Macro:
        spend(STEPS_PER_CALL)
        text = function(*args, **kwargs)
        spend(0, len(text))
        return text
    return context.environment.call(context, function, *args, **kwargs)  # type: ignore[attr-defined]


def _method(context: Context, owner: Any, name: str) -> Callable[..., Any]:
    sandbox: Any = context.environment
    return functools.partial(sandbox.call, context, sandbox.getattr(owner, name))


class _InliningGenerator(BoundedGenerator):
    def rewritten(self, syntax: nodes.Template) -> Any:
        syntax = loops.IndexLoops().visit(super().rewritten(syntax))
        self._dependencies = Dependencies(syntax)
        self._namespaces = {it.name for it in syntax.find_all(nodes.NSRef)}
        return syntax

    def writeline(self, x: str, node: nodes.Node | None = None, extra: int = 0) -> None:
        if x.startswith("def root("):
            x = x.replace("(context,", "(context, budget, loops,")
        if x != "_loop_vars = {}":
            super().writeline(x, node, extra)

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline("spend = budget.spend")

    def pop_assign_tracking(self, frame: Frame) -> None:
        """Skips copying assigned variables to the context, where only unsupported tags would
        look."""
        self._assign_stack.pop()

    def _inline(self, code: str, value: nodes.Node, frame: Frame, **parts: str) -> None:
        is_stored = isinstance(value, nodes.Name) and self._is_always_set(value, frame)
        it = frame.symbols.ref(value.name) if is_stored else self.temporary_identifier()  # type: ignore[attr-defined]
        before, after = (
            half.format(it=it, **{name: part.replace("{it}", it) for name, part in parts.items()})
            for half in code.split("{value}")
        )
        if is_stored:
            self.write(before + it + after)
            return
        self.write(f"{before}({it} := ")
        self.visit(value, frame)
        self.write(f"){after}")

    def _is_always_set(self, node: nodes.Name, frame: Frame) -> bool:
        """Whether a variable always has a value, as a loop's variable or a macro's parameter
        does."""
        variable = frame.symbols.ref(node.name)
        how = frame.symbols.find_load(variable)
        return how == (VAR_LOAD_PARAMETER, None) and not self.parameter_is_undeclared(variable)

    def visit_Name(self, node: nodes.Name, frame: Frame) -> None:
        if node.ctx == "load" and not self._is_always_set(node, frame):
            variable = frame.symbols.ref(node.name)
            self.write(f"(UNDEFINED if {variable} is missing else {variable})")
        else:
            super().visit_Name(node, frame)

    def visit_NSRef(self, node: nodes.NSRef, frame: Frame) -> None:
        """Writes a direct access to a namespace. Jinja has checked by now that it is one."""
        values = "" if node.attr.startswith("_") else ".__dict__"
        self.writeline(f"{frame.symbols.ref(node.name)}{values}[{node.attr!r}]")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if not self._look_up("getattr", node.node, node.attr, frame):
            super().visit_Getattr(node, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        key = node.arg.value if isinstance(node.arg, nodes.Const) else None
        if not (isinstance(key, str) and self._look_up("getitem", node.node, key, frame)):
            super().visit_Getitem(node, frame)

    def _look_up(self, how: str, owner: nodes.Node, key: str, frame: Frame) -> bool:
        if key in DICT_ATTRIBUTES or not key.isidentifier() or key.startswith("_"):
            return False
        is_namespace = isinstance(owner, nodes.Name) and owner.name in self._namespaces
        values, kind = ("{it}.__dict__", "ChatNamespace") if is_namespace else ("{it}", "dict")
        found = f"{values}.get({key!r}, UNDEFINED)"
        usual = f"environment.{how}({{it}}, {key!r})"
        self._inline(f"({found} if type({{value}}) is {kind} else {usual})", owner, frame)
        return True

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:
        if node.name in _TESTS and _has_no_arguments(node):
            usual = f"{self.tests[node.name]}({{it}})"
            self._inline(_TESTS[node.name], node.node, frame, usual=usual)
        else:
            super().visit_Test(node, frame)

    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        match node:
            case nodes.Filter(name="_loop", node=nodes.Const(value=name), args=[*names]):
                index, items = (frame.symbols.ref(it.name) for it in names)  # type: ignore[attr-defined]
                self.write(loops.LOOP_ATTRIBUTES[name].format(index=index, items=items))
            case nodes.Filter(node=nodes.Node() as value) if (
                node.name in _FILTERS and _has_no_arguments(node)
            ):
                context = "context, " * (node.name == "_sized")
                usual = f"{self.filters[node.name]}({context}{{it}})"
                self._inline(_FILTERS[node.name], value, frame, usual=usual)
            case _:
                super().visit_Filter(node, frame)

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        callee: Any = node.node
        is_simple = not (node.kwargs or node.dyn_args or node.dyn_kwargs or forward_caller)
        name = callee.attr if is_simple and isinstance(callee, nodes.Getattr) else None
        if name == "items" and not node.args:
            usual = "method(context, {it}, 'items')()"
            found = "(spend(STEPS_PER_CALL) or {it}.items() if type({value}) is dict else {usual}"
            self._inline(found, callee.node, frame, usual=usual)
        elif name in _METHODS:
            usual = f"method(context, {{it}}, {name!r})"
            found = f"({{it}}.{name} if type({{value}}) is {_METHODS[name]} else {usual})("
            self._inline(found, callee.node, frame)
            for argument in node.args:
                self.visit(argument, frame)
                self.write(", ")
        else:
            self.write("call(spend, context, ")
            self.visit(callee, frame)
            self.signature(node, frame, {"caller": "caller"} if forward_caller else None)
        self.write(")")

    def visit_With(self, node: nodes.With, frame: Frame) -> None:
        """A loop that `IndexLoops` rewrote stands inside one."""
        write = functools.partial(super().visit_With, node)
        self._cached(node, write, frame) if _reads_tools(node.values) else write(frame)

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        write = functools.partial(super().visit_For, node)
        is_whole = not (node.else_ or node.recursive)
        self._cached(node, write, frame) if is_whole and _reads_tools([node.iter]) else write(frame)

    def _cached(self, node: nodes.Node, write: Callable[[Frame], None], frame: Frame) -> None:
        root = frame
        while root.parent:
            root = root.parent
        values = []
        for scope, names in zip((frame, root), self._dependencies.of(node), strict=True):
            for name in names:
                value = scope.symbols.find_ref(name) or f"resolve({name!r})"
                values.append(f"(... if {value} is missing else {value})")
        key, known, steps = (self.temporary_identifier() for _ in range(3))
        inner = frame.soft()
        inner.soft_frame = frame.soft_frame
        self.writeline(f"{key} = loops.key({key!r}, {', '.join(values)})")
        self.writeline(f"if {known} := loops.get({key}):")
        self.indent()
        self.writeline(f"spend({known}.steps)")
        self.writeline(f"{known} = {known}.pieces")
        self.outdent()
        self.writeline("else:")
        self.indent()
        self.writeline(f"{steps} = budget.steps")
        self.buffer(inner)
        write(inner)
        self.writeline(f"loops.keep({key}, {known} := {inner.buffer}, budget.steps - {steps})")
        self.outdent()
        self.writeline(f"{frame.buffer}.extend({known})" if frame.buffer else f"yield from {known}")


def _has_no_arguments(node: nodes.Filter | nodes.Test) -> bool:
    return not (node.args or node.kwargs or node.dyn_args or node.dyn_kwargs)


def _reads_tools(sources: list[Any]) -> bool:
    """Whether a loop's items are `tools`, behind the filters that the rewriting added."""
    match sources:
        case [nodes.Filter(name="_counted", node=nodes.Name(name="tools"))]:
            return True
        case [nodes.Filter(name="_listed", node=source)]:
            return _reads_tools([source])
    return False
