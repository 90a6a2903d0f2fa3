"""A list of items to a conversation. An item is a message, a pair of turns, or a piece of one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Reading
from tokenloom.transforms.normalize.messages.content import (
    MessageContent,
    read_content,
    read_tool_result,
    take_identity,
)
from tokenloom.transforms.normalize.messages.marks import Range, merged, take_mark, take_ranges
from tokenloom.transforms.normalize.messages.tools import read_calls
from tokenloom.transforms.normalize.values import (
    as_list,
    as_optional_text,
    as_structure,
    fold,
    folded_keys,
    is_blank,
    kind_of,
    listed,
    quoted,
    take,
)

_ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "ai"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "ipython"), "tool"),
    **dict.fromkeys(("function_response", "tool_response", "function_call_output"), "tool"),
}
# ShareGPT and the Responses API give a call an item of its own, and the latter reasoning too.
_CALL_ROLES = frozenset({"function_call", "tool_call"})
_REASONING = "reasoning"
_ITEM_TYPES = ("function_call", "function_call_output", _REASONING)
_CONTENT_KEYS = ("content", "value", "text", "parts")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# The keys of a request and its answer in one item.
_REQUEST_KEYS = ("human", "user", "input", "query", "question", "prompt", "instruction")
_ANSWER_KEYS = ("assistant", "gpt", "bot", "output", "response", "answer", "completion")
# A message's own key comes first, or it is a list in which some other key does.
_STORED_MESSAGES = re.compile(
    r"""\s*(\[?\s*\{\s*["'](role|from|content|value)|\[\s*\{.*?["'](content|value))["']\s*:""",
    re.IGNORECASE | re.DOTALL,
)
_NAMES_A_SPEAKER = re.compile(
    rf"""["'](role|from)["']\s*:\s*["']({"|".join([*_ROLES, *_CALL_ROLES])})["']""", re.I
)


@dataclass(slots=True)
class _Turn:
    message: Message
    speaker: str = ""
    is_trained: bool = True
    untrained: tuple[Range, ...] = ()


def holds_messages(value: Any) -> bool:
    """For a field that may be plain text or messages, perhaps stored in a string."""
    if type(value) is str:
        return bool(_STORED_MESSAGES.match(value) and _NAMES_A_SPEAKER.search(value))
    return isinstance(value, list | dict)


def read_messages(value: Any, field: str, reading: Reading) -> Conversation:
    """Most lists hold only a role and a text, and the loop here is enough for them."""
    if type(value) is not list:
        if is_blank(value):
            detail = f"{quoted(field)} is empty, and must hold messages."
            raise Rejected(Reason.MISSING_FIELD, detail)
        value = as_list(value, field)
    messages: list[Message] = []
    try:
        for item in value:
            if "role" in item:
                role, content = item["role"], item["content"]
            else:
                role, content = item["from"], item["value"]
            if len(item) != 2 or type(content) is not str:
                break
            messages.append({"role": _ROLES[role], "content": content})
        else:
            return Conversation(messages)
    except (KeyError, TypeError):
        pass
    return _read_any_messages(value, field, reading)


def _read_any_messages(items: list[Any], field: str, reading: Reading) -> Conversation:
    turns: list[_Turn] = []
    if are_role_tuples(items):
        items = [{"role": role, "content": content} for role, content in items]
    for item in items:
        for keys in _messages_in(item, field):
            for turn in _take_turns(keys, field, reading):
                if not (turns and _join(turns[-1], turn, field)):
                    turns.append(turn)
    untrained = frozenset(at for at, turn in enumerate(turns) if not turn.is_trained)
    ranges = tuple((at, *each) for at, turn in enumerate(turns) for each in turn.untrained)
    return Conversation([turn.message for turn in turns], None, untrained, ranges)


def are_role_tuples(items: list[Any]) -> bool:
    """LangChain's [role, text] must not be taken for [request, answer].

    >>> are_role_tuples([["human", "Hi."], ["ai", "Yes?"]]), are_role_tuples([["Hi.", "Yes?"]])
    (True, False)
    """
    if not all(isinstance(item, list | tuple) and len(item) == 2 for item in items):
        return False
    roles = {_ROLES.get(fold(item[0])) for item in items}
    return len(roles - {None}) > 1 or roles == {"user"}


def _messages_in(item: Any, field: str) -> list[dict[str, Any]]:
    """An item's own keys, or those of the two messages of a pair. Its marks go to the answer."""
    if type(item) is str and holds_messages(item):
        item = as_structure(item, field)
    elif isinstance(item, list | tuple) and len(item) == 2:
        item = dict(zip(("user", "assistant"), item, strict=True))
    if not isinstance(item, dict):
        raise Rejected(
            Reason.INVALID_FIELD,
            f"{quoted(field)} holds {kind_of(item)} where a message should be: "
            'an object with "role" and "content", or a [request, answer] pair.',
        )
    keys = folded_keys(item)
    if "role" in keys or "from" in keys or keys.keys().isdisjoint(_REQUEST_KEYS):
        return [keys]
    is_answered = not keys.keys().isdisjoint(_ANSWER_KEYS)
    if not is_answered and keys.keys().isdisjoint(("human", "user")):
        return [keys]
    system = keys.pop("system", None)
    messages = [] if is_blank(system) else [{"role": "system", "content": system}]
    request = take(keys, *_REQUEST_KEYS)[1]
    if "instruction" in keys and isinstance(request, str):
        request = "\n\n".join(
            filter(None, [as_optional_text(keys.pop("instruction"), field), request])
        )
    messages.append({"role": "user", "content": request or ""})
    if is_answered:
        answer = take(keys, *_ANSWER_KEYS)[1]
        messages.append({"role": "assistant", "content": answer})
    messages[-1] = keys | messages[-1]
    return messages


def _take_turns(keys: dict[str, Any], field: str, reading: Reading) -> Iterator[_Turn]:
    """One turn, after any tool results that it holds."""
    path = f"{field}[]"
    speaker = _take_speaker(keys, field)
    role = _ROLES.get(speaker, "assistant")
    is_trained = take_mark(keys, role, path, reading)
    content = _take_content(keys, speaker, path, reading)
    message: Message = {"role": role, "content": content.text}
    untrained = content.untrained
    if keys:
        _take_reasoning_and_calls(keys, content, path, reading)
        untrained += take_ranges(keys, content.text, role, path, reading)
    if role != "assistant" and (content.calls or content.reasoning):
        detail = f"A {role} message in {quoted(field)} has tool calls or reasoning."
        raise Rejected(Reason.INVALID_FIELD, f"{detail} Only the assistant's can.")
    if not is_blank(content.reasoning):
        message["reasoning_content"] = content.reasoning
    if content.calls:
        message["tool_calls"] = content.calls
    if keys:
        take_identity(keys, message, path, "tool_call_id")
        reading.unused.add_leftovers(keys, path)
    if content.results:
        if role == "assistant":
            detail = f"An assistant message in {quoted(field)} holds a tool's result."
            raise Rejected(Reason.INVALID_FIELD, f"{detail} Give that a message of its own.")
        yield from map(_Turn, content.results)
        if is_blank(content.text):
            return
    if role != "assistant":
        yield _Turn(message)
    elif is_trained and (untrained or False in content.other_marks):
        yield _partly_trained(message, speaker, content, field)
    elif speaker != _REASONING or "reasoning_content" in message:
        yield _Turn(message, speaker, is_trained)


def _partly_trained(message: Message, speaker: str, content: MessageContent, field: str) -> _Turn:
    untrained = merged(content.untrained)
    has_trained_text = sum(end - start for start, end in untrained) < len(content.text)
    if not has_trained_text and True not in content.other_marks:
        return _Turn(message, speaker, is_trained=False)
    if False in content.other_marks:
        raise _cannot_mask(field)
    return _Turn(message, speaker, untrained=tuple(untrained))


def _cannot_mask(field: str) -> Rejected:
    return Rejected(
        Reason.INVALID_FIELD,
        f"A turn in {quoted(field)} is trained, but its reasoning or a call is marked not to be. "
        "Within a turn, only text can be left untrained. Mark the whole turn, or remove the part.",
    )


def _join(before: _Turn, turn: _Turn, field: str) -> bool:
    """Adds `turn` to the one before it, if both are pieces of one assistant turn."""
    first, second = before.message, turn.message
    if first["role"] != "assistant" or second["role"] != "assistant":
        return False
    if before.speaker == _REASONING:
        if turn.is_trained and not before.is_trained:
            raise _cannot_mask(field)
        pieces = filter(None, [first["reasoning_content"], second.get("reasoning_content")])
        before.message = first | second | {"reasoning_content": "\n\n".join(pieces)}
        before.speaker, before.is_trained = turn.speaker, turn.is_trained
        before.untrained = turn.untrained
        return True
    if turn.speaker not in _CALL_ROLES or turn.is_trained != before.is_trained:
        return False
    if "reasoning_content" in second:
        if "reasoning_content" in first or "tool_calls" in first:
            return False
        first["reasoning_content"] = second["reasoning_content"]
    first["tool_calls"] = first.get("tool_calls", []) + second["tool_calls"]
    return True


def _take_speaker(keys: dict[str, Any], field: str) -> str:
    given = take(keys, "role", "from")[1]
    if keys.get("type") == "message":
        del keys["type"]
    elif is_blank(given) and keys.get("type") in _ITEM_TYPES:
        return str(keys.pop("type"))
    if given is None:
        if "parts" in keys:  # Gemini's default.
            return "user"
        detail = f'A message in {quoted(field)} has neither "role" nor "from".'
        if "type" in keys:
            detail += f" Its type {quoted(keys['type'])} is none of {listed(_ITEM_TYPES)}."
        elif keys:
            detail += (
                f" Its keys are {listed(keys)}. If it is no message, name one of them with "
                "--column, as in ROLE=field.key."
            )
        raise Rejected(Reason.MISSING_FIELD, detail)
    speaker = fold(given)
    if speaker not in _ROLES and speaker not in _CALL_ROLES:
        raise Rejected(
            Reason.UNKNOWN_ROLE,
            f"{quoted(field)} has a message from {quoted(given)}. "
            "Rename that role to system, user, assistant or tool.",
        )
    return speaker


def _take_content(
    keys: dict[str, Any], speaker: str, path: str, reading: Reading
) -> MessageContent:
    if speaker in _CALL_ROLES:
        return _take_call(keys, path, reading)
    if speaker == _REASONING:
        name, parts = take(keys, "content", "text", "summary")
        parts = parts if isinstance(parts, list) else [parts or ""]
        pieces = [read_content([part], "assistant", f"{path}.{name}", reading) for part in parts]
        if any(it.untrained or False in it.other_marks for it in pieces):
            raise _cannot_mask(path)
        return MessageContent(reasoning="\n\n".join(it.reasoning + it.text for it in pieces))
    if speaker == "function_call_output":
        keys["tool_call_id"] = keys.pop("call_id", None)
        return read_tool_result(keys.pop("output", None), f"{path}.output", reading)
    role = _ROLES[speaker]
    if role != "assistant" and keys.keys().isdisjoint(_CONTENT_KEYS):
        detail = f'A {role} message in {quoted(path.removesuffix("[]"))} has no "content".'
        raise Rejected(Reason.MISSING_FIELD, detail)
    name, value = take(keys, *_CONTENT_KEYS, "refusal")
    if role == "tool" and name != "parts":
        return read_tool_result(value, f"{path}.{name}", reading)
    return read_content(value, role, f"{path}.{name}", reading)


def _take_call(keys: dict[str, Any], path: str, reading: Reading) -> MessageContent:
    """ShareGPT has the call as its text, maybe after reasoning. The Responses API has keys."""
    name, value = take(keys, *_CONTENT_KEYS)
    reasoning = ""
    if is_blank(value) and "name" in keys:
        value = {key: keys.pop(key) for key in ("name", "arguments") if key in keys}
        value["id"] = take(keys, "call_id", "id")[1]
    elif isinstance(value, str) and value.lstrip().startswith("<"):
        reasoning, value = _untagged(value)
    calls = read_calls(value, f"{path}.{name}", reading)
    if not calls:
        raise Rejected(Reason.INVALID_TOOL_CALL, f"A tool call in {quoted(path)} is empty.")
    return MessageContent("", reasoning, calls)


def _untagged(text: str) -> tuple[str, str]:
    """
    >>> _untagged('<think> Hm. </think> <tool_call>{"name": "f"}</tool_call>')
    ('Hm.', '{"name": "f"}')
    """
    reasoning, rest = "", text.strip()
    if rest.startswith("<think>") and "</think>" in rest:
        reasoning, _, rest = rest.removeprefix("<think>").partition("</think>")
    return reasoning.strip(), rest.strip().removeprefix("<tool_call>").removesuffix("</tool_call>")


def _take_reasoning_and_calls(
    keys: dict[str, Any], content: MessageContent, path: str, reading: Reading
) -> None:
    name, value = take(keys, "tool_calls", "function_call")
    calls = read_calls(value, f"{path}.{name}", reading)
    name, value = take(keys, *_REASONING_KEYS)
    if isinstance(value, list):
        parts = read_content(value, "assistant", f"{path}.{name}", reading)
        value = parts.reasoning + parts.text
        if parts.untrained or False in parts.other_marks:
            content.other_marks.add(False)
    reasoning = as_optional_text(value, path)
    content.calls += calls
    content.reasoning = reasoning + content.reasoning
    if calls or reasoning:
        content.other_marks.add(True)
