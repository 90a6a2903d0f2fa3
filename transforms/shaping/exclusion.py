"""The expression of `--exclude`, which is read so that it misses no record of a person."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from tokenloom.transforms.shaping.expressions import Expression, FieldPath, MissingValue
from tokenloom.transforms.shaping.fields import value_at

_OPTION = "--exclude"
# By Jinja's names for a comparison: the sandbox's test that replaces it.
_ID_TESTS = {
    **dict.fromkeys(("eq", "==", "equalto"), "_same_id"),
    **dict.fromkeys(("ne", "!="), "_other_id"),
    **dict.fromkeys(("in", "notin"), "_among_ids"),
}
# The filters that take a test, and the place of its name among their arguments.
_TEST_ARGUMENT = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}


class Exclusion:
    """Each side of `and` and `or` is false for a record without its fields, and the other side
    still counts. An id is the same as a number and as text.

    >>> holds = Exclusion("age < 13 or user == 7").holds
    >>> [holds(it) for it in ({"age": 9}, {"user": "7"}, {"user": 8}, {})]
    [True, True, False, False]
    """

    def __init__(self, source: str) -> None:
        self._source, whole = source, Expression(source, option=_OPTION)
        self.paths: list[FieldPath] = sorted(filter(None, whole.paths))
        # Raises Rejected.
        self.holds = self._test_of(whole.condition(source))

    def fields_in(self, records: Sequence[dict[str, Any]]) -> list[str]:
        """Those of its fields in which some record has a value."""
        present = (it for it in self.paths if any(value_at(it, r) is not None for r in records))
        return list(map(".".join, present))

    def count_lacking(self, records: Sequence[dict[str, Any]]) -> int:
        """The records that have none of its fields."""
        return sum(_lacks_all(self.paths, record) for record in records) if self.paths else 0

    def _test_of(self, node: nodes.Expr) -> Callable[[dict[str, Any]], bool]:
        if isinstance(node, nodes.And | nodes.Or):
            left, right = self._test_of(node.left), self._test_of(node.right)
            if isinstance(node, nodes.And):
                return lambda record: left(record) and right(record)
            return lambda record: left(record) or right(record)
        part = Expression(self._source, option=_OPTION, part=_CompareAsIds().visit(node))
        needs_a_field = bool(part.paths) and not part.optional

        def holds(record: dict[str, Any]) -> bool:
            if needs_a_field and _lacks_all(part.paths, record):
                return False
            try:
                return bool(part.evaluate(record))
            except MissingValue:
                return False

        return holds


exclusion = functools.lru_cache(maxsize=16)(Exclusion)


def _lacks_all(paths: Iterable[FieldPath], record: dict[str, Any]) -> bool:
    return all(value_at(path, record) is None for path in paths)


class _CompareAsIds(NodeTransformer):
    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if len(node.ops) > 1 or node.ops[0].op not in _ID_TESTS:
            return node
        name, other = _ID_TESTS[node.ops[0].op], node.ops[0].expr
        if name == "_among_ids" and isinstance(other, nodes.List | nodes.Tuple):
            constants = [it.value for it in other.items if isinstance(it, nodes.Const)]
            # A list of erased ids only grows, and in a set its length costs nothing.
            if len(constants) == len(other.items):
                other = nodes.Const(frozenset(constants), lineno=node.lineno)
        test = nodes.Test(node.expr, name, [other], [], None, None, lineno=node.lineno)
        return nodes.Not(test, lineno=node.lineno) if node.ops[0].op == "notin" else test

    def visit_Test(self, node: nodes.Test) -> nodes.Node:
        node.name = _ID_TESTS.get(node.name, node.name)
        return self.generic_visit(node)

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        at = _TEST_ARGUMENT.get(node.name, len(node.args))
        for name in node.args[at : at + 1]:
            if isinstance(name, nodes.Const) and isinstance(name.value, str):
                name.value = _ID_TESTS.get(name.value, name.value)
        return self.generic_visit(node)
