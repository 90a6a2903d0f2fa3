"""The spelling of messages that a template expects, which is found by rendering probes.

For example, one wants a tool call's arguments as an object and another as a JSON string.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tokenloom.transforms.chat.probes import ARGUMENT, placeholder, probe_messages, probe_tools
from tokenloom.transforms.chat.sandbox import Template, TemplateStopped
from tokenloom.transforms.chat.sandbox.tool_lists import LoopCache
from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.images.messages import parts_of

Tools = Sequence[dict[str, Any]] | None


@dataclass(frozen=True, slots=True)
class MessageStyle:
    template: Template
    content_as_parts: bool = False
    arguments_as_string: bool = False
    # A turn with tool calls and no text has no "content" key, as when transformers is given null.
    omits_empty_content: bool = False
    # It loops over `tools` without asking whether there are any.
    needs_tool_list: bool = False
    # Every assistant turn must have reasoning, if only an empty one.
    needs_reasoning: bool = False
    # For probes alone: those of different shapes share most of their beginnings.
    cache: LoopCache | None = field(default=None, compare=False)

    def render(self, messages: Sequence[Message], tools: Tools, prompt: bool = False) -> str:
        """The chat's text under the template. `prompt` adds the generation prompt."""
        if self.cache is None:
            return self._render(messages, tools, prompt)
        if known := self.cache.get(key := self.cache.key(messages, tools, prompt)):
            return known.pieces[0]
        self.cache.keep(key, [text := self._render(messages, tools, prompt)], 0)
        return text

    def _render(self, messages: Sequence[Message], tools: Tools, prompt: bool) -> str:
        if tools is None and self.needs_tool_list:
            tools = []
        if self.content_as_parts or self.needs_reasoning:
            spelled: list[Any] = list(map(self.spell, messages))
        else:
            spelled = [it if len(it) == 2 else self.spell(it) for it in messages]
        return self.template.render(spelled, tools, prompt)

    def try_render(self, messages: Sequence[Message], tools: Tools, prompt: bool = False) -> str:
        """Empty where the template fails."""
        try:
            return self.render(messages, tools, prompt)
        except TemplateStopped:
            raise
        except Rejected:
            return ""

    def spell(self, message: Message) -> dict[str, Any]:
        spelled: dict[str, Any] = dict(message)
        if "reasoning_content" in message:
            spelled["thinking"] = message["reasoning_content"]
        elif self.needs_reasoning and message["role"] == "assistant":
            spelled["reasoning_content"] = ""
        if spelled.pop("media", None) or self.content_as_parts:
            spelled["content"] = parts_of(message)
        if "tool_calls" in message:
            if self.arguments_as_string:
                spelled["tool_calls"] = [_with_string_arguments(c) for c in message["tool_calls"]]
            if self.omits_empty_content and not message["content"]:
                del spelled["content"]
        return spelled


def _with_string_arguments(call: dict[str, Any]) -> dict[str, Any]:
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {**call, "function": {**call["function"], "arguments": arguments}}


def find_message_style(template: Template) -> MessageStyle:
    plain = MessageStyle(template)
    styles = (
        plain,
        replace(plain, content_as_parts=True),
        replace(plain, needs_tool_list=True),
        replace(plain, needs_reasoning=True),
    )
    base = next(filter(_shows_content, styles), plain)
    for as_string in (False, True):
        keeping = replace(base, arguments_as_string=as_string)
        omitting = replace(keeping, omits_empty_content=True)
        kept, omitted = _rendered_call(keeping), _rendered_call(omitting)
        # Null is the usual spelling, so it decides where the two differ.
        if omitted and omitted != kept:
            return omitting
        if kept:
            return keeping
    return base


def _shows_content(style: MessageStyle) -> bool:
    text = style.try_render(probe_messages(("user", "assistant")), None)
    is_shown = placeholder("text", 0) in text and placeholder("text", 1) in text
    return is_shown and "[{'type'" not in text


def _rendered_call(style: MessageStyle) -> str:
    """Empty if the arguments are missing, printed as a Python dict, or encoded twice."""
    messages = probe_messages(("user", "assistant empty call id"))
    text = style.try_render(messages, probe_tools())
    is_garbled = f"{{'{ARGUMENT}'" in text or f'\\"{ARGUMENT}' in text
    return text if placeholder("value", 2) in text and not is_garbled else ""


THINK, THOUGHT = "<think>", "</think>"
# Where the generation prompt has the opening tag, a logged answer has only the closing one.
_INLINE = re.compile(rf"\s*+(?:{THINK}|(?!.*?{THINK}))(.*?){THOUGHT}\s*", re.S)


def wants_reasoning_apart(style: MessageStyle, tools: Tools) -> bool:
    """Whether it would close an empty block of its own, and then copy the answer's after that."""
    request, thought = placeholder("text", 0), placeholder("thought", 1)
    messages: list[Message] = [
        {"role": "user", "content": request},
        {"role": "assistant", "content": f"{THINK}\n{thought}\n{THOUGHT}\n\nYes."},
    ]
    turn = style.try_render(messages, tools).rpartition(request)[2]
    before, shown, _ = turn.partition(thought)
    return bool(shown) and THOUGHT in before


def omits_opening_tag(style: MessageStyle, tools: Tools) -> bool:
    """Whether it writes both tags around a field of reasoning, but copies an answer that has only
    the closing one as it is."""
    request, thought = probe_messages(("user",))[0], placeholder("thought", 1)
    inline: Message = {"role": "assistant", "content": f"{thought}\n{THOUGHT}\n\nYes."}

    def is_opened(answer: Message) -> bool | None:
        turn = style.try_render([request, answer], tools).rpartition(request["content"])[2]
        return THINK in turn.partition(thought)[0] if thought in turn else None

    return is_opened(inline) is False and bool(is_opened(with_reasoning_apart(inline)))


def with_reasoning_apart(message: Message) -> Message:
    r"""
    >>> with_reasoning_apart({"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."})
    {'role': 'assistant', 'content': 'Yes.', 'reasoning_content': 'Hm.'}
    """
    if message["role"] != "assistant" or "reasoning_content" in message:
        return message
    if THOUGHT not in message["content"] or not (found := _INLINE.match(message["content"])):
        return message
    apart: Message = {**message, "content": message["content"][found.end() :]}
    if reasoning := found[1].strip():
        apart["reasoning_content"] = reasoning
    return apart
