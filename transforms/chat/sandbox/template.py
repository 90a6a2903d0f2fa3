"""A chat template, run with the Jinja settings of transformers, and the built-in template."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from types import BuiltinMethodType
from typing import Any, NoReturn, Self

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.defaults import DEFAULT_NAMESPACE
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from tokenloom.transforms.chat.sandbox.limits import BoundedSandbox, LimitExceeded, bounded
from tokenloom.transforms.core.errors import UsageError, printable
from tokenloom.transforms.core.rejects import Reason, Rejected

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_COUNTERS = frozenset({"first", "last", "index", "index0", "length", "previtem", "nextitem"})
_STRING_METHODS = frozenset({"strip", "lstrip", "rstrip", "split", "startswith", "endswith"})
_PLAIN_METHODS = frozenset({"dict.get", *(f"str.{name}" for name in _STRING_METHODS)})
_SEARCH_METHODS = frozenset(
    {"split", "rsplit", "partition", "rpartition", "startswith", "endswith"}
)
# What a render is given, apart from its arguments and the special tokens.
RESERVED_NAMES = frozenset(
    {"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now"}
).union(DEFAULT_NAMESPACE)
_TAG = re.compile(r"[^\w\s]\S{2}")


class _GenerationTag(Extension):
    """Accepts `{% generation %}` and writes its body. Masks never depend on it."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Namespace(Namespace):
    """Refuses private names, with which a template could pose as one of Python's own objects."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold the private name {name!r}")
        Namespace.__setitem__(self, name, value)


class _DictMaker:
    """Stands in for `dict`, whose unbound methods would let a template change its input."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)


class _ChatSandbox(BoundedSandbox):
    """Skips checking look-ups and calls that are always allowed: that is most of a render."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict:
            if attribute not in _DICT_ATTRIBUTES:
                return obj[attribute] if attribute in obj else self.undefined(None, obj, attribute)
            if attribute == "get":
                return obj.get
        elif (kind is LoopContext and attribute in _LOOP_COUNTERS) or (
            kind is str and attribute in _STRING_METHODS
        ):
            return getattr(obj, attribute)
        elif kind is _Namespace and attribute[0] != "_":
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


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes for HTML and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _sought_tags(syntax: nodes.Template) -> frozenset[str]:
    """The tags that a template looks for inside strings, as in `'</think>' in content`."""
    operands = [
        test.expr for test in syntax.find_all(nodes.Compare) if test.ops[0].op in ("in", "notin")
    ]
    for call in syntax.find_all(nodes.Call):
        if isinstance(call.node, nodes.Getattr) and call.node.attr in _SEARCH_METHODS:
            operands += call.args[:1]
    constants = (node.value for node in operands if isinstance(node, nodes.Const))
    return frozenset(text for text in constants if isinstance(text, str) and _TAG.match(text))


class TemplateStopped(Rejected):
    """The template went over a limit of the sandbox."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            Reason.TEMPLATE_ERROR,
            f"The chat template was stopped: {cause}. "
            "Look for a loop that does not end, or give another template with --chat-template.",
        )


class Template:
    """A chat template with its variables. Its `strftime_now` always gives `now`."""

    def __init__(self, source: str, variables: Mapping[str, Any], now: datetime) -> None:
        sandbox = _ChatSandbox(
            {"tojson": _to_json},
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, loopcontrols],
        )
        try:
            syntax = sandbox.parse(source)
            self.sought = _sought_tags(syntax)
            # Every variable that it could read.
            self.names = frozenset(name.name for name in syntax.find_all(nodes.Name))
            self._prepare(sandbox, syntax)
            self._compiled = sandbox.from_string(syntax)
        except (TemplateSyntaxError, SyntaxError, RecursionError) as error:
            place = f", line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
            raise UsageError(
                f"The chat template is not valid Jinja{place}: {printable(str(error))} "
                "Give another with --chat-template."
            ) from None
        self.source, self.variables, self.now = source, variables, now
        self._globals = {
            **sandbox.globals,
            "dict": _DictMaker(),
            "namespace": _Namespace,
            "raise_exception": _raise_exception,
            "strftime_now": lambda format: now.strftime(format),
            "documents": None,
            **variables,
        }

    def with_variables(self, variables: Mapping[str, Any]) -> Self:
        """The same template with more variables, which win over its own."""
        other = copy.copy(self)
        other.variables = {**self.variables, **variables}
        other._globals = {**self._globals, **variables}
        return other

    def _prepare(self, sandbox: SandboxedEnvironment, syntax: nodes.Template) -> None:
        """For a subclass to change either before the template is compiled."""

    def render(
        self, messages: Sequence[Any], tools: Sequence[Any] | None, generation_prompt: bool = False
    ) -> str:
        variables = self._globals.copy()
        variables["messages"] = messages
        variables["tools"] = tools
        variables["add_generation_prompt"] = generation_prompt
        context = Context(self._compiled.environment, variables, None, self._compiled.blocks)
        try:
            with bounded([messages, tools, self.variables]):
                return self._compiled.environment.concat(self._compiled.root_render_func(context))
        except LimitExceeded as error:
            raise TemplateStopped(str(error)) from None
        except Exception as error:  # A template can fail in any way that Python can.
            cause = printable(str(error)[:300]).rstrip(".") or type(error).__name__
            raise Rejected(
                Reason.TEMPLATE_ERROR,
                f"The chat template failed on this conversation: {cause}. "
                "Change the record, or give another template with --chat-template.",
            ) from None


# For a tokenizer that has none: "### Instruction:\nName a fruit.\n\n### Response:\nPlum.<eos>"
BUILT_IN_TEMPLATE = r"""
{%- for message in messages %}
    {%- set role = message['role'] %}
    {%- if role == 'user' %}
        {{- '### Instruction:\n' + message['content'] }}
    {%- elif role == 'assistant' %}
        {{- '### Response:\n' + message['content'] + eos_token }}
    {%- elif role == 'system' or role == 'developer' %}
        {{- '### System:\n' + message['content'] }}
    {%- else %}
        {{- raise_exception('it is the built-in one, which has no ' + role + ' turn') }}
    {%- endif %}
    {%- if add_generation_prompt or not loop.last %}
        {{- '\n\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '### Response:\n' }}
{%- endif %}
""".strip()
