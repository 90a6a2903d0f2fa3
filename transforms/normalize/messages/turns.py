"""A list of items to a conversation. An item is a message, a pair of turns, or a piece of one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.records import Conversation, Message, Weight
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.layout import Reading
from tokenloom.transforms.normalize.messages.content import (
    MessageContent,
    read_content,
    read_tool_result,
    shifted,
    take_identity,
)
from tokenloom.transforms.normalize.messages.endings import check_complete, may_tell_ending
from tokenloom.transforms.normalize.messages.marks import (
    MARKS,
    Range,
    merged,
    take_ranges,
    take_weight,
)
from tokenloom.transforms.normalize.shapes import SPEAKER_KEYS, names_a_speaker
from tokenloom.transforms.normalize.unused import ignore_flag
from tokenloom.transforms.normalize.values import (
    as_list,
    as_optional_text,
    as_structure,
    fold,
    folded_keys,
    is_blank,
    is_missing,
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
    **dict.fromkeys(("tool", "observation", "function", "ipython", "environment"), "tool"),
    **dict.fromkeys(("function_response", "tool_response", "function_call_output"), "tool"),
}
# ShareGPT and the Responses API give a call an item of its own, and the latter reasoning too.
_CALL_ROLES = frozenset({"function_call", "tool_call"})
_REASONING = "reasoning"
_ITEM_TYPES = ("function_call", "function_call_output", _REASONING)
_HARMONY_TOOL = "functions."
_CONTENT_KEYS = ("content", "value", "text", "parts", "utterance", "message")
_CALL_KEYS = ("tool_calls", "function_call")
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
    weight: float = 1.0
    untrained: Sequence[Range] = ()
    # Factors for its parts.
    weights: Sequence[Weight] = ()


def holds_messages(value: Any) -> bool:
    """Whether a field holds messages, perhaps stored in a string, and not plain text."""
    if type(value) is str:
        return bool(_STORED_MESSAGES.match(value) and _NAMES_A_SPEAKER.search(value))
    return isinstance(value, list | dict)


def read_messages(value: Any, field: str, reading: Reading) -> Conversation:
    if type(value) is not list:
        if is_blank(value):
            detail = f"{quoted(field)} is empty, and must hold messages."
            raise Rejected(Reason.MISSING_FIELD, detail)
        value = as_list(value, field)
    plain = _plain_messages(value)
    if all(plain):
        return Conversation(cast(list[Message], plain))
    return _read_any_messages(value, plain, field, reading)


def _plain_messages(items: list[Any]) -> list[Message | None]:
    """The message of each item that holds only a role and a text, and None for any other."""
    messages: list[Message | None] = []
    for item in items:
        try:
            if "role" in item:
                role, content = item["role"], item["content"]
            else:
                role, content = item["from"], item["value"]
            is_plain = len(item) == 2 and type(content) is str
            messages.append({"role": _ROLES[role], "content": content} if is_plain else None)
        except (KeyError, TypeError):
            messages.append(None)
    return messages


def _read_any_messages(
    items: list[Any], plain: list[Message | None], field: str, reading: Reading
) -> Conversation:
    turns: list[_Turn] = []
    one_call = reading.shaping.template.one_call_a_turn
    if are_role_tuples(items):
        items = [{"role": role, "content": content} for role, content in items]
    for item, message in zip(items, plain, strict=True):
        if message and not (turns and turns[-1].speaker == _REASONING):
            turns.append(_Turn(message))
            continue
        for keys in _messages_in(item, field):
            for turn in _take_turns(keys, field, reading):
                if not (turns and _join(turns[-1], turn, field, one_call)):
                    turns.append(turn)
    untrained = frozenset(at for at, turn in enumerate(turns) if not turn.weight)
    ranges = tuple((at, *each) for at, turn in enumerate(turns) for each in turn.untrained)
    weights = [
        each._replace(message=at)
        for at, turn in enumerate(turns)
        if turn.weight and (turn.weights or turn.weight != 1)
        for each in (Weight(turn.weight), *turn.weights)
        if each.value != 1
    ]
    chat = Conversation([turn.message for turn in turns], None, untrained, ranges)
    return chat.with_weights(weights) if weights else chat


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
    if "tool_responses" in keys and names_a_speaker(keys):
        return _around_responses(keys, field)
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


def _around_responses(keys: dict[str, Any], field: str) -> list[dict[str, Any]]:
    """Gemma's one message as its calls, the tools' responses, and the text that follows those."""
    path, given = f"{field}[].tool_responses", keys.pop("tool_responses")
    if not (responses := [] if is_blank(given) else as_list(given, path)):
        return [keys]
    results = {"role": "tool", "parts": [{"function_response": it} for it in responses]}
    shared = {key: keys.pop(key) for key in list(keys) if key in SPEAKER_KEYS or key in MARKS}
    calling = {key: keys.pop(key) for key in (*_CALL_KEYS, *_REASONING_KEYS) if keys.get(key)}
    before = [shared | calling] if calling else []
    if not all(is_blank(keys.get(key)) for key in _CONTENT_KEYS):
        return [*before, results, shared | keys]
    return [*before, {key: it for key, it in keys.items() if key not in _CONTENT_KEYS} | results]


def _take_turns(keys: dict[str, Any], field: str, reading: Reading) -> Iterator[_Turn]:
    """One turn, after any tool results that it holds."""
    path = f"{field}[]"
    speaker = _take_speaker(keys, field)
    role = _ROLES.get(speaker, "assistant")
    weight = take_weight(keys, role, path, reading)
    own = {key: keys.pop(key) for key in _read_by_template(keys, role, reading)}
    if "channel" in keys:
        speaker = _take_channel(keys, speaker, path, reading)
    content = _take_content(keys, speaker, path, reading)
    message: Message = {"role": role, "content": content.text}
    if keys:
        _take_reasoning_and_calls(keys, content, path, reading)
        untrained, weights = take_ranges(keys, content.text, role, path, reading)
        content.untrained += untrained
        content.weights += weights
    if role != "assistant" and (content.calls or content.reasoning):
        detail = f"A {role} message in {quoted(field)} has tool calls or reasoning."
        raise Rejected(Reason.INVALID_FIELD, f"{detail} Only the assistant's can.")
    if not is_blank(content.reasoning):
        message["reasoning_content"] = content.reasoning
    if content.calls:
        message["tool_calls"] = content.calls
    if keys:
        take_identity(keys, message, path)
        if weight and role == "assistant":
            check_complete(keys, path, reading.task)
            for key in () if any(map(may_tell_ending, keys)) else keys:
                check_complete(keys[key], f"{path}.{key}", reading.task)
        reading.unused.add_leftovers(keys, path)
    message.update(own)  # type: ignore[typeddict-item]
    if content.results:
        if role == "assistant":
            detail = f"An assistant message in {quoted(field)} holds a tool's result."
            raise Rejected(Reason.INVALID_FIELD, f"{detail} Give that a message of its own.")
        yield from map(_Turn, content.results)
        if is_blank(content.text):
            return
    if role != "assistant":
        yield _Turn(message)
    elif speaker == _REASONING or _is_only_reasoning(message):
        if "reasoning_content" in message:
            whole = Weight(weight, Kind.REASONING, 0, len(content.reasoning))
            yield _Turn(message, _REASONING, float(weight > 0), (), [whole, *content.weights])
    elif not (weight and (content.untrained or content.weights)):
        yield _Turn(message, speaker, weight)
    elif content.is_all_masked():
        yield _Turn(message, speaker, 0.0)
    else:
        yield _Turn(message, speaker, weight, merged(content.untrained), content.weights)


def _is_only_reasoning(message: Message) -> bool:
    """Some logs give each block of an answer a message of its own."""
    return len(message) == 3 and "reasoning_content" in message and not message["content"]


def _read_by_template(keys: dict[str, Any], role: str, reading: Reading) -> list[str]:
    wanted = reading.shaping.template.turn_keys
    return [key for whose, key in wanted if whose == role and not is_missing(keys.get(key))]


def _take_channel(keys: dict[str, Any], speaker: str, path: str, reading: Reading) -> str:
    """Harmony gives reasoning and each call a message of its own. Returns the kind of piece."""
    channel, recipient = fold(keys["channel"]), keys.get("recipient")
    if channel not in ("analysis", "commentary", "final"):
        return speaker
    del keys["channel"]
    if _ROLES.get(speaker) != "assistant":
        if isinstance(keys.get("name"), str):
            keys["name"] = keys["name"].removeprefix(_HARMONY_TOOL)
        return speaker
    if is_blank(recipient) or recipient in ("all", "user"):
        return _REASONING if channel == "analysis" else speaker
    name, value = take(keys, *_CONTENT_KEYS)
    keys["name"] = str(keys.pop("recipient")).removeprefix(_HARMONY_TOOL)
    if isinstance(value, list):
        value = read_content(value, "assistant", f"{path}.{name}", reading).text
    keys["arguments"] = value
    return "function_call"


def _join(before: _Turn, turn: _Turn, field: str, one_call: bool) -> bool:
    """Adds `turn` to the one before it, if both are pieces of one assistant turn.
    With `one_call`, a second call is a turn of its own."""
    first, second = before.message, turn.message
    if first["role"] != "assistant" or second["role"] != "assistant":
        return False
    if before.speaker == _REASONING:
        size, is_more = len(first["reasoning_content"]), turn.speaker == _REASONING
        # Each item keeps its own weight, so the reasoning's is a factor of the turn's.
        apart = Weight(1 / (turn.weight or 1), Kind.REASONING, 0, size)
        later = shifted(turn.weights, reasoning=size + len("\n\n"))
        before.weights = [*before.weights, apart, *later]
        pieces = filter(None, [first["reasoning_content"], second.get("reasoning_content")])
        before.message = first | second | {"reasoning_content": "\n\n".join(pieces)}
        before.weight = max(before.weight, turn.weight) if is_more else turn.weight
        before.speaker, before.untrained = turn.speaker, turn.untrained
        return True
    if turn.speaker not in _CALL_ROLES or (one_call and "tool_calls" in first):
        return False
    if bool(turn.weight) != bool(before.weight):
        raise Rejected(
            Reason.INVALID_FIELD,
            f"A tool call in {quoted(field)} belongs to the assistant's message before it, and "
            "only one of the two is marked as trained. Mark both alike, or make them parts of "
            "one message.",
        )
    if "reasoning_content" in second:
        if "reasoning_content" in first or "tool_calls" in first:
            return False
        first["reasoning_content"] = second["reasoning_content"]
    earlier = first.get("tool_calls", [])
    if turn.weights or turn.weight != before.weight:
        sizes = {
            Kind.TOOL_CALLS: second["tool_calls"],
            Kind.REASONING: second.get("reasoning_content"),
        }
        factor = turn.weight / before.weight
        apart_from_text = [Weight(factor, kind, 0, len(it)) for kind, it in sizes.items() if it]
        later = shifted([*apart_from_text, *turn.weights], calls=len(earlier))
        before.weights = [*before.weights, *later]
    first["tool_calls"] = earlier + second["tool_calls"]
    return True


def _take_speaker(keys: dict[str, Any], field: str) -> str:
    given = take(keys, *SPEAKER_KEYS)[1]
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
            if keys.keys().isdisjoint(_CONTENT_KEYS):
                without = ignore_flag(f"{field}[].{keys['type']}")
                detail += f" To train without such items, add {without}"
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
        content = MessageContent()
        for number, part in enumerate(parts):
            content.add_reasoning("\n\n" if number else "")
            content.add_as_reasoning(read_content([part], "assistant", f"{path}.{name}", reading))
        return content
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
    """The call of a message that is one.

    ShareGPT has the call as its text, maybe after reasoning. The Responses API has keys.
    """
    name, value = take(keys, *_CONTENT_KEYS)
    reasoning = ""
    if is_blank(value) and "name" in keys:
        value = {key: keys.pop(key) for key in ("name", "arguments") if key in keys}
        value["id"] = take(keys, "call_id", "id")[1]
    elif isinstance(value, str) and value.lstrip().startswith("<"):
        reasoning, value = _untagged(value)
    content = MessageContent("", reasoning)
    content.add_calls(value, f"{path}.{name}", reading)
    if not content.calls:
        raise Rejected(Reason.INVALID_TOOL_CALL, f"A tool call in {quoted(path)} is empty.")
    return content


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
    name, value = take(keys, *_CALL_KEYS)
    if value is not None:
        content.add_calls(value, f"{path}.{name}", reading)
    name, value = take(keys, *_REASONING_KEYS)
    if value is None:
        return
    own = MessageContent()
    if isinstance(value, list):
        own.add_as_reasoning(read_content(value, "assistant", f"{path}.{name}", reading))
    else:
        own.add_reasoning(as_optional_text(value, path))
    content.weights = own.weights + shifted(content.weights, reasoning=len(own.reasoning))
    content.reasoning = own.reasoning + content.reasoning
