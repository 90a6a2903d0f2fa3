"""Renders a conversation and finds its trained spans."""

import dataclasses
import functools
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokenloom.transforms.chat.analysis import TemplateAnalysis
from tokenloom.transforms.chat.compiled import CompiledTemplate
from tokenloom.transforms.chat.escaping import Escaper, unused_characters
from tokenloom.transforms.chat.kept_history import KeptHistory
from tokenloom.transforms.chat.kinds import KindFinder
from tokenloom.transforms.chat.message_style import THINK, Tools, with_reasoning_apart
from tokenloom.transforms.chat.probes import probe_tools, shape_of
from tokenloom.transforms.chat.sandbox.template import RESERVED_NAMES, Template, TemplateStopped
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.chat.traits import find_traits, probe_documents
from tokenloom.transforms.chat.turn_boundaries import Rendered, Span
from tokenloom.transforms.chat.turn_format import OTHER_TEMPLATE
from tokenloom.transforms.chat.untrained_ranges import spans_without_ranges
from tokenloom.transforms.core.choices import History, SpecialTokens, Task, TrainOn
from tokenloom.transforms.core.errors import UsageError, printable
from tokenloom.transforms.core.records import Conversation, Message, own_keys
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.strings import strings_in
from tokenloom.transforms.core.template_traits import TemplateTraits
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.images.messages import longest_text

_VARIANTS_KEPT = 64
_RENDERERS_KEPT = 32
# How much of each end of a long question is rendered to locate it.
_QUESTION_END = 10_000
_TOKEN_NAMES = [f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]

# Makes the rows of a conversation. The string is all of its text, or None if that holds control
# strings which are not escaped.
_MakeRows = Callable[[TemplateAnalysis, Conversation, str | None], list[Rendered]]


