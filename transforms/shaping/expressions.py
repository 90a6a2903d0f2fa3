"""A Jinja condition or a `--set` template: parsed, checked, and evaluated on a record."""

import difflib
from collections.abc import Iterator
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, UndefinedError, meta, nodes
from jinja2.parser import Parser
from jinja2.visitor import NodeTransformer

from tokenloom.transforms.chat.sandbox.limits import LimitExceeded, bounded
from tokenloom.transforms.core.errors import UsageError, printable
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.readers.format import UntypedRecord
from tokenloom.transforms.shaping import patterns
from tokenloom.transforms.shaping.cells import typed
from tokenloom.transforms.shaping.compiled import RECORD, compile_simple, field_of
from tokenloom.transforms.shaping.sandbox import RecordSandbox, missing, to_data

# A field, then the keys that lead into it: `meta.score` is ("meta", "score").
FieldPath = tuple[str, ...]

# The function that takes the value of a lone expression out of the sandbox.
_KEEP = "__keep__"
_GUARDS = ("default", "d", "defined", "undefined", "none")
_WHERE_HINTS = {
    "{{": "Leave out the braces, as in score >= 4.",
    "&&": "Write `and` for &&.",
    "||": "Write `or` for ||.",
    " = ": "Compare with ==.",
}


class Stopped(Rejected):
    """The expression reached a limit of the sandbox, which takes a good part of a second."""


class MissingValue(Rejected):
    """The expression computed with a value that is absent or null."""


class Expression:
    """A template that sets `field`, or without a field a condition.

    `part` is a node of `condition(source)`, to evaluate in place of the whole.

    >>> Expression("score >= 4").evaluate({"score": 5})
    True
    >>> Expression("{{ q }}: {{ options | join(', ') }}", "prompt").evaluate(
    ...     {"q": "Pick", "options": [1, 2]})
    'Pick: 1, 2'

    A template that is one `{{ }}` gives the value itself, so a list stays a list:

    >>> Expression("{{ turns[:1] }}", "messages").evaluate({"turns": ["a", "b"]})
    ['a']
    """

    def __init__(
        self,
        source: str,
        field: str | None = None,
        option: str = "--where",
        part: nodes.Expr | None = None,
    ) -> None:
        self.field = field
        self.option = option if field is None else f"--set {printable(field)}"
        self._finish = bool if field is None else to_data
        self._sandbox = sandbox = RecordSandbox()
        try:
            source.encode()  # Half of a surrogate pair is no text.
            tree = self._parse(source, part)
            self._check(tree)
            tree = _Prepare().visit(tree).set_environment(sandbox)
            self._names = meta.find_undeclared_variables(tree) - {_KEEP}
            self._functions = {it.name: sandbox.functions[it.name] for it in self._called(tree)}
            assigned = {it.name for it in tree.find_all(nodes.Name) if it.ctx != "load"}
            names = self._names - self._functions.keys()
            # What it reads. An empty path stands for `record` as a whole.
            self.paths = set(_paths(tree, names - assigned))
            guards = (it for it in tree.find_all((nodes.Filter, nodes.Test)) if it.name in _GUARDS)
            # Those for which it says what to do where they are missing.
            self.optional = {path for it in guards if it.node for path in _paths(it.node, names)}
            # The texts and numbers that a field is tested for, with ==, != or `in`.
            self.compared = dict(_compared(tree, names))
            self._compiled = compile_simple(tree, sandbox, self._finish)
            self._template = sandbox.from_string(tree)
        except (TemplateSyntaxError, SyntaxError, RecursionError, UnicodeError) as error:
            raise UsageError(self._invalid(source, error)) from None

    def evaluate(self, record: dict[str, Any]) -> Any:
        """Its value for a record. Raises Rejected."""
        if self._compiled:
            try:
                return self._compiled(record)
            except Exception:  # The sandbox decides then, and writes the message.
                pass
        return self.evaluate_in_sandbox(record)

    def evaluate_in_sandbox(self, record: dict[str, Any]) -> Any:
        if isinstance(record, UntypedRecord):
            read = record if RECORD in self._names else self._names & record.keys()
            record = {name: typed(record[name]) for name in read}
        kept: list[Any] = []
        variables = {
            name: missing(name) if record.get(name) is None else record[name]
            for name in self._names
        }
        variables |= self._functions
        variables |= {RECORD: record, _KEEP: lambda value: kept.append(self._finish(value))}
        try:
            with bounded(record):
                text = self._template.render(variables)
        except LimitExceeded as limit:
            detail = f"{self.option} was stopped on this record, as {limit}."
            raise Stopped(Reason.EXPRESSION_ERROR, detail) from None
        except Exception as error:  # A template can fail in any way that Python can.
            kind = MissingValue if _is_about_missing(error) else Rejected
            raise kind(Reason.EXPRESSION_ERROR, self._failure(error)) from None
        return kept[0] if kept else text

    def condition(self, source: str) -> nodes.Expr:
        """The syntax tree of an expression without braces."""
        parser = Parser(self._sandbox, source, state="variable")
        value = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail(f"unexpected {parser.stream.current.value!r}")
        return value

    def _parse(self, source: str, part: nodes.Expr | None) -> nodes.Template:
        if self.field is None:
            value = part or self.condition(source)
        else:
            tree = self._sandbox.parse(source)
            match tree.body:
                case [nodes.Output(nodes=[value])] if not isinstance(value, nodes.TemplateData):
                    pass
                case _:
                    return tree
        keep = nodes.Call(nodes.Name(_KEEP, "load"), [value], [], None, None)
        return nodes.Template([nodes.ExprStmt(keep)]).set_lineno(1)  # type: ignore[return-value]

    def _check(self, tree: nodes.Template) -> None:
        """Raises for an unknown filter or a wrong pattern, before any record reaches it."""
        for use in tree.find_all((nodes.Filter, nodes.Test)):
            is_filter = isinstance(use, nodes.Filter)
            known = self._sandbox.filters if is_filter else self._sandbox.tests
            if use.name not in known:
                _unknown("filter" if is_filter else "test", use.name, list(known), use.lineno)
            if use.name in patterns.FILTERS | patterns.TESTS and use.args:
                _check_pattern(use.args[0])
        for other in tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
            raise TemplateSyntaxError("it cannot load another template", other.lineno)
        for constant in tree.find_all(nodes.Const):
            str(constant.value).encode()

    def _called(self, tree: nodes.Template) -> Iterator[nodes.Name]:
        for call in tree.find_all(nodes.Call):
            if isinstance(name := call.node, nodes.Name) and name.name in self._names:
                if name.name not in self._sandbox.functions:
                    message = f"there is no function {name.name}. Use a filter, as in text | length"
                    raise TemplateSyntaxError(message, call.lineno)
                yield name

    def _invalid(self, source: str, error: Exception) -> str:
        cause = "it is nested too deeply"
        if isinstance(error, UnicodeError):
            cause = "it holds something that is not a character"
        lines, place = source.split("\n"), ""
        if isinstance(error, TemplateSyntaxError):
            cause = str(error.message).rstrip(".")
            if len(lines) > 1:
                place, source = f", line {error.lineno}", lines[min(error.lineno, len(lines)) - 1]
        hints = (hint for sign, hint in _WHERE_HINTS.items() if not self.field and sign in source)
        end = "" if cause.endswith("?") else "."
        message = f"{self.option}{place} is not valid Jinja: {cause}{end} It reads: {source[:200]}"
        return printable(" ".join([message, *(f"({hint})" for hint in hints)]))

    def _failure(self, error: Exception) -> str:
        cause = printable(str(error)[:300]).rstrip(".") or type(error).__name__
        # Python's messages about types name no value. Others may quote a record to be erased.
        if self.option == "--exclude" and not isinstance(error, TypeError):
            cause = type(error).__name__
        remedy = ""
        if _is_about_missing(error):
            remedy = " Say what stands in for a missing value, as in FIELD | default(0)."
        elif "'str' and" in cause or "and 'str'" in cause:
            remedy = " To read text as a number, write FIELD | float."
        cause = cause.replace("'NoneType'", "an empty value")
        return f"{self.option} failed on this record: {cause}.{remedy}"


