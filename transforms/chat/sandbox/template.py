"""A chat template, run with the Jinja settings of transformers, and the built-in template."""

import copy
import itertools
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn, Self

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.defaults import DEFAULT_NAMESPACE
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from tokenloom.transforms.chat.sandbox.inlined import InlinedTemplate
from tokenloom.transforms.chat.sandbox.limits import LimitExceeded, bounded
from tokenloom.transforms.chat.sandbox.runtime import ChatNamespace, ChatSandbox, DictMaker
from tokenloom.transforms.core.errors import UsageError, printable
from tokenloom.transforms.core.rejects import Reason, Rejected

_SEARCH_METHODS = frozenset(
    {"split", "rsplit", "partition", "rpartition", "startswith", "endswith"}
)
# What a render is given, apart from its arguments and the special tokens.
RESERVED_NAMES = frozenset(
    {"messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now"}
).union(DEFAULT_NAMESPACE)
# Inlining a template takes about as long as this many renders.
RENDERS_BEFORE_INLINING = 256
# From then on, one render in so many is done both ways.
_AUDIT_INTERVAL = 128
_TAG = re.compile(r"[^\w\s]\S{2}")


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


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
        sandbox = ChatSandbox()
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
            "dict": DictMaker(),
            "namespace": ChatNamespace,
            "raise_exception": _raise_exception,
            "strftime_now": lambda format: now.strftime(format),
            "documents": None,
            **variables,
        }
        self._start_counting()

    def _start_counting(self) -> None:
        self._renders = itertools.count(1)
        self._inlined: InlinedTemplate | None = None

    def with_variables(self, variables: Mapping[str, Any]) -> Self:
        """The same template with more variables, which win over its own."""
        other = copy.copy(self)
        other.variables = {**self.variables, **variables}
        other._globals = {**self._globals, **variables}
        other._start_counting()
        return other

    def _prepare(self, sandbox: SandboxedEnvironment, syntax: nodes.Template) -> None:
        """Lets a subclass change the sandbox or the syntax before the template is compiled."""

    def render(
        self, messages: Sequence[Any], tools: Sequence[Any] | None, generation_prompt: bool = False
    ) -> str:
        """Raises `Rejected`. Jinja words every error, and has the last word on every text."""
        variables = self._globals.copy()
        variables["messages"] = messages
        variables["tools"] = tools
        variables["add_generation_prompt"] = generation_prompt
        data, number = [messages, tools, self.variables], next(self._renders)
        if number == RENDERS_BEFORE_INLINING and type(self) is Template:
            self._inlined = InlinedTemplate.of(self.source)
        if not (inlined := self._inlined):
            return self._render_in_jinja(variables, data)
        text = inlined.render(variables, data)
        if text is not None and number % _AUDIT_INTERVAL:
            return text
        expected = self._render_in_jinja(variables, data)
        if text != expected:
            self._inlined = None
        return expected

    def _render_in_jinja(self, variables: dict[str, Any], data: object) -> str:
        context = Context(self._compiled.environment, variables, None, self._compiled.blocks)
        try:
            with bounded(data):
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
