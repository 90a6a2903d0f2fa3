"""Renders a conversation and finds its trained spans."""

import functools
import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokenloom.transforms.chat.analysis import TemplateAnalysis
from tokenloom.transforms.chat.compiled import CompiledTemplate
from tokenloom.transforms.chat.content_check import strings_in
from tokenloom.transforms.chat.escaping import Escaper, unused_characters
from tokenloom.transforms.chat.message_style import THINK, Tools, with_reasoning_apart
from tokenloom.transforms.chat.probes import probe_tools, shape_of
from tokenloom.transforms.chat.sandbox.template import RESERVED_NAMES, Template, TemplateStopped
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.chat.turn_boundaries import Rendered, Span
from tokenloom.transforms.chat.turn_format import OTHER_TEMPLATE
from tokenloom.transforms.chat.untrained_ranges import spans_without_ranges
from tokenloom.transforms.core.choices import SpecialTokens, TrainOn
from tokenloom.transforms.core.errors import UsageError, printable
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer

_VARIANTS_KEPT = 64
# How much of each end of a long question is rendered to locate it.
_QUESTION_END = 10_000
_TOKEN_NAMES = [f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]

# Makes the rows of a conversation. The string is all of its text, or None if that holds control
# strings which are not escaped.
_MakeRows = Callable[[TemplateAnalysis, Conversation, str | None], list[Rendered]]


class _Variant(NamedTuple):
    """One of the tokenizer's templates, with one set of arguments."""

    analysis: TemplateAnalysis
    compiled: CompiledTemplate


