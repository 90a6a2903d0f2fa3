"""The content of one message: text, or parts as OpenAI, Anthropic and Gemini write them."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Reading
from tokenloom.transforms.normalize.messages.marks import MARKS, Range, take_mark
from tokenloom.transforms.normalize.messages.tools import read_calls
from tokenloom.transforms.normalize.unused import media_reject, names_media
from tokenloom.transforms.normalize.values import (
    as_boolean,
    as_structure,
    as_text,
    folded_keys,
    is_blank,
    listed,
    quoted,
    snake_case,
    take,
)

_ATTACHMENTS = frozenset({"file", "input_file", "document", "inline_data", "file_data"})
# Narrower than `names_media`: in a tool's result, {"type": "photo"} is data.
_MEDIA_PART = re.compile(r"(input_)?(image|audio|video)(s|_urls?)?")
_TEXT = frozenset({"text", "input_text", "output_text", "refusal"})
_REASONING = frozenset({"reasoning", "thinking", "reasoning_text", "summary_text"})
_CALLS = frozenset({"tool_call", "function_call", "tool_use"})
_RESULTS = frozenset({"tool_result", "function_response"})
_PAYLOADS = ("text", "value", "content")
# With these beside its text, an object is still a part and not data.
_ANNOTATIONS = MARKS | {"type", "cache_control", "citations", "thought", "thought_signature"}


@dataclass(slots=True)
class MessageContent:
    text: str = ""
    reasoning: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)
    # Anthropic and Gemini put the tools' messages inside the user's.
    results: list[Message] = field(default_factory=list)
    # The parts of `text` that are marked as not trained.
    untrained: list[Range] = field(default_factory=list)
    # The marks of its parts that are reasoning or calls.
    other_marks: set[bool] = field(default_factory=set)


def read_content(value: Any, role: str, path: str, reading: Reading) -> MessageContent:
    """Parts are joined with nothing between them."""
    if not isinstance(value, list | dict):
        return MessageContent("" if value is None else as_text(value, path))
    content = MessageContent()
    parts = value if isinstance(value, list) else [value]
    if len(parts) > 1 and not any(isinstance(part, dict) for part in parts):
        raise _holds_data(path, "a list of values")
    for given in parts:
        part = folded_keys(given) if isinstance(given, dict) else {"text": given}
        _add_part(content, part, role, f"{path}[]", reading)
    return content


def _add_part(
    content: MessageContent, part: dict[str, Any], role: str, path: str, reading: Reading
) -> None:
    kind = snake_case(str(part.pop("type"))) if "type" in part else _kind_by_keys(part, path)
    is_trained = MARKS.isdisjoint(part) or take_mark(part, role, path, reading)
    if kind in _TEXT and not ("thought" in part and as_boolean(part.pop("thought"))):
        start = len(content.text)
        content.text += _take_text(part, kind, path)
        if not is_trained:
            content.untrained.append((start, len(content.text)))
    elif kind in _TEXT or kind in _REASONING:
        content.reasoning += _take_text(part, kind, path)
        content.other_marks.add(is_trained)
    elif kind in _CALLS:
        name, call = take(part, kind, *_PAYLOADS)
        content.calls += read_calls(call or part, f"{path}.{name}" if call else path, reading)
        content.other_marks.add(is_trained)
        part = part if call else {}
    elif kind in _RESULTS:
        content.results.append(_take_result(part, path, reading))
    elif kind == "redacted_thinking":
        part = {kind: True}
    elif _is_media(kind):
        raise media_reject(kind, path)
    else:
        raise Rejected(
            Reason.INVALID_FIELD,
            f"{quoted(path)} has a part of the unknown type {quoted(kind)}. "
            "The known ones are text, reasoning, tool_call and tool_result.",
        )
    if part:
        reading.unused.add_leftovers(part, path)


def _take_text(part: dict[str, Any], kind: str, path: str) -> str:
    """A table gives each part the keys of all, so an empty one may stand before the text."""
    names = [name for name in (kind, *_PAYLOADS) if name in part]
    name = next((name for name in names if part[name] != ""), names[0] if names else "")
    return as_text(part.pop(name, None), path)


def _take_result(part: dict[str, Any], path: str, reading: Reading) -> Message:
    """Anthropic's is the part itself. Gemini's is under a key."""
    keys = part
    if "function_response" in part:
        path += ".function_response"
        inner = as_structure(part.pop("function_response"), path)
        keys = folded_keys(inner) if isinstance(inner, dict) else {"response": inner}
    name = next((name for name in ("response", "output", *_PAYLOADS) if name in keys), "content")
    text = read_tool_result(keys.pop(name, None), f"{path}.{name}", reading).text
    message: Message = {"role": "tool", "content": text}
    take_identity(keys, message, path, "tool_use_id", "tool_call_id", "id")
    if keys is not part:
        reading.unused.add_leftovers(keys, path)
    return message


def take_identity(keys: dict[str, Any], message: Message, path: str, *id_keys: str) -> None:
    """Moves the name of the speaker or tool, and the id of the call that is answered."""
    if not is_blank(call_id := take(keys, *id_keys)[1]):
        message["tool_call_id"] = as_text(call_id, path)
    if not is_blank(name := keys.pop("name", None)):
        message["name"] = as_text(name, path)


def read_tool_result(value: Any, path: str, reading: Reading) -> MessageContent:
    """A result that is data, not parts, becomes its JSON."""
    if isinstance(value, list | dict) and not _is_parts(value):
        return MessageContent(json.dumps(value, ensure_ascii=False, default=str))
    return read_content(value, "tool", path, reading)


def _is_parts(value: Any) -> bool:
    if not (value and isinstance(value, list) and all(isinstance(part, dict) for part in value)):
        return False
    return all(_is_part(folded_keys(part)) for part in value)


def _is_part(part: dict[str, Any]) -> bool:
    kind = snake_case(str(part.get("type")))
    is_text = kind in _TEXT and len(part.keys() - _ANNOTATIONS) == 1
    return is_text or kind == "tool_result" or _MEDIA_PART.fullmatch(kind) is not None


def _is_media(kind: str) -> bool:
    return kind in _ATTACHMENTS or names_media(kind)


def _kind_by_keys(part: dict[str, Any], path: str) -> str:
    filled = [key for key, value in part.items() if key not in _ANNOTATIONS and not is_blank(value)]
    for key in filled:
        if key in ("function_call", "function_response") or _is_media(key):
            return key
    # Under Gemini's "parts", an object is never data.
    is_text = "text" in part and path.endswith(".parts[]")
    if not is_text and (len(filled) > 1 or (filled and filled[0] not in _PAYLOADS)):
        raise _holds_data(path, f"an object with {listed(filled)}")
    return "text"


def _holds_data(path: str, what: str) -> Rejected:
    return Rejected(
        Reason.INVALID_FIELD,
        f"{quoted(path)} holds {what}, which is neither text nor typed parts. "
        "To train on it as JSON, store it in a string.",
    )
