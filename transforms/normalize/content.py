"""The content of one message, which may be a list of typed parts."""

import json
import re
from typing import Any, NamedTuple

from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.tools import read_calls
from tokenloom.transforms.normalize.values import (
    as_text,
    fold,
    folded_keys,
    is_blank,
    listed,
    quoted,
)

MEDIA = re.compile(r"(input_)?(image|audio|video)(s|_urls?)?")
_ATTACHMENTS = frozenset({"file", "input_file", "document"})
_TEXT = frozenset({"text", "input_text", "output_text", "refusal"})
_PAYLOADS = ("text", "value", "content")
_REASONING = frozenset({"reasoning", "thinking"})
_CALLS = frozenset({"tool_call", "function_call", "tool_use"})


class MessageContent(NamedTuple):
    text: str
    reasoning: str
    calls: list[dict[str, Any]]


def media_reject(field: str, kind: str, remedy: str = "") -> Rejected:
    detail = f"{quoted(field)} holds media ({quoted(kind)}), and only text can be tokenized."
    return Rejected(Reason.UNSUPPORTED_MEDIA, detail + remedy)


def read_content(value: Any, field: str) -> MessageContent:
    """
    >>> read_content([{"type": "reasoning", "value": "Hm."}, {"type": "text", "text": "No."}], "m")
    MessageContent(text='No.', reasoning='Hm.', calls=[])
    """
    if not isinstance(value, list | dict):
        return MessageContent("" if value is None else as_text(value, field), "", [])
    text, reasoning, calls = "", "", []
    parts = value if isinstance(value, list) else [value]
    if len(parts) > 1 and not any(isinstance(part, dict) for part in parts):
        raise _holds_data(field, "a list of values")
    for given in parts:
        part = folded_keys(given) if isinstance(given, dict) else {"text": given}
        kind = _kind(part, field)
        if kind in _TEXT:
            text += as_text(_payload(part, kind), field)
        elif kind in _REASONING:
            reasoning += as_text(_payload(part, kind), field)
        elif kind in _CALLS:
            calls += read_calls(_payload(part, kind) or part, field)
        elif _is_media(kind):
            raise media_reject(field, kind)
        else:
            raise Rejected(
                Reason.INVALID_FIELD,
                f"A message in {quoted(field)} has a part of the unknown type {quoted(kind)}. "
                "The known ones are text, reasoning and tool_call.",
            )
    return MessageContent(text, reasoning, calls)


def read_tool_result(value: Any, field: str) -> MessageContent:
    """A result that is data, not parts, becomes its JSON."""
    if isinstance(value, list | dict) and not _is_parts(value):
        return MessageContent(json.dumps(value, ensure_ascii=False, default=str), "", [])
    return read_content(value, field)


def _is_parts(value: Any) -> bool:
    if not (value and isinstance(value, list) and all(isinstance(part, dict) for part in value)):
        return False
    parts = [folded_keys(part) for part in value]
    kinds = [fold(part.get("type")) for part in parts]
    return all(
        MEDIA.fullmatch(kind) or (kind in _TEXT and len(part) == 2)
        for kind, part in zip(kinds, parts, strict=True)
    )


def _is_media(kind: str) -> bool:
    return kind in _ATTACHMENTS or MEDIA.fullmatch(kind) is not None


def _kind(part: dict[str, Any], field: str) -> str:
    if "type" in part:
        return fold(part["type"])
    filled = [key for key, value in part.items() if not is_blank(value)]
    if media := next(filter(_is_media, filled), None):
        return media
    if len(filled) > 1 or (filled and filled[0] not in _PAYLOADS):
        raise _holds_data(field, f"an object with {listed(filled)}")
    return "text"


def _holds_data(field: str, what: str) -> Rejected:
    return Rejected(
        Reason.INVALID_FIELD,
        f"A message in {quoted(field)} holds {what}, which is neither text nor typed parts. "
        "To train on it as JSON, store it in a string.",
    )


def _payload(part: dict[str, Any], kind: str) -> Any:
    return next((part[key] for key in (kind, *_PAYLOADS) if key in part), None)