class ChatRenderer:
    """Raises `UsageError` for a template that is not Jinja, or that never finishes."""

    def __init__(self, staged: StagedTokenizer, rules: Rules) -> None:
        now = datetime.fromisoformat(rules.date or date.today().isoformat())
        variables = {**staged.special_tokens_map, **rules.template_arguments}
        self._templates = {
            name: Template(source, variables, now)
            for name, source in staged.chat_templates.items()
            if name in ("default", "tool_use")
        }
        self._reserved = RESERVED_NAMES.union(_TOKEN_NAMES, staged.special_tokens_map)
        self._tags = Tags(staged.control_strings, staged.added_strings)
        self._bos = staged.special_tokens_map.get("bos_token", "")
        self._eos = staged.special_tokens_map.get("eos_token", "")
        self._train_on, self._special_tokens = rules.train_on, rules.special_tokens
        self._variants: dict[tuple[str, str], _Variant | Rejected] = {}
        self._default = self._analyse("default", {})
        if isinstance(self._default, TemplateStopped):
            raise UsageError(self._default.detail)

    def render(self, conversation: Conversation) -> list[Rendered]:
        """One row, or several where the template rewrites earlier turns. Raises `Rejected`."""
        analysis, compiled = self._variant(conversation)
        messages, rows = conversation.messages, None
        if conversation.tools is None and sum(map(len, messages)) == 2 * len(messages):
            texts = [message["content"] for message in messages]
            data = "\0".join(texts)
            if not self._tags.has_control_string(data):
                rows = compiled.rows(conversation, texts, data)
            del data  # A copy of the whole record, which may be large.
        rows = rows or self._training_rows(analysis, conversation)
        return self._without_ranges(rows, conversation) if conversation.untrained_ranges else rows

    def render_last(self, conversation: Conversation) -> Rendered:
        """The last row of `render(conversation)`, without the work for the others."""
        analysis = self._variant(conversation).analysis
        rows = self._training_rows(analysis, conversation, last_only=True)
        return self._without_ranges(rows, conversation)[0]

    def render_prompt(self, conversation: Conversation) -> Rendered:
        """All the messages and then the generation prompt. Nothing in it is trained."""
        return self._render(self._variant(conversation).analysis, conversation, _prompt_row)[0]

    def end_of_turn(self) -> str | None:
        """What a plain answer is trained to end with. None if the template cannot show one."""
        if isinstance(self._default, Rejected):
            return None
        return self._default.analysis.turn_format.stop or None

    def user_spans(self, conversation: Conversation, row: Rendered) -> list[Span]:
        """Where the users' contents stand in `row`, which was rendered from `conversation`, without
        the white space around them. Empty if the template does more than copy them."""
        analysis = self._variant(conversation).analysis
        conversation = self._with_reasoning_apart(analysis, conversation)
        characters = unused_characters(row.text)
        bound = next(characters)
        # What each marker character stands for: a bound of a content, or so many of its characters.
        widths = {bound: 0}

        def marked(message: Message) -> Message:
            content = message["content"]
            if message["role"] != "user" or not (core := content.strip()):
                return message
            before = content[: len(content) - len(content.lstrip())]
            after = content[len(before) + len(core) :]
            if len(core) > 3 * _QUESTION_END:
                widths[middle := next(characters)] = len(core) - 2 * _QUESTION_END
                core = core[:_QUESTION_END] + middle + core[-_QUESTION_END:]
            return {**message, "content": before + bound + core + bound + after}

        messages = self._without_doubled_eos(analysis, conversation.messages)[: row.message_count]
        text = analysis.style.try_render(
            [*map(marked, messages)], conversation.tools, not row.turns
        )
        position, bounds = 0, []
        for piece in re.split(f"([{''.join(widths)}])", text):
            if piece == bound:
                bounds.append(position)
            elif piece not in widths and not row.text.startswith(piece, position):
                return []
            position += widths.get(piece, len(piece))
        return [] if len(bounds) % 2 else list(zip(bounds[::2], bounds[1::2], strict=True))

    def _variant(self, conversation: Conversation) -> _Variant:
        uses_tools = conversation.tools is not None and "tool_use" in self._templates
        variant: _Variant | Rejected | None = self._default
        if uses_tools or conversation.template_arguments:
            name = "tool_use" if uses_tools else "default"
            arguments = self._arguments(name, conversation.template_arguments or {})
            key = name, repr(arguments)
            if (variant := self._variants.get(key)) is None:
                if len(self._variants) >= _VARIANTS_KEPT:
                    self._variants.clear()
                variant = self._variants[key] = self._analyse(name, arguments)
        if isinstance(variant, _Variant):
            return variant
        assert variant is not None
        raise Rejected(variant.reason, variant.detail)

    def _arguments(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        """Those of a record's arguments that the template can read."""
        if reserved := sorted(self._reserved.intersection(given)):
            raise Rejected(
                Reason.INVALID_FIELD,
                f'A record cannot set the template argument "{reserved[0]}". Remove it.',
            )
        names = self._templates[name].names if name in self._templates else ()
        arguments = {key: value for key, value in given.items() if key in names}
        control = self._tags.control.search("\0".join(strings_in(arguments)))
        if control and self._special_tokens is not SpecialTokens.PARSE:
            raise Rejected(
                Reason.INVALID_FIELD,
                f"A template argument holds the control string {printable(control[0])}, which "
                "could forge a turn. Remove it, or allow it with --special-tokens parse.",
            )
        return arguments

    def _analyse(self, name: str, arguments: dict[str, Any]) -> _Variant | Rejected:
        if name not in self._templates:
            detail = f'None of the tokenizer\'s chat templates is "default". {OTHER_TEMPLATE}'
            return Rejected(Reason.TEMPLATE_ERROR, detail)
        template = self._templates[name].with_variables(arguments)
        tools = probe_tools() if name == "tool_use" else None
        try:
            analysis = TemplateAnalysis(template, self._tags, tools, self._bos, self._eos)
        except Rejected as rejected:
            return rejected
        render = functools.partial(self._training_rows, analysis)
        return _Variant(analysis, CompiledTemplate(analysis, render))

    def _training_rows(
        self, analysis: TemplateAnalysis, conversation: Conversation, last_only: bool = False
    ) -> list[Rendered]:
        rows = self._render(analysis, conversation, functools.partial(self._rows, last_only))
        if self._train_on is TrainOn.ALL:
            rows[-1].trained = [(0, len(rows[-1].text))]
        return rows

    def _without_ranges(self, rows: list[Rendered], conversation: Conversation) -> list[Rendered]:
        if self._train_on is not TrainOn.ALL:
            for row in rows:
                row.trained = spans_without_ranges(row, conversation)
        return rows

    def _render(
        self, analysis: TemplateAnalysis, conversation: Conversation, make_rows: _MakeRows
    ) -> list[Rendered]:
        """Deals with the control strings in the data, around `make_rows`."""
        conversation = self._with_reasoning_apart(analysis, conversation)
        data = _all_text(conversation.messages, conversation.tools)
        if self._tags.has_control_string(data):
            rows = self._rows_with_controls(analysis, conversation, make_rows)
            headers = analysis.turn_format.headers
        else:
            rows, headers = make_rows(analysis, conversation, data), analysis.plain_headers
        for header in headers:
            if header in data:
                for row in rows:
                    row.templated_twice = True
        return rows

    def _rows(
        self,
        last_only: bool,
        analysis: TemplateAnalysis,
        conversation: Conversation,
        data: str | None,
    ) -> list[Rendered]:
        messages, tools = conversation.messages, conversation.tools
        trained, untrained = self.assistant_turns(conversation)
        shape = shape_of(messages, untrained)
        known = analysis.of_shape(shape, bool(tools), _is_padded(messages))
        if known.refusal:
            raise Rejected(*known.refusal)
        is_safe = data is not None and not any(text in data for text in known.unsafe_strings)
        boundaries = known.boundaries if is_safe else {}
        return analysis.rows(messages, tools, shape, trained, boundaries, last_only)

    def assistant_turns(self, conversation: Conversation) -> tuple[list[int], list[int]]:
        """The positions of the assistant's turns: those that are trained, and the others."""
        answers = [at for at, m in enumerate(conversation.messages) if m["role"] == "assistant"]
        trained = answers
        if conversation.untrained:
            trained = [at for at in answers if at not in conversation.untrained]
        if not trained:
            detail = "The conversation has no assistant turn to train on."
            raise Rejected(Reason.NOTHING_TO_TRAIN, detail)
        if self._train_on is not TrainOn.ASSISTANT:
            trained = trained[-1:]
        return trained, [] if trained is answers else list(set(answers).difference(trained))

    def _rows_with_controls(
        self, analysis: TemplateAnalysis, conversation: Conversation, make_rows: _MakeRows
    ) -> list[Rendered]:
        messages = self._without_doubled_eos(analysis, conversation.messages)
        tools, escaper = conversation.tools, None
        for at in () if make_rows is _prompt_row else self.assistant_turns(conversation)[0]:
            text = messages[at]["content"].strip()
            if text in ("", self._eos) and "tool_calls" not in messages[at]:
                raise Rejected(Reason.EMPTY_ANSWER, "An assistant turn holds nothing but EOS.")
        if self._special_tokens is not SpecialTokens.PARSE:
            is_auto = self._special_tokens is SpecialTokens.AUTO
            escaper = Escaper(
                self._tags.control,
                _all_text(messages, tools) + analysis.style.template.source,
                markers=analysis.markers if is_auto else (),
                ending=self._eos if is_auto and self._eos not in analysis.turn_format.stop else "",
            )
            messages, tools = list(map(escaper.message, messages)), escaper.value(tools)
        data = _all_text(messages, tools)
        rows = make_rows(
            analysis,
            replace(conversation, messages=messages, tools=tools),
            None if self._tags.has_control_string(data) else data,
        )
        for row in rows:
            row.has_control_strings = True
            if escaper:
                escaper.restore(row)
        return rows

    def _with_reasoning_apart(
        self, analysis: TemplateAnalysis, conversation: Conversation
    ) -> Conversation:
        if not analysis.wants_reasoning_apart or (
            self._special_tokens is SpecialTokens.TEXT and self._tags.has_control_string(THINK)
        ):
            return conversation
        return replace(conversation, messages=[*map(with_reasoning_apart, conversation.messages)])

    def _without_doubled_eos(
        self, analysis: TemplateAnalysis, messages: list[Message]
    ) -> list[Message]:
        """An answer's own EOS gives way to the one that the template writes after it."""
        eos, stop = self._eos, analysis.turn_format.stop
        if self._special_tokens is SpecialTokens.TEXT or not (eos and eos in stop):
            return messages
        return [
            {**message, "content": message["content"].rstrip().removesuffix(eos)}
            if message["role"] == "assistant" and message["content"].rstrip().endswith(eos)
            else message
            for message in messages
        ]


def _prompt_row(
    analysis: TemplateAnalysis, conversation: Conversation, data: str | None
) -> list[Rendered]:
    return [analysis.prompt(conversation.messages, conversation.tools)]


def _all_text(messages: list[Message], tools: Tools) -> str:
    if tools or max(map(len, messages), default=0) > 2:
        return "\0".join(strings_in([messages, tools]))
    return "\0".join([message["content"] for message in messages])


def _is_padded(messages: list[Message]) -> bool:
    for message in messages:
        content, reasoning = message["content"], message.get("reasoning_content")
        if content != content.strip() or (reasoning and reasoning != reasoning.strip()):
            return True
    return False
