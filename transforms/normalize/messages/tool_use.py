"""Fits a conversation's tool calls and results to its tools and to the chat template."""

import functools
import json
import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.normalize.layout import Reading
from tokenloom.transforms.normalize.messages.pairing import with_results_paired
from tokenloom.transforms.normalize.messages.schemas import may_hold_null, unpadded_arguments
from tokenloom.transforms.normalize.messages.tools import read_calls
from tokenloom.transforms.normalize.values import unpacked

# Hermes' data sets write calls and results into the text, between these tags.
_CALL, _RESULT = "tool_call", "tool_response"
_LONGEST_NAME = 60
# Begins the code of a counter, which the name of the tool ends.
UNDEFINED_TOOL = "undefined_tool:"
_parsed = functools.lru_cache(maxsize=64)(json.loads)


def with_tool_use_fitted(chat: Conversation, reading: Reading) -> Conversation:
    """A conversation without tools gets those of `--tools`."""
    template = reading.shaping.template
    if chat.tools is None and reading.shaping.tools and not _defines_tools(chat):
        chat = replace(chat, tools=_parsed(reading.shaping.tools))
    elif chat.tools is None:
        for message in chat.messages:
            if message["role"] == "tool" or "tool_calls" in message:
                break
        else:
            return chat
    if template.shows_calls:
        chat = _without_tags(chat, reading)
    if not (calls := [call for m in chat.messages for call in m.get("tool_calls", ())]):
        return chat
    schemas = _schemas(chat.tools or [])
    _count_undefined(chat, calls, schemas, reading)
    if schemas and may_hold_null(calls):
        chat = replace(chat, messages=[_unpadded(message, schemas) for message in chat.messages])
    return with_results_paired(chat, template, schemas) if template.shows_calls else chat


def _defines_tools(chat: Conversation) -> bool:
    """Whether its first turn has definitions under a key of the template's own, as in Olmo 3."""
    return any(unpacked(it.get(key)) for it in chat.messages[:1] for key in ("tools", "functions"))


def _schemas(tools: list[dict[str, Any]]) -> dict[str, Any]:
    """The parameters of each tool, by its name. A provider's own tool has only a type."""
    functions = (it if isinstance(it := tool.get("function"), dict) else tool for tool in tools)
    return {str(it.get("name") or it.get("type")): it.get("parameters") for it in functions}


def _count_undefined(
    chat: Conversation, calls: list[dict[str, Any]], schemas: dict[str, Any], reading: Reading
) -> None:
    """A system prompt that names a tool may be its definition."""
    first = chat.messages[0]
    for call in calls:
        name = call["function"]["name"]
        if name not in schemas and not (first["role"] == "system" and name in str(first)):
            if schemas:
                reading.counted.add(UNDEFINED_TOOL + name[:_LONGEST_NAME])
            elif reading.shaping.template.shows_tools:
                reading.counted.add("calls_without_tools")
            return


def _unpadded(message: Message, schemas: dict[str, Any]) -> Message:
    def unpadded(function: dict[str, Any]) -> dict[str, Any]:
        schema = schemas.get(function["name"])
        return {**function, "arguments": unpadded_arguments(function["arguments"], schema)}

    calls = [{**it, "function": unpadded(it["function"])} for it in message.get("tool_calls", ())]
    return {**message, "tool_calls": calls} if calls else message


def _without_tags(chat: Conversation, reading: Reading) -> Conversation:
    """Tagged calls become calls where the template announces the tools, and with them its own way
    to call one. Tagged results lose their tags then, and wherever it would write them again."""
    own_tag = reading.shaping.template.result_tag
    is_announced = chat.tools is not None
    has_ranges = chat.untrained_ranges or any(it.kind is Kind.ANSWER for it in chat.weights)
    positions: list[int] = []
    messages: list[Message] = []
    is_changed = False
    for at, message in enumerate(chat.messages):
        read = None
        if message["role"] == "tool":
            for tag in filter(None, {own_tag, _RESULT if is_announced else ""}):
                if f"</{tag}>" in message["content"]:
                    read = read or _tagged_results(message, tag)
        elif f"</{_CALL}>" in message["content"] and not has_ranges:
            has_calls = is_announced or "tool_calls" in message
            read = _tagged_calls(message, reading) if has_calls else None
        is_changed |= read is not None
        for each in read or [message]:
            positions.append(at)
            messages.append(each)
    return replace(chat.select(positions), messages=messages) if is_changed else chat


def _tagged_results(message: Message, tag: str) -> list[Message] | None:
    before, results = _tagged(message["content"], tag)
    return [{**message, "content": it} for it in results] if results and not before else None


def _tagged_calls(message: Message, reading: Reading) -> list[Message] | None:
    before, texts = _tagged(message["content"], _CALL)
    if texts and message["role"] == "assistant":
        with suppress(Rejected):  # Tags around anything but a call are text.
            calls, _ = read_calls(texts, _CALL, reading)
            # A server's log may keep the text beside the calls that were parsed from it.
            own = message.get("tool_calls", calls)
            if [it["function"] for it in own] == [it["function"] for it in calls]:
                return [{**message, "content": before, "tool_calls": own}]
    return None


def _tagged(text: str, tag: str) -> tuple[str, list[str]]:
    """The text before the first tag, and what each holds, if the text ends with them alone.

    >>> _tagged("Hm. <a>1</a> <a> 2 </a>", "a"), _tagged("<a>1</a> or so", "a")
    (('Hm.', ['1', '2']), ('', []))
    """
    before, *pieces = re.split(f"</?{tag}>", text)
    inside, between = pieces[::2], pieces[1::2]
    if text.count(f"<{tag}>") != len(between) or len(inside) != len(between):
        return "", []
    return ("", []) if "".join(between).strip() else (before.rstrip(), [*map(str.strip, inside)])
