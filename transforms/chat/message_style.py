"""The spelling of messages that a template expects, which is found by rendering probes.

For example, one wants a tool call's arguments as an object and another as a JSON string.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenloom.transforms.chat.probes import ARGUMENT, placeholder, probe_messages, probe_tools
from tokenloom.transforms.chat.sandbox import Template, TemplateStopped
from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Rejected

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

    def render(self, messages: Sequence[Message], tools: Tools, prompt: bool = False) -> str:
        """`prompt` adds the generation prompt."""
        if tools is None and self.needs_tool_list:
            tools = []
        if self.content_as_parts or self.needs_reasoning or max(map(len, messages), default=0) > 2:
            return self.template.render([self._spell(m) for m in messages], tools, prompt)
        return self.template.render(messages, tools, prompt)

    def try_render(self, messages: Sequence[Message], tools: Tools, prompt: bool = False) -> str:
        """Empty where the template fails."""
        try:
            return self.render(messages, tools, prompt)
        except TemplateStopped:
            raise
        except Rejected:
            return ""

    def _spell(self, message: Message) -> dict[str, Any]:
        spelled: dict[str, Any] = dict(message)
        if "reasoning_content" in message:
            spelled["thinking"] = message["reasoning_content"]
        elif self.needs_reasoning and message["role"] == "assistant":
            spelled["reasoning_content"] = ""
        if self.content_as_parts:
            spelled["content"] = [{"type": "text", "text": message["content"]}]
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
_INLINE = re.compile(rf"\s*{THINK}(.*?){THOUGHT}\s*", re.S)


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


def with_reasoning_apart(message: Message) -> Message:
    r"""
    >>> with_reasoning_apart({"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."})
    {'role': 'assistant', 'content': 'Yes.', 'reasoning_content': 'Hm.'}
    """
    if message["role"] != "assistant" or "reasoning_content" in message:
        return message
    if not (found := _INLINE.match(message["content"])):
        return message
    apart: Message = {**message, "content": message["content"][found.end() :]}
    if reasoning := found[1].strip():
        apart["reasoning_content"] = reasoning
    return apart
