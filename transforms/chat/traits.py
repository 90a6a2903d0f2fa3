"""Finds a template's `TemplateTraits`, by rendering probes that differ in one thing."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

from tokenloom.transforms.chat.message_style import MessageStyle, Tools
from tokenloom.transforms.chat.probes import placeholder, probe_messages, probe_tools
from tokenloom.transforms.core.records import MESSAGE_KEYS, Message
from tokenloom.transforms.core.template_traits import TemplateTraits

_VALUE = placeholder("own", 0)
_PLAIN = ("system", "user", "assistant", "user", "assistant")
_STEP = ("user", "assistant empty call id", "tool id name")
_TAGGED_RESULT = re.compile(rf"<(\w+)>\s*{placeholder('text', 2)}\s*</\1>")


def find_traits(style: MessageStyle, reserved: Collection[str]) -> TemplateTraits:
    """What a template reads and needs, found by rendering made-up chats.

    `reserved` are the variables that no record may set.
    """
    tools, (variables, settings) = probe_tools(), _variables(style, reserved)
    traits = TemplateTraits(
        variables=tuple(variables),
        settings=tuple(settings),
        turn_keys=tuple(sorted(set(_turn_keys(style)))),
        shows_tools=placeholder("tool", 1) in style.try_render(probe_messages(_PLAIN[1:3]), tools),
    )
    step = probe_messages(_STEP)
    one = style.try_render(step, tools)
    if placeholder("value", 2) not in one:
        return traits
    messages = _two_calls()
    is_parallel = placeholder("value", 3) in style.try_render(messages, tools)
    messages = messages if is_parallel else step
    calls = messages[1]["tool_calls"]
    ids, names = [it["id"] for it in calls], [it["function"]["name"] for it in calls]

    def text(new_id: Callable[[str], str] = str, named: bool = True) -> str:
        return style.try_render([_changed(message, new_id, named) for message in messages], tools)

    whole, unnamed = text(), text(named=False)
    called, _, results = whole.rpartition(placeholder("value", 1 + len(calls)))
    tagged = _TAGGED_RESULT.search(one)
    return replace(
        traits,
        shows_calls=True,
        one_call_a_turn=not is_parallel,
        needs_ids=_needs(unnamed or whole, text(lambda _: "", named=not unnamed), ids),
        needs_names=_needs(whole, unnamed, names),
        refuses_shorter_ids=not text(lambda id: id[3:]),
        refuses_longer_ids=not text(lambda id: f"call_{id}"),
        hides_ids=ids[0] not in results or ids[0] not in called,
        hides_names=names[0] not in results,
        result_tag=tagged[1] if tagged else "",
    )


def _changed(message: Message, new_id: Callable[[str], str], named: bool) -> Message:
    """The message with other ids, or none for an empty one, and perhaps without a result's name."""

    def with_id(holder: Any, key: str) -> Any:
        others = {name: value for name, value in holder.items() if name != key}
        return {key: id, **others} if (id := new_id(holder[key])) else others

    if "tool_calls" in message:
        return {**message, "tool_calls": [with_id(call, "id") for call in message["tool_calls"]]}
    if message["role"] == "tool":
        message = with_id(message, "tool_call_id")
        if not named:
            del message["name"]
    return message


def _two_calls() -> list[Message]:
    messages = probe_messages(("user", "assistant empty calls id", *["tool id name"] * 2))
    messages[1]["tool_calls"][1]["function"]["name"] = messages[3]["name"] = placeholder("tool", 1)
    return messages


def _needs(whole: str, lacking: str, values: list[str]) -> bool:
    """Whether a template depends on `values`. One that shows them only where they are given also
    leaves out the text around them, so it writes less without them."""
    given = re.compile("|".join(values))
    is_optional = len(given.sub("", lacking)) < len(given.sub("", whole))
    return not lacking or (lacking != whole and not is_optional)


class _Compared(str):
    """A text that notes whether a template looks for it among its own words."""

    was_compared = False

    def __eq__(self, other: object) -> bool:
        self.was_compared |= isinstance(other, str) and other not in ("", str(self))
        return super().__eq__(other)

    def __hash__(self) -> int:
        self.was_compared = True
        return super().__hash__()


def _variables(style: MessageStyle, reserved: Collection[str]) -> tuple[list[str], list[str]]:
    """Those whose text it shows, and those that choose among its own words.

    A switch is neither: a field "thinking" is seldom meant as one.
    """
    messages = probe_messages(_PLAIN[1:3])

    def text(name: str, value: Any) -> str:
        given = replace(style, template=style.template.with_variables({name: value}))
        return given.try_render(messages, None)

    plain, shown, settings = style.try_render(messages, None), [], []
    for name in sorted(style.template.names.difference(reserved)):
        word = _Compared(_VALUE)
        if name == "documents":
            shown += [name] * (text(name, probe_documents()) != plain)
        elif any(_VALUE in text(name, it) for it in (word, [word])):
            shown.append(name)
        elif word.was_compared:
            settings.append(name)
    return shown, settings


def probe_documents() -> list[dict[str, str]]:
    return [{"title": placeholder("title", 0), "text": _VALUE}]


class _Watched(dict[str, Any]):
    """A message that notes the keys which a template asks it for in vain."""

    def __init__(self, message: dict[str, Any], asked: set[tuple[str, Any]]) -> None:
        super().__init__(message)
        self._asked = asked

    def __contains__(self, key: object) -> bool:
        self._asked.add((self["role"], key))
        return super().__contains__(key)

    def __missing__(self, key: str) -> Any:
        self._asked.add((self["role"], key))
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def _turn_keys(style: MessageStyle) -> Iterator[tuple[str, str]]:
    """The keys that it asks a turn for, and whose value changes its text."""
    probes: list[tuple[tuple[str, ...], Tools]] = [
        *((shape, None) for shape in (_PLAIN, _PLAIN[1:])),
        ((*_STEP, "assistant"), probe_tools()),
    ]
    for shape, tools in probes:
        messages = probe_messages(shape)
        if not (plain := style.try_render(messages, tools)):
            continue
        asked: set[tuple[str, Any]] = set()
        spelled = [_Watched(style.spell(message), asked) for message in messages]
        style.template.render(spelled, tools or ([] if style.needs_tool_list else None))
        for role, key in asked:
            if isinstance(key, str) and key not in (*MESSAGE_KEYS, "thinking", "reasoning"):
                for value in (_VALUE, False):
                    given: Any = [{**m, key: value} if m["role"] == role else m for m in messages]
                    if style.try_render(given, tools) != plain:
                        yield role, key
