"""The content of a message: text, or parts as OpenAI, Anthropic, Gemini or Bedrock has them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.records import Message, Weight
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Reading
from tokenloom.transforms.normalize.messages.marks import MARKS, Range, merged, take_weight
from tokenloom.transforms.normalize.messages.tools import read_calls
from tokenloom.transforms.normalize.unused import media_reject, names_media
from tokenloom.transforms.normalize.values import (
    as_boolean,
    as_optional_text,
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
# Gemini and Bedrock give a part no type, but one key that names it.
_NAMED_BY_KEY = _CALLS | _RESULTS | {"reasoning_content", "cache_point", "json"}
# Other spellings of a result's "tool_call_id" and "name".
_ANSWERED_CALL = ("tool_use_id", "call_id", "tool_id")
_ANSWERING_TOOL = ("tool_name", "function_name")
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
    # Those of its other parts that are not 1.
    weights: list[Weight] = field(default_factory=list)

    def add_text(self, text: str, weight: float) -> None:
        bounds = len(self.text), len(self.text) + len(text)
        self.text += text
        if not weight:
            self.untrained.append(bounds)
        elif weight != 1 and text.strip():
            self.weights.append(Weight(weight, Kind.ANSWER, *bounds))

    def add_reasoning(self, text: str, weight: float = 1.0) -> None:
        start, self.reasoning = len(self.reasoning), self.reasoning + text
        if weight != 1 and text.strip():
            self.weights.append(Weight(weight, Kind.REASONING, start, len(self.reasoning)))

    def add_as_reasoning(self, parts: "MessageContent") -> None:
        """Adds the reasoning and then the text of `parts`, each with its weights."""
        masks = [Weight(0.0, Kind.ANSWER, *each) for each in parts.untrained]
        for kind, text in (Kind.REASONING, parts.reasoning), (Kind.ANSWER, parts.text):
            own = [
                it._replace(kind=Kind.REASONING) for it in parts.weights + masks if it.kind is kind
            ]
            self.weights += shifted(own, reasoning=len(self.reasoning))
            self.reasoning += text

    def add_calls(self, value: Any, path: str, reading: Reading, weight: float = 1.0) -> None:
        calls, own = read_calls(value, path, reading)
        if own or weight != 1:
            weights = (weight * own.get(number, 1.0) for number in range(len(calls)))
            numbered = enumerate(weights, start=len(self.calls))
            self.weights += [Weight(it, Kind.TOOL_CALLS, n, n + 1) for n, it in numbered if it != 1]
        self.calls += calls

    def is_all_masked(self) -> bool:
        """Whether it has parts, and each has the weight 0."""
        sizes = {Kind.REASONING: len(self.reasoning), Kind.TOOL_CALLS: len(self.calls)}
        masked = [
            merged([(it.start, it.end) for it in self.weights if it.kind is kind and not it.value])
            for kind in sizes
        ]
        count = sum(
            end - start for each in (merged(self.untrained), *masked) for start, end in each
        )
        return bool(self.untrained or count) and count >= len(self.text) + sum(sizes.values())


def shifted(weights: Sequence[Weight], reasoning: int = 0, calls: int = 0) -> list[Weight]:
    """The weights, once so many characters of reasoning and so many calls stand before theirs."""
    steps = {Kind.REASONING: reasoning, Kind.TOOL_CALLS: calls, Kind.ANSWER: 0, None: 0}
    return [
        it._replace(start=it.start + steps[it.kind], end=it.end + steps[it.kind]) for it in weights
    ]


def read_content(value: Any, role: str, path: str, reading: Reading) -> MessageContent:
    """The text, reasoning, calls and images in a message's content.

    Parts are joined with nothing between them.
    """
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
    weight = 1.0 if MARKS.isdisjoint(part) else take_weight(part, role, path, reading)
    if kind in _TEXT and not ("thought" in part and as_boolean(part.pop("thought"))):
        content.add_text(_take_text(part, kind, path), weight)
    elif kind in _TEXT or kind in _REASONING:
        content.add_reasoning(_take_text(part, kind, path), weight)
    elif kind == "reasoning_content":
        content.add_reasoning(_take_bedrock_reasoning(part, f"{path}.{kind}", reading), weight)
    elif kind == "json" and role == "tool":
        content.text += _as_json(part.pop(kind, None))
    elif kind in _CALLS:
        name, call = take(part, kind, *_PAYLOADS)
        content.add_calls(call or part, f"{path}.{name}" if call else path, reading, weight)
        part = part if call else {}
    elif kind in _RESULTS:
        content.results.append(_take_result(part, kind, path, reading))
    elif kind in ("redacted_thinking", "cache_point"):
        part = {kind: True}
    elif _is_media(kind) and reading.images:
        content.text += reading.images.take_part(part, kind, path)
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


def _take_bedrock_reasoning(part: dict[str, Any], path: str, reading: Reading) -> str:
    """From {"reasoningContent": {"reasoningText": {"text": ..., "signature": ...}}}."""
    value = part.pop("reasoning_content", None)
    for key in ("reasoning_text", "text"):
        if isinstance(value, dict):
            keys = folded_keys(value)
            value = keys.pop(key, None)
            reading.unused.add_leftovers(dict.fromkeys(keys, True), path)
            path += f".{key}"
    return as_optional_text(value, path)


def _take_result(part: dict[str, Any], kind: str, path: str, reading: Reading) -> Message:
    """The tool's message in a result part.

    Anthropic's is the part itself. Gemini's and Bedrock's are under a key.
    """
    keys = part
    if kind in part:
        path += f".{kind}"
        inner = as_structure(part.pop(kind), path)
        keys = folded_keys(inner) if isinstance(inner, dict) else {"response": inner}
    name = next((name for name in ("response", "output", *_PAYLOADS) if name in keys), "content")
    value, place = keys.pop(name, None), f"{path}.{name}"
    if kind == "tool_result" and keys is not part and isinstance(value, list):
        text = read_content(value, "tool", place, reading).text
    else:
        text = read_tool_result(value, place, reading).text
    message: Message = {"role": "tool", "content": text}
    take_identity(keys, message, path, "id")
    if keys is not part:
        reading.unused.add_leftovers(keys, path)
    return message


def take_identity(keys: dict[str, Any], message: Message, path: str, *id_keys: str) -> None:
    """Moves the name of the speaker or tool, and the id of the call that is answered."""
    is_result = message["role"] == "tool"
    id_keys = ("tool_call_id", *(_ANSWERED_CALL if is_result else ()), *id_keys)
    if not is_blank(call_id := take(keys, *id_keys)[1]):
        message["tool_call_id"] = as_text(call_id, path)
    if not is_blank(name := take(keys, "name", *(_ANSWERING_TOOL if is_result else ()))[1]):
        message["name"] = as_text(name, path)


def read_tool_result(value: Any, path: str, reading: Reading) -> MessageContent:
    """A result that is data, not parts, becomes its JSON."""
    if isinstance(value, list | dict) and not _is_parts(value):
        return MessageContent(_as_json(value))
    return read_content(value, "tool", path, reading)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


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
        if key in _NAMED_BY_KEY or _is_media(key):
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
