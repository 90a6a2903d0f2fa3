"""Renders a conversation and finds its trained spans."""

import re
from datetime import date, datetime
from functools import cached_property

from tokenloom.transforms.chat.analysis import Study
from tokenloom.transforms.chat.compiled import Moulds
from tokenloom.transforms.chat.content_check import strings_in
from tokenloom.transforms.chat.escaping import Disguise, unused_characters
from tokenloom.transforms.chat.message_style import THINK, Tools, with_reasoning_apart
from tokenloom.transforms.chat.probes import made_up_tools, shape_of
from tokenloom.transforms.chat.sandbox import Template
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.chat.turn_boundaries import Rendered, Span
from tokenloom.transforms.chat.turn_format import OTHER_TEMPLATE
from tokenloom.transforms.core.choices import SpecialTokens, TrainOn
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer


class ChatRenderer:
    """Raises `UsageError` for a template that is not Jinja."""

    def __init__(self, staged: StagedTokenizer, rules: Rules) -> None:
        now = datetime.fromisoformat(rules.date or date.today().isoformat())
        variables = {**staged.special_tokens_map, **rules.template_arguments}
        self._templates = {
            name: Template(source, variables, now)
            for name, source in staged.chat_templates.items()
            if name in ("default", "tool_use")
        }
        self._studies: dict[str, Study | Rejected] = {}
        self._tags = Tags(staged.control_strings, staged.added_strings)
        self._bos = staged.special_tokens_map.get("bos_token", "")
        self._eos = staged.special_tokens_map.get("eos_token", "")
        self._train_on, self._special_tokens = rules.train_on, rules.special_tokens

    def render(self, conversation: Conversation) -> list[Rendered]:
        """One row, or several where the template rewrites earlier turns. Raises `Rejected`."""
        messages = conversation.messages
        if conversation.tools is None and sum(map(len, messages)) == 2 * len(messages):
            texts = [message["content"] for message in messages]
            data = "\0".join(texts)
            if not self._tags.has_control_string(data) and (
                rows := self._moulds.rows(conversation, texts, data)
            ):
                return rows
        return self._render(conversation)

    def user_spans(self, conversation: Conversation, row: Rendered) -> list[Span]:
        """Where the users' contents stand in `row`, which `render(conversation)` gave, without the
        white space around them. Empty if the template does more than copy them."""
        study = self._study(conversation.tools)
        conversation = self._as_wanted(study, conversation)
        characters = unused_characters(row.text)
        opening, closing = next(characters), next(characters)
        messages = self._without_doubled_eos(study, conversation.messages)[: row.message_count]
        marked = [_bracketed(m, opening, closing) if m["role"] == "user" else m for m in messages]
        text = study.dialect.try_render(marked, conversation.tools)
        if not row.text.startswith(text.replace(opening, "").replace(closing, "")):
            return []
        found = re.finditer(f"{opening}[^{closing}]*{closing}", text)
        return [(span.start() - 2 * n, span.end() - 2 * n - 2) for n, span in enumerate(found)]

    @cached_property
    def _moulds(self) -> Moulds:
        return Moulds(self._study(None), self._render)

    def _render(self, conversation: Conversation) -> list[Rendered]:
        study = self._study(conversation.tools)
        conversation = self._as_wanted(study, conversation)
        data = _all_text(conversation.messages, conversation.tools)
        has_controls = self._tags.has_control_string(data)
        if has_controls:
            rows = self._rows_with_controls(study, conversation)
        else:
            rows = self._rows(study, conversation, data)
        for header in study.frame.headers if has_controls else study.plain_headers:
            if header in data:
                for row in rows:
                    row.templated_twice = True
        if self._train_on is TrainOn.ALL:
            rows[-1].trained = [(0, len(rows[-1].text))]
        return rows

    def _study(self, tools: Tools) -> Study:
        name = "tool_use" if tools is not None and "tool_use" in self._templates else "default"
        study = self._studies.get(name)
        if study is None:
            if name not in self._templates:
                detail = f'None of the tokenizer\'s chat templates is "default". {OTHER_TEMPLATE}'
                raise Rejected(Reason.TEMPLATE_ERROR, detail)
            needed = made_up_tools() if name == "tool_use" else None
            try:
                study = Study(self._templates[name], self._tags, needed, self._bos, self._eos)
            except Rejected as rejected:
                study = rejected
            self._studies[name] = study
        if isinstance(study, Rejected):
            raise Rejected(study.reason, study.detail)
        return study

    def _rows(self, study: Study, conversation: Conversation, data: str | None) -> list[Rendered]:
        """`data` is None where it holds live control strings, which could pass for landmarks."""
        messages, tools = conversation.messages, conversation.tools
        trained, untrained = self._trained_turns(conversation)
        shape = shape_of(messages, untrained)
        lesson = study.lesson(shape, bool(tools), _is_padded(messages))
        if lesson.refusal:
            raise Rejected(*lesson.refusal)
        is_safe = data is not None and not (
            lesson.hazards and any(hazard in data for hazard in lesson.hazards)
        )
        return study.rows(messages, tools, shape, trained, lesson.landmarks if is_safe else {})

    def _trained_turns(self, conversation: Conversation) -> tuple[list[int], list[int]]:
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

    def _rows_with_controls(self, study: Study, conversation: Conversation) -> list[Rendered]:
        messages, tools = (
            self._without_doubled_eos(study, conversation.messages),
            conversation.tools,
        )
        for at in self._trained_turns(conversation)[0]:
            text = messages[at]["content"].strip()
            if text in ("", self._eos) and "tool_calls" not in messages[at]:
                raise Rejected(Reason.EMPTY_ANSWER, "An assistant turn holds nothing but EOS.")
        if self._special_tokens is SpecialTokens.PARSE:
            rows = self._live_rows(study, Conversation(messages, tools, conversation.untrained))
        else:
            rows = self._disguised_rows(
                study, Conversation(messages, tools, conversation.untrained)
            )
        for row in rows:
            row.has_control_strings = True
        return rows

    def _live_rows(self, study: Study, conversation: Conversation) -> list[Rendered]:
        data = _all_text(conversation.messages, conversation.tools)
        return self._rows(
            study, conversation, None if self._tags.has_control_string(data) else data
        )

    def _disguised_rows(self, study: Study, conversation: Conversation) -> list[Rendered]:
        messages, tools = conversation.messages, conversation.tools
        is_auto = self._special_tokens is SpecialTokens.AUTO
        disguise = Disguise(
            self._tags.control,
            _all_text(messages, tools) + study.dialect.template.source,
            markers=study.markers if is_auto else (),
            ending=self._eos if is_auto and self._eos not in study.frame.stop else "",
        )
        hidden = [disguise.message(message) for message in messages]
        rows = self._live_rows(
            study, Conversation(hidden, disguise.value(tools), conversation.untrained)
        )
        for row in rows:
            disguise.lift(row)
        return rows

    def _as_wanted(self, study: Study, conversation: Conversation) -> Conversation:
        if not study.wants_reasoning_apart or (
            self._special_tokens is SpecialTokens.TEXT and self._tags.has_control_string(THINK)
        ):
            return conversation
        messages = list(map(with_reasoning_apart, conversation.messages))
        return Conversation(messages, conversation.tools, conversation.untrained)

    def _without_doubled_eos(self, study: Study, messages: list[Message]) -> list[Message]:
        """An answer's own EOS gives way to the one that the template writes after it."""
        eos = self._eos
        if self._special_tokens is SpecialTokens.TEXT or not (eos and eos in study.frame.stop):
            return messages
        return [
            {**message, "content": message["content"].rstrip().removesuffix(eos)}
            if message["role"] == "assistant" and message["content"].rstrip().endswith(eos)
            else message
            for message in messages
        ]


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


def _bracketed(message: Message, opening: str, closing: str) -> Message:
    core = message["content"].strip()
    marked = message["content"].replace(core, opening + core + closing, 1)
    return {**message, "content": marked} if core else message
