"""Rewrites `loop.first` and its like as arithmetic on an index, which needs no `loop` object."""

from collections.abc import Iterator, Sequence
from typing import Any

from jinja2 import Undefined, nodes
from jinja2.visitor import NodeTransformer

# The start of the names that the rewriting adds.
PREFIX = "tokenloom_"

# Each attribute of `loop` as Python, given the index, the items and what stands for undefined.
LOOP_ATTRIBUTES = {
    "index0": "{index}",
    "index": "({index} + 1)",
    "first": "({index} == 0)",
    "last": "({index} + 1 == len({items}))",
    "length": "len({items})",
    "previtem": "({items}[{index} - 1] if {index} else UNDEFINED)",
    "nextitem": "({items}[{index} + 1] if {index} + 1 < len({items}) else UNDEFINED)",
}
# Nothing that a loop's body does can change the items that these give.
_SETTLED_FILTERS = frozenset({"items", "list", "sort", "dictsort"})


def listed(items: Any, is_settled: bool) -> Sequence[Any]:
    """Fails for a lazy sequence, whose items could depend on when they are asked for."""
    if type(items) is list:
        return items
    if not (is_settled or isinstance(items, Undefined) or hasattr(items, "__len__")):
        raise TypeError("the items are lazy")
    return list(items)


class IndexLoops(NodeTransformer):
    """Rewrites loops to use an index in place of Jinja's `loop` object.

    For a template with its limits added. `loop.last` becomes a filter `_loop` that is given the
    attribute's name, and the names of the index and of the items.
    """

    def __init__(self) -> None:
        self._count = 0

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        uses = [use for child in node.body for use in _uses_of_loop(child)]
        assert isinstance(node.iter, nodes.Filter)
        source = node.iter.node
        is_settled = isinstance(source, nodes.Filter) and source.name in _SETTLED_FILTERS
        if (
            not uses
            or not all(isinstance(it, nodes.Getattr) and it.attr in LOOP_ATTRIBUTES for it in uses)
            or (isinstance(source, nodes.Filter) and not is_settled)
            or (node.recursive or node.test or node.else_)
            or node.find((nodes.Break, nodes.Macro, nodes.CallBlock))  # type: ignore[arg-type]
        ):
            return node
        self._count += 1
        index, items = f"{PREFIX}index{self._count}", f"{PREFIX}items{self._count}"
        _Replace({id(use) for use in uses}, index, items).generic_visit(node)
        every = _filter("_listed", node.iter, nodes.Const(is_settled))
        node.target = nodes.Tuple([nodes.Name(index, "store"), node.target], "store")
        node.iter = _filter("_enumerated", nodes.Name(items, "load"))
        return nodes.With([nodes.Name(items, "param")], [every], [node]).set_lineno(node.lineno)


def _uses_of_loop(node: nodes.Node) -> Iterator[nodes.Node]:
    """Each `loop.NAME`, and each other `loop`, but for those that mean an inner loop."""
    match node:
        case nodes.Getattr(node=nodes.Name(name="loop")) | nodes.Name(name="loop"):
            yield node
        case nodes.NSRef(name="loop"):
            yield node
        case _:
            inner = ("body",) if isinstance(node, nodes.For) else None
            for child in node.iter_child_nodes(exclude=inner):
                yield from _uses_of_loop(child)


class _Replace(NodeTransformer):
    def __init__(self, uses: set[int], index: str, items: str) -> None:
        self._uses, self._names = uses, (index, items)

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        if id(node) not in self._uses:
            return self.generic_visit(node)
        names = (nodes.Name(name, "load") for name in self._names)
        return _filter("_loop", nodes.Const(node.attr), *names)


def _filter(name: str, subject: nodes.Node, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(subject, name, list(arguments), [], None, None, lineno=subject.lineno or 1)
