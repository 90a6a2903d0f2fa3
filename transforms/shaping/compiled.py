"""Compiles a simple expression or template to one Python function, some 30 times as fast as Jinja.

Simple means: no loop, and nothing whose cost can outgrow the record. The sandbox is the
specification, and takes over for all else and wherever this code raises. Of the user's text, only
names from the tables below reach the generated source. Fields and constants are passed as values.
"""

import operator
from collections.abc import Callable
from typing import Any

from jinja2 import nodes

from tokenloom.transforms.readers.format import UntypedRecord
from tokenloom.transforms.shaping.cells import StructureCell, typed, value_of
from tokenloom.transforms.shaping.sandbox import RecordSandbox, missing

# The variable that holds the whole record, as in `record["First Name"]`.
RECORD = "record"

_COMPARISONS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "lteq": "<=",
    "gt": ">",
    "gteq": ">=",
    "in": "in",
    "notin": "not in",
}
_OPERATORS = ("+", "-", "/", "//", "and", "or")
# On text, these two can make a value of any size.
_NUMBER_OPERATORS = {"*": operator.mul, "%": operator.mod}
_FILTERS = (
    *("string", "length", "count", "default", "d", "trim", "lower", "upper"),
    *("capitalize", "title", "wordcount", "int", "float", "abs"),
    "regex_search",
)
_TESTS = (
    *("none", "defined", "undefined", "string", "number", "true", "false"),
    *("search", "match", "_same_id", "_among_ids"),
)
_TEXT_METHODS = (
    *("strip", "lstrip", "rstrip", "lower", "upper", "startswith", "endswith"),
    *("split", "rsplit", "partition", "rpartition", "removeprefix", "removesuffix"),
)


class _NotSimple(Exception):
    pass


def field_of(node: nodes.Node) -> str | None:
    """The field that `name` or `record["name"]` reads."""
    match node:
        case nodes.Name(name=name) if name != RECORD:
            return name
        case nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(key))):
            return key if name == RECORD else None
    return None


def compile_simple(
    tree: nodes.Template, sandbox: RecordSandbox, finish: Callable[[Any], Any]
) -> Callable[[dict[str, Any]], Any] | None:
    """An expression or a template as a Python function.

    `finish` is applied to the value of a lone expression. None if `tree` is not simple.
    """
    writer = _SourceWriter(sandbox)
    try:
        match tree.body:
            case [nodes.ExprStmt(node=nodes.Call(args=[value]))]:
                result = f"{writer.bind(finish)}({writer.expression(value)})"
            case body:
                result = writer.text(body)
    except _NotSimple:
        return None
    fields = writer.fields.items()
    lines = [
        "def evaluate(record):",
        *(f"    {local} = record.get({writer.bind(name)})" for name, local in fields),
        f"    if isinstance(record, {writer.bind(UntypedRecord)}):",
        *(f"        {local} = {writer.bind(typed)}({local})" for _, local in fields),
        "        pass",
        *(f"    if {it} is None: {it} = {writer.bind(missing(name))}" for name, it in fields),
        f"    return {result}",
    ]
    exec("\n".join(lines), writer.values)
    function: Callable[[dict[str, Any]], Any] = writer.values["evaluate"]
    return function


class _SourceWriter:
    def __init__(self, sandbox: RecordSandbox) -> None:
        self._sandbox = sandbox
        # The function's globals, and the local variable of each field.
        self.values: dict[str, Any] = {}
        self.fields: dict[str, str] = {}

    def bind(self, value: Any) -> str:
        self.values[name := f"value{len(self.values)}"] = value
        return name

    def text(self, body: list[nodes.Node]) -> str:
        parts: list[str] = []
        for node in body:
            match node:
                case nodes.Output():
                    parts += map(self.expression, node.nodes)
                case nodes.If():
                    branches = "".join(
                        f"{self.text(it.body)} if {self.expression(it.test)} else "
                        for it in (node, *node.elif_)
                    )
                    parts.append(f"({branches}{self.text(node.else_)})")
                case _:
                    raise _NotSimple
        return f"''.join([{', '.join(parts)}])"

    def expression(self, node: nodes.Node | None) -> str:
        write = self.expression
        if node is None:
            return "None"
        if (field := field_of(node)) is not None:
            # In a template, `self` is Jinja's own.
            if field == "self":
                raise _NotSimple
            return self.fields.setdefault(field, f"field{len(self.fields)}")
        match node:
            case nodes.Const(value=value) | nodes.TemplateData(data=value):
                return self.bind(value)
            case nodes.List():
                return f"[{self._listed(node.items)}]"
            case nodes.Tuple():
                return f"({self._listed(node.items)})"
            case nodes.Dict():
                return (
                    f"{{{', '.join(f'{write(it.key)}: {write(it.value)}' for it in node.items)}}}"
                )
            case nodes.Concat():
                return f"''.join([{self._listed(node.nodes)}])"
            case nodes.Not() | nodes.Neg():
                return f"({node.operator} {write(node.node)})"
            case nodes.BinExpr() if node.operator in _OPERATORS:
                return f"({write(node.left)} {node.operator} {write(node.right)})"
            case nodes.BinExpr() if node.operator in _NUMBER_OPERATORS:
                operation = self.bind(_on_numbers(_NUMBER_OPERATORS[node.operator]))
                return f"{operation}({write(node.left)}, {write(node.right)})"
            case nodes.Compare():
                others = (f" {_COMPARISONS[it.op]} {write(it.expr)}" for it in node.ops)
                return f"({write(node.expr)}{''.join(others)})"
            case nodes.CondExpr(expr2=nodes.Node()):
                return f"({write(node.expr1)} if {write(node.test)} else {write(node.expr2)})"
            case nodes.Getitem(arg=nodes.Slice() as bounds):
                start, stop, step = map(write, (bounds.start, bounds.stop, bounds.step))
                return f"{write(node.node)}[{start}:{stop}:{step}]"
            case nodes.Getitem():
                return f"{self.bind(self._sandbox.getitem)}({write(node.node)}, {write(node.arg)})"
            case nodes.Filter(node=nodes.Node() as subject) if node.name in _FILTERS:
                return self._call(self._sandbox.filters[node.name], subject, node)
            case nodes.Filter(node=nodes.Node() as subject, name="join"):
                return self._call(self._sandbox.join, subject, node)
            case nodes.Test() if node.name in _TESTS:
                return self._call(self._sandbox.tests[node.name], node.node, node)
            case nodes.Call(node=nodes.Getattr() as method) if method.attr in _TEXT_METHODS:
                owner = f"{self.bind(_as_written)}({write(method.node)})"
                return f"{owner}.{method.attr}({self._arguments(node)})"
        raise _NotSimple

    def _listed(self, items: list[Any]) -> str:
        return "".join(f"{self.expression(item)}, " for item in items)

    def _call(self, function: Any, subject: nodes.Node, call: nodes.Filter | nodes.Test) -> str:
        return f"{self.bind(function)}({self.expression(subject)}, {self._arguments(call)})"

    def _arguments(self, call: nodes.Call | nodes.Filter | nodes.Test) -> str:
        if call.kwargs or call.dyn_args or call.dyn_kwargs:
            raise _NotSimple
        return self._listed(call.args)


def _as_written(value: Any) -> Any:
    return value.text if isinstance(value, StructureCell) else value


def _on_numbers(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        left, right = value_of(left), value_of(right)
        if isinstance(left, int | float) and isinstance(right, int | float):
            return operation(left, right)
        raise _NotSimple

    return apply