class _Variant(NamedTuple):
    """One of the tokenizer's templates, with one set of arguments."""

    analysis: TemplateAnalysis
    compiled: CompiledTemplate | None
    kind_finder: Callable[[], KindFinder]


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
        # Under --keep-first-turn the last answer stays the span, which protects what precedes it.
        self._spans_whole_text = rules.train_on is TrainOn.ALL and not rules.keep_first_turn
        self._keeps_history = rules.history is History.KEEP
        self._variants: dict[tuple[str, str], _Variant | Rejected] = {}
        self._default = self._analyse("default", {})
        if isinstance(self._default, TemplateStopped):
            raise UsageError(self._default.detail)

    def render(self, conversation: Conversation) -> list[Rendered]:
        """One row, or several where the template rewrites earlier turns. Raises `Rejected`."""
        analysis, compiled, _ = self._variant(conversation)
        rows = compiled.rows(conversation) if compiled else None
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

    def kind_finder(self, conversation: Conversation) -> KindFinder:
        """What divides the turns of this conversation's rows into their kinds."""
        return self._variant(conversation).kind_finder()

    def end_of_turn(self) -> str | None:
        """What a plain answer is trained to end with. None if the template cannot show one."""
        if isinstance(self._default, Rejected):
            return None
        return self._default.analysis.turn_format.stop or None

    def traits(self) -> TemplateTraits:
        """Those of the template for conversations with tools, with the variables of both."""
        variants = [self._default]
        variants += [self._analyse("tool_use", {})] if "tool_use" in self._templates else []
        found = [TemplateTraits()]
        for variant in variants:
            if isinstance(variant, _Variant):
                with suppress(TemplateStopped):
                    found.append(find_traits(variant.analysis.style, self._reserved))
        variables = sorted({name for traits in found for name in traits.variables})
        settings = sorted({name for traits in found for name in traits.settings})
        return dataclasses.replace(found[-1], variables=tuple(variables), settings=tuple(settings))

    def user_spans(self, conversation: Conversation, row: Rendered) -> list[Span]:
        """Where the users' contents stand in `row`, which was rendered from `conversation`, without
        the white space around them. Empty if the template does more than copy them."""
        analysis = self._variant(conversation).analysis
        conversation = self._with_reasoning_apart(analysis, conversation)
        characters = unused_characters(row.text)
        bound = next(characters)
        # What each stand-in character means: a bound of a content, or so many of its characters.
        widths = {bound: 0}

        def disguised(message: Message) -> Message:
            before, text, _ = longest_text(message)
            if message["role"] != "user" or not (core := text.strip()):
                return message
            before += text[: len(text) - len(text.lstrip())]
            after = message["content"][len(before) + len(core) :]
            if len(core) > 3 * _QUESTION_END:
                widths[middle := next(characters)] = len(core) - 2 * _QUESTION_END
                core = core[:_QUESTION_END] + middle + core[-_QUESTION_END:]
            return {**message, "content": before + bound + core + bound + after}

        messages = self._without_doubled_eos(analysis, conversation.messages)[: row.message_count]
        messages, tools, text = [*map(disguised, messages)], conversation.tools, ""
        if self._keeps_history:
            with suppress(Rejected):
                history = KeptHistory(analysis.style, analysis.turn_format, messages, tools, {})
                text = history.row(row.turns).text
        else:
            text = analysis.style.try_render(messages, tools, not row.turns)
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
        documents = None
        if uses_tools or conversation.template_arguments:
            name = "tool_use" if uses_tools else "default"
            arguments = self._arguments(name, conversation.template_arguments or {})
            # Each record has documents of its own, and they all share one analysis.
            if documents := arguments.get("documents"):
                arguments["documents"] = probe_documents()
            key = name, repr(arguments)
            if (variant := self._variants.get(key)) is None:
                if len(self._variants) >= _VARIANTS_KEPT:
                    self._variants.clear()
                variant = self._variants[key] = self._analyse(name, arguments)
        if isinstance(variant, _Variant):
            if documents:
                return _Variant(
                    variant.analysis.with_documents(documents), None, variant.kind_finder
                )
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
        control = self._tags.control.search("\0".join(strings_in(arguments, keys=True)))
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
        kind_finder = functools.cache(lambda: KindFinder(render, self._tags))
        return _Variant(analysis, CompiledTemplate(analysis, self._tags, render), kind_finder)

    def _training_rows(
        self, analysis: TemplateAnalysis, conversation: Conversation, last_only: bool = False
    ) -> list[Rendered]:
        rows = self._render(analysis, conversation, functools.partial(self._rows, last_only))
        if self._spans_whole_text:
            rows[-1].trained = [(0, len(rows[-1].text))]
        return rows

    def _without_ranges(self, rows: list[Rendered], conversation: Conversation) -> list[Rendered]:
        if self._train_on is not TrainOn.ALL:
            for row in rows:
                row.whole_turns, row.trained = row.trained, spans_without_ranges(row, conversation)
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
        if known.reject:
            raise Rejected(*known.reject)
        is_safe = data is not None and not any(text in data for text in known.unsafe_strings)
        boundaries = known.boundaries if is_safe else {}
        if self._keeps_history:
            return [analysis.kept_row(messages, tools, shape, trained, boundaries)]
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
            has_more = "tool_calls" in messages[at] or own_keys(messages[at])
            if text in ("", self._eos) and not has_more:
                raise Rejected(Reason.EMPTY_ANSWER, "An assistant turn holds nothing but EOS.")
        if self._special_tokens is not SpecialTokens.PARSE:
            is_auto = self._special_tokens is SpecialTokens.AUTO
            escaper = Escaper(
                self._tags.control,
                _all_text(messages, tools) + analysis.style.template.source,
                answer_tags=analysis.answer_tags if is_auto else (),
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
        if not (analysis.wants_reasoning_apart or analysis.omits_opening_tag) or (
            self._special_tokens is SpecialTokens.TEXT and self._tags.has_control_string(THINK)
        ):
            return conversation
        messages = [
            with_reasoning_apart(message)
            if analysis.wants_reasoning_apart or THINK not in message["content"]
            else message
            for message in conversation.messages
        ]
        return replace(conversation, messages=messages)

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
    texts = strings_in(tools, keys=True) if tools else []
    for message in messages:
        texts += strings_in(message, keys=True) if len(message) > 2 else (message["content"],)
    return "\0".join(texts)


def _is_padded(messages: list[Message]) -> bool:
    for message in messages:
        content, reasoning = message["content"], message.get("reasoning_content")
        if content != content.strip() or (reasoning and reasoning != reasoning.strip()):
            return True
    return False


# By the id of the staged tokenizer, which is kept so that its id is not given to another.
_SHARED: dict[tuple[int, str], tuple[StagedTokenizer, ChatRenderer]] = {}


def renderer_for(staged: StagedTokenizer, rules: Rules) -> ChatRenderer:
    """One renderer for all rules that render alike, such as those of sources that differ in length.

    Compiling and probing a template takes far longer than rendering a chat.
    """
    rendering = Rules(
        Task.SFT,
        date=rules.date or date.today().isoformat(),
        template_arguments=rules.template_arguments,
        train_on=rules.train_on,
        special_tokens=rules.special_tokens,
        history=rules.history,
        keep_first_turn=rules.keep_first_turn and rules.train_on is TrainOn.ALL,
    )
    if not (found := _SHARED.get(key := (id(staged), repr(rendering)))):
        if len(_SHARED) >= _RENDERERS_KEPT:
            _SHARED.clear()
        found = _SHARED[key] = staged, ChatRenderer(staged, rendering)
    return found[1]
