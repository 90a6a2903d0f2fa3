"""Jinja's sandbox, with limits on how long a template runs and on how much text it builds.

The limits count steps and not seconds, so a record fares the same on every machine.

>>> template = BoundedSandbox().from_string("{{ text * times }}")
>>> with bounded("ab"):
...     template.render(text="ab", times=2)
'abab'
>>> with bounded("ab"):
...     template.render(text="ab", times=10**12)
Traceback (most recent call last):
tokenloom.transforms.chat.sandbox.limits.LimitExceeded: it built more than 16,000,032 characters
"""

import functools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Self

from jinja2 import nodes, pass_context
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

# Each limit is a base and an amount for every character of the input. A step is a pass of a loop,
# or building `CHARACTERS_PER_STEP` characters.
MOST_STEPS, STEPS_PER_CHARACTER = 1_000_000, 50
MOST_SIZE, SIZE_PER_CHARACTER = 16_000_000, 16
CHARACTERS_PER_STEP = 256
STEPS_PER_CALL = 10
_MOST_BITS = 16_384

_thread = threading.local()


class LimitExceeded(Exception):
    """A render went over a limit. The text is a clause: "it took more than 1,000,000 steps"."""


class bounded:
    """Gives the renders inside a `with` block one budget. `data` is their input, which is measured
    only if the base limits do not suffice."""

    __slots__ = ("_data", "_is_measured", "_most_size", "_most_steps", "steps")

    def __init__(self, data: Any) -> None:
        self._data, self._is_measured, self.steps = data, False, 0
        self._most_steps, self._most_size = MOST_STEPS, MOST_SIZE

    def __enter__(self) -> Self:
        _thread.budget = self
        return self

    def __exit__(self, *_: object) -> None:
        del _thread.budget

    def spend(self, steps: int, size: int = 0) -> None:
        self.steps += steps + size // CHARACTERS_PER_STEP
        if self.steps <= self._most_steps and size <= self._most_size:
            return
        if not self._is_measured:
            characters, self._is_measured = _measure(self._data, lambda _: None), True
            self._most_steps += STEPS_PER_CHARACTER * characters
            self._most_size += SIZE_PER_CHARACTER * characters
        if size > self._most_size:
            raise LimitExceeded(f"it built more than {self._most_size:,} characters")
        if self.steps > self._most_steps:
            raise LimitExceeded(f"it took more than {self._most_steps:,} steps")


def _measure(value: Any, spend: Callable[[int], None] | None = None) -> int:
    """The length of every string in `value`, and 1 for every other item.

    A list can hold another many times over, so even measuring it is counted.
    """
    spend = spend or _thread.budget.spend
    size, items, pending = 0, 0, [value]
    while pending:
        value, items = pending.pop(), items + 1
        if isinstance(value, str):
            size += len(value)
            continue
        size += 1
        if isinstance(value, dict):
            pending += value
            pending += value.values()
        elif isinstance(value, (list, tuple)):
            pending += value
        if items > 1000:
            spend(items)
            items = 0
    spend(items)
    return size


def _each_counted(items: Iterable[Any]) -> Iterator[Any]:
    spend = _thread.budget.spend
    for item in items:
        spend(1)
        yield item


# These filters are put into every template. Taking the context keeps Jinja from running them once,
# at compile time.


@pass_context
def _counted(_: Context, items: Any, may_break: bool = False) -> Any:
    if may_break or not hasattr(items, "__len__"):
        return _each_counted(items)
    _thread.budget.spend(len(items))
    return items


@pass_context
def _sized(_: Context, value: Any) -> Any:
    if isinstance(value, (str, list, tuple)):
        if len(value) >= CHARACTERS_PER_STEP:
            _thread.budget.spend(0, len(value))
    elif type(value) is int:
        _check_bits(value.bit_length())
    return value


@pass_context
def _measured(_: Context, value: Any) -> Any:
    _thread.budget.spend(0, _measure(value))
    return value


def _check_bits(bits: int) -> None:
    if bits > _MOST_BITS:
        raise LimitExceeded(f"it built a number of more than {_MOST_BITS:,} bits")


class _AddLimits(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        match node:
            case nodes.For():
                may_break = nodes.Const(node.find(nodes.Break) is not None)
                node.iter = _through("_counted", node.iter, may_break)
            case nodes.Output():
                node.nodes = [
                    each if _is_sized(each) else _through("_sized", each) for each in node.nodes
                ]
            case nodes.Assign(node=nodes.Filter() | nodes.CondExpr()) if not _is_sized(node.node):
                node.node = _through("_sized", node.node)
            case nodes.Add() | nodes.Concat():
                # One check at the end of a chain of additions is enough.
                if isinstance(node, nodes.Add) and _is_size_check(node.left):
                    node.left = node.left.node  # type: ignore[attr-defined]
                return _through("_sized", node)
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") if node.find(nodes.Name):
                return _through("_measured", node)
        return node


def _through(name: str, node: nodes.Node, *arguments: nodes.Expr) -> nodes.Filter:
    call = nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)
    call.environment = node.environment
    return call


