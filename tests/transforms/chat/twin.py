"""The slow, plain twin of `ChatRenderer`: `apply_chat_template` on every prefix.

Unlike the renderer, it is simply told the quirks of each stock template.
"""

import json
import os
import re
from contextlib import suppress
from typing import NamedTuple

from jinja2 import TemplateError

from tests.templates import source
from tests.transforms.chat.chats import tokenizer

WANTS_PARTS = ("idefics", "llava", "smolvlm")
WANTS_STRING_ARGUMENTS = re.compile(r"deepseekv3(_v[2456])?")
WANTS_REASONING_APART = ("deepseekv4", "laguna_v3", "laguna_v4", "qwen3_8")
TELLS_NULL_FROM_EMPTY = ("inkling", "lfm2_2_5_vl_v2")
OPENINGS_AFTER_OTHER_HISTORY = {
    "lfm2_v3": "",
    "lfm2_2_5_v4": "",
    "lfm2_2_5_vl_v2": "",
    "gptoss": "<|channel|>final<|message|>",
}
TRAILERS = {
    "phi3": "<|im_end|>",
    "phi3_5": "<|im_end|>",
    "phi4_mini": "<|im_end|>",
    "phi4_mini_reasoning": "<|im_end|>",
    "llama3_1_v2": "<|start_header_id|>assistant<|end_header_id|>",
}


class Row(NamedTuple):
    text: str
    trained: list
    message_count: int


def spelled(name, message):
    message = dict(message)
    if name.startswith(WANTS_REASONING_APART) and message["content"].startswith("<think>"):
        reasoning, answer = message["content"].removeprefix("<think>").split("</think>")
        message |= {"reasoning_content": reasoning.strip(), "content": answer.lstrip()}
    if name.startswith(WANTS_PARTS):
        message["content"] = [{"type": "text", "text": message["content"]}]
    if "tool_calls" in message and not message["content"] and name in TELLS_NULL_FROM_EMPTY:
        message["content"] = None
    if "tool_calls" in message and WANTS_STRING_ARGUMENTS.fullmatch(name):
        message["tool_calls"] = json.loads(json.dumps(message["tool_calls"]))
        for function in (call["function"] for call in message["tool_calls"]):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return message


class Twin:
    def __init__(self, name, **arguments):
        self.name = name
        self.arguments = {"chat_template": source(name), **arguments}

    def apply(self, messages, tools, **options):
        messages = [spelled(self.name, message) for message in messages]
        return tokenizer().apply_chat_template(messages, tools, **self.arguments | options)

    def text(self, messages, tools, **options):
        return self.apply(messages, tools, tokenize=False, **options)

    def added_stop(self, answer):
        if not self.name.startswith("glm"):
            return ""
        return "<|observation|>" if "tool_calls" in answer else "<|user|>"

    def prompt(self, messages, tools):
        """Some templates drop earlier reasoning only once an answer follows it."""
        opening = OPENINGS_AFTER_OTHER_HISTORY.get(self.name)
        if opening is None or (self.name == "gptoss" and "tool_calls" in messages[-1]):
            return self.text(messages[:-1], tools, add_generation_prompt=True)
        stand_in = self.text([*messages[:-1], {"role": "assistant", "content": "§"}], tools)
        return stand_in[: stand_in.rindex(f"{opening}§")]

    def alone(self, messages, tools):
        """The text that ends with the last message, and that message's span."""
        text = self.text(messages, tools) + self.added_stop(messages[-1])
        end = len(text.rstrip().removesuffix(TRAILERS.get(self.name, "")).rstrip())
        prompt = self.prompt(messages, tools)
        shared = os.path.commonprefix([prompt, text])  # noqa: RUF071
        if shared != prompt:
            shared = re.sub(r"<[^<>\s]*\Z", "", shared)
        return text, (len(shared), end)

    def rows(self, conversation):
        messages, tools = conversation.messages, conversation.tools
        rows = [Row("", [], 0)]
        with suppress(TemplateError):
            rows = [Row(self.text(messages, tools), [], len(messages))]
        for turn in reversed(range(len(messages))):
            if messages[turn]["role"] == "assistant" and turn not in conversation.untrained:
                text, span = self.alone(messages[: turn + 1], tools)
                if not rows[0].text.startswith(text[: span[1]]):
                    rows.insert(0, Row(text, [], turn + 1))
                rows[0].trained.insert(0, span)
        return [row for row in rows if row.trained]
