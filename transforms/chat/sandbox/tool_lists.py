"""Keeps what a template's loop over `tools` wrote, for the next render with the same tools.

A chat is rendered once for each of its rows, and many chats share their tools.
"""

import marshal
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jinja2 import nodes

# What differs between two renders of one `Template`.
RENDER_ARGUMENTS = frozenset({"messages", "tools", "add_generation_prompt"})
# In bytes of keys and characters of text. A full cache starts again.
_MOST_KEPT = 1 << 23
# Below this, nothing that a loop built came near the sandbox's limit on sizes.
_MOST_STEPS = 50_000


class LoopOutput(NamedTuple):
    pieces: list[str]
    # What the loop cost, which each later use is charged too.
    steps: int


class LoopCache:
    def __init__(self) -> None:
        self._known: dict[bytes | None, LoopOutput] = {}
        self._size, self.get = 0, self._known.get

    @staticmethod
    def key(*values: Any) -> bytes | None:
        """A cache key for the values.

        None unless all are plain data. Equal keys mean equal types and order throughout.
        """
        try:
            # Later versions also write which values are one object.
            return marshal.dumps(values, 2)
        except ValueError:
            return None

    def keep(self, key: bytes | None, pieces: list[str], steps: int) -> None:
        if key is None or steps > _MOST_STEPS:
            return
        self._size += len(key) + sum(map(len, pieces))
        self._known[key] = LoopOutput(pieces, steps)
        if self._size > _MOST_KEPT:
            self._known.clear()
            self._size = 0


class Dependencies:
    """The variables on which a part of a template depends."""

    def __init__(self, syntax: nodes.Template) -> None:
        bindings = Counter(it.name for it in syntax.find_all(nodes.Name) if it.ctx != "load")
        bindings.update(it.name for it in syntax.find_all(nodes.Macro))
        self._variable = RENDER_ARGUMENTS.union(bindings, ["loop", "caller", "varargs", "kwargs"])
        # Of the macros whose names always mean them.
        self._read_by_macro = {
            it.name: set(_free_names([*it.defaults, *it.body], {arg.name for arg in it.args}))
            for it in syntax.body
            if isinstance(it, nodes.Macro) and bindings[it.name] == 1
        }

    def of(self, node: nodes.Node) -> tuple[list[str], list[str]]:
        """The names that it reads itself, and those that its macros read at the top level."""
        own, of_macros = set(_free_names([node], set())), set[str]()
        macros = self._read_by_macro.keys()
        called, done = own & macros, set[str]()
        while called := called - done:
            done.add(name := called.pop())
            of_macros |= self._read_by_macro[name]
            called |= self._read_by_macro[name] & macros
        return sorted((own - macros) & self._variable), sorted(
            (of_macros - macros) & self._variable
        )


def _free_names(body: Iterable[nodes.Node], bound: set[str]) -> Iterator[str]:
    """The names that may be read before the body itself has set them."""
    bound = set(bound)
    for node in body:
        match node:
            case nodes.Name() | nodes.NSRef():
                if node.name not in bound:
                    yield node.name
            case nodes.Assign(target=nodes.Name(name=name)):
                yield from _free_names([node.node], bound)
                bound.add(name)
            case nodes.For():
                targets = set(_free_names([node.target], set()))
                yield from _free_names([node.iter, *node.else_], bound)
                yield from _free_names([node.test] if node.test else [], bound | targets)
                yield from _free_names(node.body, bound | targets | {"loop"})
            case nodes.With():
                yield from _free_names(node.values, bound)
                yield from _free_names(node.body, bound.union(_free_names(node.targets, set())))
            case nodes.If():
                for branch in [node.test], node.body, node.elif_, node.else_:
                    yield from _free_names(branch, bound)
            case nodes.Scope():
                yield from _free_names(node.body, bound)
            case _:
                for child in node.iter_child_nodes():
                    yield from _free_names([child], bound)