class _Prepare(NodeTransformer):
    """Sends all that is printed through `string`, and makes `a.b` mean `a["b"]` unless called."""

    def visit_Output(self, node: nodes.Output | nodes.Concat) -> nodes.Node:
        node.nodes = [
            part
            if isinstance(part, nodes.TemplateData)
            else nodes.Filter(self.visit(part), "string", [], [], None, None, lineno=part.lineno)
            for part in node.nodes
        ]
        return node

    visit_Concat = visit_Output

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        method = node.node
        self.generic_visit(node)
        if isinstance(method, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            node.node = nodes.Getattr(node.node.node, method.attr, "load", lineno=node.lineno)
        return node

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        key = nodes.Const(node.attr, lineno=node.lineno)
        return nodes.Getitem(self.visit(node.node), key, "load", lineno=node.lineno)


def _paths(node: nodes.Node, names: set[str]) -> Iterator[FieldPath]:
    keys: list[str] = []
    inner = node
    while (field := field_of(inner)) is None and isinstance(inner, nodes.Getitem):
        if not (isinstance(inner.arg, nodes.Const) and isinstance(inner.arg.value, str)):
            break
        keys.insert(0, inner.arg.value)
        inner = inner.node
    if field is not None:
        if field in names or not isinstance(inner, nodes.Name):
            yield field, *keys
    elif isinstance(node, nodes.Name):
        yield ()
    else:
        for child in node.iter_child_nodes():
            yield from _paths(child, names)


def _compared(tree: nodes.Node, names: set[str]) -> Iterator[tuple[FieldPath, list[Any]]]:
    for compare in tree.find_all(nodes.Compare):
        sides = compare.expr, compare.ops[0].expr
        for field, other in (sides, sides[::-1]) if compare.ops[0].op in ("eq", "ne") else [sides]:
            # Jinja has folded a list of constants into one by now.
            value = other.value if isinstance(other, nodes.Const) else []
            is_list = isinstance(value, list | tuple)
            if compare.ops[0].op not in (("in", "notin") if is_list else ("eq", "ne")):
                continue
            values = value if is_list else [value]
            constants = [it for it in values if type(it) in (str, int) and it != ""]
            if constants and isinstance(field, nodes.Name | nodes.Getitem):
                yield from ((path, constants) for path in _paths(field, names) if path)


def _check_pattern(pattern: nodes.Expr) -> None:
    if not isinstance(pattern, nodes.Const):
        return
    try:
        patterns.compiled(pattern.value)
    except ValueError as error:
        raise TemplateSyntaxError(str(error), pattern.lineno) from None


def _is_about_missing(error: Exception) -> bool:
    return isinstance(error, UndefinedError) or "NoneType" in str(error)


def _unknown(kind: str, name: str, known: list[str], line: int) -> NoReturn:
    nearest = "".join(f". Did you mean {it}?" for it in difflib.get_close_matches(name, known, 1))
    raise TemplateSyntaxError(f"there is no {kind} {name}{nearest}", line)
