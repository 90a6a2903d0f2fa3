"""Pairs tool results with their calls, and keeps them paired under the chat template.

One template tells a result's call by its id, another by its tool's name, most by its place alone.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import xxhash
from msgspec.structs import replace

from tokenloom.transforms.core.records import Conversation, Message
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.template_traits import TemplateTraits

# A call, as the position of its turn and its number there.
_Call = tuple[int, int]
_ID_LENGTH = 9


def with_results_paired(
    chat: Conversation, template: TemplateTraits, tool_names: Iterable[str]
) -> Conversation:
    """The chat with the ids and names that the template needs, and the results in its order."""
    messages = chat.messages.copy()
    if template.hides_ids:
        _check_no_result_is_late(messages, template, set(tool_names))
    order = list(range(len(messages)))
    minds_ids = template.needs_ids or template.refuses_shorter_ids or template.refuses_longer_ids
    for turns, results in _steps(messages):
        calls = {
            (at, number): call
            for at in turns
            for number, call in enumerate(messages[at].get("tool_calls", ()))
        }
        if len(calls) == 1 and not (minds_ids or template.needs_names):
            continue
        answered = _answered(calls, {at: messages[at] for at in results})
        # Where all calls are of one tool, any result is that tool's.
        is_one_tool = len({call["function"]["name"] for call in calls.values()}) == 1
        assumed = dict.fromkeys(results, max(calls)) if is_one_tool else {}
        _identify(messages, calls, assumed | answered, template, minds_ids)
        if len(calls) > 1 and results:
            order[turns.start : results.stop] = _in_order(calls, turns, results, answered, template)
    paired = replace(chat, messages=messages)
    return paired if order == sorted(order) else paired.select(order)


def _check_no_result_is_late(
    messages: list[Message], template: TemplateTraits, tool_names: set[str]
) -> None:
    """Rejects a result that names another call or tool than those of the latest calls."""
    shows_names = not (template.hides_names or template.one_call_a_turn)
    earlier_ids: set[str | None] = set()
    ids: set[str | None] = set()
    names: set[str] = set()
    role = ""
    for message in messages:
        if "tool_calls" in message:
            if role != "assistant":
                earlier_ids |= ids
                tool_names |= names
                ids, names = set(), set()
            for call in message["tool_calls"]:
                ids.add(call.get("id"))
                names.add(call["function"]["name"])
        if (role := message["role"]) == "tool" and names:
            id, name = message.get("tool_call_id", ""), message.get("name", "")
            is_late = id in earlier_ids and None not in ids
            is_foreign = is_late or (name in tool_names and name not in names)
            if is_foreign and id not in ids and not (name and shows_names):
                cause = "A tool result follows other calls than its own"
                raise _unpaired(cause, "Put each result right after its call")


def _steps(messages: list[Message]) -> Iterator[tuple[range, range]]:
    """Each run of turns that call tools, with any turns before their results, and the results."""
    at, count = 0, len(messages)
    while at < count:
        start = at
        while at < count and "tool_calls" in messages[at]:
            at += 1
        if (middle := at) == start:
            at += 1
            continue
        while at < count and messages[at]["role"] != "tool" and "tool_calls" not in messages[at]:
            at += 1
        if at < count and messages[at]["role"] == "tool":
            middle = at
        else:
            at = middle
        while at < count and messages[at]["role"] == "tool":
            at += 1
        yield range(start, middle), range(middle, at)


def _answered(calls: dict[_Call, dict[str, Any]], results: dict[int, Message]) -> dict[int, _Call]:
    """The call of each result: by its id, else by its tool's name, else by their order."""
    answered: dict[int, _Call] = {}
    for key in ("tool_call_id", "name"):
        waiting: dict[str | None, list[_Call]] = {}
        taken = set(answered.values())
        for place in reversed(calls):
            if place not in taken:
                call = calls[place]
                label = call["function"]["name"] if key == "name" else call.get("id")
                waiting.setdefault(label, []).append(place)
        for at, result in results.items():
            if at not in answered and key in result and waiting.get(label := result.get(key)):
                answered[at] = waiting[label].pop()
    left = sorted(calls.keys() - answered.values())
    others = [at for at in results if at not in answered]
    if len(others) == len(left):
        answered.update(zip(others, left, strict=True))
    return answered


def _identify(
    messages: list[Message],
    calls: dict[_Call, dict[str, Any]],
    answered: dict[int, _Call],
    template: TemplateTraits,
    minds_ids: bool,
) -> None:
    """Replaces messages with ones that have the ids and names that the template needs."""
    ids = {}
    if minds_ids:
        named = {place: messages[at].get("tool_call_id") for at, place in answered.items()}
        for (at, number), call in calls.items():
            id = call.get("id") or named.get((at, number)) or ""
            if id or template.needs_ids:
                id = ids[at, number] = id if _is_taken(id, template) else _new_id(at, number, call)
                if id != call.get("id"):
                    others = {key: value for key, value in call.items() if key != "id"}
                    changed = messages[at]["tool_calls"].copy()
                    changed[number] = {"id": id, **others}
                    messages[at] = {**messages[at], "tool_calls": changed}
    for at, place in answered.items():
        if place in ids:
            messages[at] = {**messages[at], "tool_call_id": ids[place]}
        if template.needs_names and "name" not in messages[at]:
            messages[at] = {**messages[at], "name": calls[place]["function"]["name"]}


def _is_taken(id: str, template: TemplateTraits) -> bool:
    if len(id) < _ID_LENGTH:
        return bool(id) and not template.refuses_shorter_ids
    return len(id) == _ID_LENGTH or not template.refuses_longer_ids


def _new_id(*call: object) -> str:
    """The same in every run, and on both sides of a pair."""
    return xxhash.xxh3_64_hexdigest(ascii(call).encode())[:_ID_LENGTH]


def _in_order(
    calls: dict[_Call, dict[str, Any]],
    turns: range,
    results: range,
    answered: dict[int, _Call],
    template: TemplateTraits,
) -> list[int]:
    """The positions of a step's turns and results, in the order that keeps them paired."""
    names = {call["function"]["name"] for call in calls.values()}
    if len(answered) < len(results):
        # One result may stand for all the calls, unless the template gives it to one of them.
        if len(names) > 1 and (template.one_call_a_turn or not template.hides_names):
            raise _unpaired("A tool result does not say which of several calls it answers")
        return [*turns, *results]
    if template.one_call_a_turn:
        # Such a template takes a result for that of the call right before it.
        return sorted([*turns, *results], key=lambda at: (answered.get(at, (at,))[0], at))
    if not template.hides_ids or (not template.hides_names and len(names) == len(calls)):
        return [*turns, *results]
    is_one_turn = min(calls)[0] == max(calls)[0]
    if is_one_turn and sorted(answered.values()) != list(calls)[: len(results)]:
        raise _unpaired("A call has no result, so the next result would be taken for its own")
    return [*turns, *sorted(results, key=answered.__getitem__)]


def _unpaired(cause: str, remedy: str = "Give each call one result") -> Rejected:
    return Rejected(Reason.INVALID_TOOL_CALL, f"{cause}. {remedy}.")
