"""The Jinja environment of chat templates: transformers' settings, inside the bounded sandbox."""

import contextlib
import functools
import json
from types import BuiltinMethodType
from typing import Any

import msgspec
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.utils import Namespace

from tokenloom.transforms.chat.sandbox.limits import BoundedSandbox

DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_COUNTERS = frozenset({"first", "last", "index", "index0", "length", "previtem", "nextitem"})
STRING_METHODS = frozenset({"strip", "lstrip", "rstrip", "split", "startswith", "endswith"})
_PLAIN_METHODS = frozenset({"dict.get", *(f"str.{name}" for name in STRING_METHODS)})


class _GenerationTag(Extension):
    """Accepts `{% generation %}` and writes its body. Masks never depend on it."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class ChatNamespace(Namespace):
    """Refuses private names, with which a template could pose as one of Python's own objects."""

    # Its names are plain attributes, which Python finds ten times as fast as Jinja's class does.
    __getattribute__ = object.__getattribute__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold the private name {name!r}")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


class DictMaker:
    """Stands in for `dict`, whose unbound methods would let a template change its input."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)


class ChatSandbox(BoundedSandbox):
    """Skips checking look-ups and calls that are always allowed: that is most of a render."""

    def __init__(self) -> None:
        extensions = [_GenerationTag, loopcontrols]
        super().__init__(
            {"tojson": to_json}, trim_blocks=True, lstrip_blocks=True, extensions=extensions
        )

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict:
            if attribute not in DICT_ATTRIBUTES:
                return obj[attribute] if attribute in obj else self.undefined(None, obj, attribute)
            if attribute == "get":
                return obj.get
        elif (kind is LoopContext and attribute in _LOOP_COUNTERS) or (
            kind is str and attribute in STRING_METHODS
        ):
            return getattr(obj, attribute)
        elif kind is ChatNamespace and attribute[0] != "_":
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(function) is BuiltinMethodType and function.__qualname__ in _PLAIN_METHODS:
            # Jinja hands every call the variables of the loop or block around it.
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return function(*args, **kwargs)
        return super().call(context, function, *args, **kwargs)


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """The filter `tojson`, as in transformers. Jinja's own escapes for HTML and sorts keys."""
    if separators is None:
        text = _encoder(bool(ensure_ascii), bool(sort_keys)).encode(value)
        if indent is None:
            return text
        # Python's encoder indents ten times as slowly. It is left with NaN, and with odd indents.
        if type(indent) is int and indent > 0:
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                return msgspec.json.format(text, indent=indent)
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.cache
def _encoder(ensure_ascii: bool, sort_keys: bool) -> json.JSONEncoder:
    return json.JSONEncoder(ensure_ascii=ensure_ascii, sort_keys=sort_keys)