def _is_sized(node: nodes.Node) -> bool:
    """Whether it is checked already, or only names a value that exists."""
    if isinstance(node, nodes.Getitem):
        return not isinstance(node.arg, nodes.Slice) and _is_sized(node.node)
    if isinstance(node, nodes.Getattr):
        return _is_sized(node.node)
    return _is_size_check(node) or isinstance(node, nodes.Const | nodes.TemplateData | nodes.Name)


def _is_size_check(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Filter) and node.name == "_sized"


class BoundedGenerator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        super().visit_Template(self.rewritten(node).set_environment(self.environment), frame)

    def rewritten(self, syntax: nodes.Template) -> Any:
        return _AddLimits().visit(syntax)


# The filters and string methods whose result can be far larger than their arguments.
_PADDING = frozenset({"center", "ljust", "rjust", "zfill", "batch", "slice", "round"})
_INDENTING = frozenset({"indent", "expandtabs", "tojson", "wordwrap"})
_GROWING = _PADDING | _INDENTING | {"replace", "join", "format", "format_map"}
_WIDTH = re.compile(r"(?:%|\{[^{}:]*:)[^%{}]{0,40}?(\d{5,20})")


def _growth(name: str, subject: Any, arguments: list[Any]) -> int:
    """About how much the filter or method `name` adds to `subject`, before that is allocated."""
    widths = [abs(each) if isinstance(each, int) else len(str(each)) for each in arguments]
    widest = max(widths, default=0)
    if name in _PADDING:
        return widest
    if name in _INDENTING:
        return widest and widest * _measure(subject)
    if name == "join":
        return _measure(subject) + widest * len(subject)
    if name == "replace":
        return str(subject).count(str(arguments[0])) * len(str(arguments[1]))
    pattern = str(subject)
    takes_width = "*" in pattern or ":{" in pattern
    return sum(map(int, _WIDTH.findall(pattern))) + (widest if takes_width else 0)


def _limited_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # Some filters are given the environment or a context first.
    at = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        subject, rest = args[at], args[at + 1 :]
        if name == "join" and not isinstance(subject, Sized):
            subject = list(subject)
        _thread.budget.spend(STEPS_PER_CALL, _growth(name, subject, [*rest, *kwargs.values()]))
        return function(*args[:at], subject, *rest, **kwargs)

    return limited


class BoundedSandbox(ImmutableSandboxedEnvironment):
    """Its templates and expressions run inside `with bounded(data)`, and raise `LimitExceeded`.
    `filters` are added to Jinja's own."""

    code_generator_class = BoundedGenerator
    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self, filters: dict[str, Callable[..., Any]] | None = None, **options: Any):
        # Folding constants costs more at each start than it saves in any render.
        super().__init__(optimized=False, **options)
        del self.globals["lipsum"]
        self.filters |= filters or {}
        for name in _GROWING & self.filters.keys():
            self.filters[name] = _limited_filter(name, self.filters[name])
        self.filters |= {"_counted": _counted, "_sized": _sized, "_measured": _measured}

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Joins the output of a template, a macro or a block, and counts its size."""
        pieces = list(pieces)
        _thread.budget.spend(0, sum(map(len, pieces)))
        return "".join(pieces)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name, size = getattr(function, "__name__", None), 0
        if name in _GROWING:
            # The sandbox hands out `str.format` wrapped.
            owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
            if isinstance(owner, str):
                if name == "join":
                    args = (list(args[0]),)
                    size = _growth(name, args[0], [owner])
                else:
                    size = _growth(name, owner, list(args))
        elif type(function) is LoopContext:
            args = (_counted(context, *args),)
        _thread.budget.spend(STEPS_PER_CALL, size)
        return _sized(context, super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            if operator == "**":
                _check_bits((left.bit_length() - 1) * right)
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            times, repeated = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(repeated, Sized):
                _thread.budget.spend(0, max(times, 0) * _measure(repeated))
        elif operator == "%" and isinstance(left, str):
            values = list(right) if isinstance(right, tuple) else [right]
            _thread.budget.spend(0, _growth("format", left, values))
        return _sized(context, self.binop_table[operator](left, right))
