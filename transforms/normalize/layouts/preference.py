"""{"chosen": ..., "rejected": ...}, after any kind of prompt or with the prompt inside both"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from unicodedata import east_asian_width

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.prefixes import shared_length
from tokenloom.transforms.core.records import Completion, Conversation, Message, Pair, Record
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import (
    SYSTEM_AND_TOOLS,
    after,
    before_last_answer,
    check_ends_with_answer,
    conversation_of,
    read_answer,
    read_prompt,
    repeats_prompt,
    trained_from,
)
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.layouts.chat import MESSAGES
from tokenloom.transforms.normalize.layouts.instruction import (
    CONTEXT,
    HISTORY,
    INSTRUCTION,
    OUTPUT,
    read_history,
    read_request,
)
from tokenloom.transforms.normalize.layouts.prompt_completion import (
    PROMPT,
    note_unused_system_and_tools,
)
from tokenloom.transforms.normalize.layouts.sides import Side, whole_sides
from tokenloom.transforms.normalize.messages import holds_messages, read_messages
from tokenloom.transforms.normalize.shapes import is_turns
from tokenloom.transforms.normalize.values import (
    as_answer,
    as_prompt,
    fold,
    folded_keys,
    is_blank,
    quoted,
    unpacked,
)

_KINDS = ("response", "messages", "conversation", "output", "answer", "completion")
_CHOSEN = (*(f"chosen_{kind}" for kind in _KINDS), "preferred_output", "response_chosen")
_REJECTED = (*(f"rejected_{kind}" for kind in _KINDS), "non_preferred_output", "response_rejected")
_SIDES: Names = {Role.CHOSEN: ("chosen", *_CHOSEN), Role.REJECTED: ("rejected", *_REJECTED)}
# ms-swift adds the worse answer to an sft record. A bare "rejected" there may be a flag.
_BESIDE_ANSWER: Names = {Role.CHOSEN: OUTPUT[Role.OUTPUT], Role.REJECTED: _REJECTED}
# The header of an answer in Anthropic's HH-RLHF.
_ASSISTANT = "\n\nAssistant:"
_STRUCTURES = (list, dict, Conversation)


BuildPair = Callable[[Raw, Fields, Side, Side], Pair]


def _after_prompt(record: Raw, fields: Fields, chosen: Side, rejected: Side) -> Pair:
    prompt = record[fields.prompt]
    if holds_messages(prompt) or _are_messages(chosen, rejected):
        messages = read_prompt(prompt, fields.prompt, fields.reading)
        return _chat_pair(messages, fields.prompt, record, fields, chosen, rejected)
    note_unused_system_and_tools(record, fields)
    better, worse = chosen.text(), rejected.text()
    text = as_prompt(prompt, fields.prompt)
    return Pair(Completion(text, better), Completion(text, worse))


def _after_instruction(record: Raw, fields: Fields, *sides: Side) -> Pair:
    prompt = [*read_history(record, fields).messages, read_request(record, fields)]
    return _chat_pair(prompt, fields.instruction, record, fields, *sides)


def _after_messages(record: Raw, fields: Fields, *sides: Side) -> Pair:
    prompt = read_messages(record[fields.messages], fields.messages, fields.reading).messages
    return _chat_pair(prompt, fields.messages, record, fields, *sides)


def _after_input(record: Raw, fields: Fields, *sides: Side) -> Pair:
    """A pair whose prompt is in "input" or "query", unless both sides are whole dialogues."""
    field = fields.instruction
    if all(isinstance(side.value, str) and _ASSISTANT in side.value for side in sides):
        fields.reading.unused.add(field)
        return _implicit(record, fields, *sides)
    request = unpacked(record[field])
    if isinstance(request, dict) and request.get("messages") is not None:
        return _after_request(folded_keys(request), record, fields, *sides)
    prompt = read_prompt(record[field], field, fields.reading)
    return _chat_pair(read_history(record, fields).messages + prompt, field, record, fields, *sides)


def _after_request(request: Raw, record: Raw, fields: Fields, *sides: Side) -> Pair:
    """A pair in OpenAI's format, which has the messages and the tools inside "input"."""
    field = fields.instruction
    paths = {key: f"{field}.{key}" for key in ("messages", "tools", "system") if key in request}
    record = record | {path: request.pop(key) for key, path in paths.items()}
    fields.reading.unused.add_leftovers(request, field)
    return _after_messages(record, replace(fields, **paths), *sides)  # type: ignore[arg-type]


def _implicit(record: Raw, fields: Fields, chosen: Side, rejected: Side) -> Pair:
    if _are_messages(chosen, rejected):
        return _chat_pair([], "", record, fields, chosen, rejected)
    note_unused_system_and_tools(record, fields)
    better, worse = chosen.text(), rejected.text()
    end = prompt_length(better, worse)
    if not end:
        raise _no_shared_prompt(chosen, rejected)
    return Pair(
        Completion(better[:end], as_answer(better[end:], chosen.field)),
        Completion(better[:end], as_answer(worse[end:], rejected.field)),
    )


def _beside_messages(record: Raw, fields: Fields) -> Pair:
    """A pair that is an sft record with a rejected answer.

    The messages are the chosen side. A rejected answer takes the place of their last one.
    """
    chosen = Side(record[fields.messages], fields.messages)
    rejected = Side(record[fields.rejected], fields.rejected)
    better = read_messages(chosen.value, chosen.field, fields.reading)
    worse = read_answer(rejected.value, rejected.field, fields.reading)
    _check_answered(better, worse, chosen, rejected)
    if worse.messages[0]["role"] not in ("system", "developer", "user"):
        worse = after(before_last_answer(better.messages), worse)
    return _pair_of(better, worse, record, fields, chosen, rejected)


def prompt_is_inferred(record: Record, layout: Layout) -> bool:
    """Whether nothing but the words that both sides begin with says where the prompt ends."""
    return (
        layout is _IMPLICIT
        and isinstance(record, Pair)
        and isinstance(record.chosen, Completion)
        and not record.chosen.prompt.endswith(_ASSISTANT)
    )


def _are_messages(chosen: Side, rejected: Side) -> bool:
    first, second = chosen.value, rejected.value
    if isinstance(first, _STRUCTURES) or isinstance(second, _STRUCTURES):
        return True
    return holds_messages(first) and holds_messages(second)


def _chat_pair(
    prompt: list[Message], prompt_field: str, record: Raw, fields: Fields, *sides: Side
) -> Pair:
    better, worse = (side.turns(fields.reading) for side in sides)
    _check_answered(better, worse, *sides)
    if not _sides_are_whole(prompt, better.messages, worse.messages):
        # The prompt may be a finished chat, whose answer the chosen side repeats.
        if prompt[-len(better.messages) :] == better.messages:
            prompt = prompt[: -len(better.messages)]
        better, worse = after(prompt, better), after(prompt, worse)
    elif any(message not in better.messages for message in prompt):
        fields.reading.unused.add(prompt_field)
    return _pair_of(better, worse, record, fields, *sides)


def _check_answered(better: Conversation, worse: Conversation, *sides: Side) -> None:
    check_ends_with_answer(better.messages, sides[0].field)
    check_ends_with_answer(worse.messages, sides[1].field)


def _sides_are_whole(prompt: list[Message], chosen: list[Message], rejected: list[Message]) -> bool:
    # Some files keep a copy of the chosen conversation under "messages".
    return prompt == chosen or (repeats_prompt(prompt, chosen) and repeats_prompt(prompt, rejected))


def _pair_of(
    better: Conversation, worse: Conversation, record: Raw, fields: Fields, *sides: Side
) -> Pair:
    """A pair from two whole conversations. The turns that they share are the prompt."""
    shared = prompt_message_count(better.messages, worse.messages)
    if not shared and not (fields.system and not is_blank(record[fields.system])):
        raise _no_shared_prompt(*sides)
    chats = []
    for chat, side in zip((better, worse), sides, strict=True):
        if (role := chat.messages[shared]["role"]) != "assistant":
            raise Rejected(
                Reason.INVALID_FIELD,
                f"{quoted(sides[0].field)} and {quoted(sides[1].field)} first differ in a {role} "
                "turn, so they answer different prompts.",
            )
        chats.append(conversation_of(trained_from(chat, shared), side.field, record, fields))
    return Pair(*chats)


def _no_shared_prompt(chosen: Side, rejected: Side) -> Rejected:
    return Rejected(
        Reason.EMPTY_PROMPT,
        f"{quoted(chosen.field)} and {quoted(rejected.field)} begin differently, and the record "
        "has no prompt. Name its field with --column prompt=FIELD or --column instruction=FIELD.",
    )


def prompt_length(chosen: str, rejected: str) -> int:
    r"""Up to the last shared "\n\nAssistant:", or else the last shared word boundary that leaves
    both answers some text. 0 where there is none.

    >>> prompt_length("The sky is blue", "The sky is black")
    10
    """
    shared = shared_length(chosen, rejected)
    header = chosen.rfind(_ASSISTANT, 0, shared)
    if header >= 0:
        return header + len(_ASSISTANT)
    last = min(shared, len(chosen.rstrip()) - 1, len(rejected.rstrip()) - 1)
    for end in range(last, 0, -1):
        before = chosen[end - 1]
        ends_word = chosen[end].isspace() and rejected[end].isspace()
        # Chinese and Japanese have no spaces between words.
        if not before.isspace() and (ends_word or east_asian_width(before) in ("W", "F")):
            return end
    return 0


def prompt_message_count(chosen: list[Message], rejected: list[Message]) -> int:
    """The shared leading messages, leaving each side at least its last."""
    count = 0
    while count < min(len(chosen), len(rejected)) - 1 and chosen[count] == rejected[count]:
        count += 1
    return count


def _of_completions(record: Raw, fields: Fields, chosen: Side, rejected: Side) -> Pair:
    """A pair from two whole records, of which one or both are plain text."""
    better, worse = chosen.value, rejected.value
    if type(better) is not type(worse) or better.prompt != worse.prompt:
        detail = f"{quoted(chosen.field)} and {quoted(rejected.field)} answer different prompts."
        raise Rejected(Reason.INVALID_FIELD, detail)
    note_unused_system_and_tools(record, fields)
    for field in filter(None, (fields.prompt, fields.instruction, fields.input, fields.messages)):
        fields.reading.unused.add(field)
    return Pair(better, worse)


def _has_turns_as_context(record: Raw, fields: Fields) -> bool:
    """Whether the "context" holds turns. One of plain text may be a passage or a tag."""
    return fold(fields.messages) not in _CONTEXTS or is_turns(unpacked(record[fields.messages]))


class PromptKind(NamedTuple):
    """A kind of prompt: its field, the optional fields, and how two answers follow it."""

    required: Names
    optional: Names
    build_pair: BuildPair
    fits: Callable[[Raw, Fields], bool] | None = None


def _paired(kind: PromptKind, sides: Names = _SIDES) -> Layout:
    def build(record: Raw, fields: Fields) -> Pair:
        chosen, rejected = whole_sides(
            Side(record[fields.chosen], fields.chosen),
            Side(record[fields.rejected], fields.rejected),
            fields,
        )
        if isinstance(chosen.value, Completion) or isinstance(rejected.value, Completion):
            return _of_completions(record, fields, chosen, rejected)
        return kind.build_pair(record, fields, chosen, rejected)

    return Layout(_TASKS, {**kind.required, **sides}, kind.optional, build, fits=kind.fits)


_TASKS = (Task.PREFERENCE, Task.PROMPT)
_CONTEXTS = ("context", "history")
PROMPTS = (
    PromptKind(PROMPT, SYSTEM_AND_TOOLS, _after_prompt),
    PromptKind(INSTRUCTION, CONTEXT, _after_instruction),
    PromptKind(
        {Role.MESSAGES: (*MESSAGES[Role.MESSAGES], "contents")}, SYSTEM_AND_TOOLS, _after_messages
    ),
    PromptKind({Role.INSTRUCTION: ("input", "query", "problem")}, HISTORY, _after_input),
    PromptKind(
        {Role.MESSAGES: _CONTEXTS}, SYSTEM_AND_TOOLS, _after_messages, _has_turns_as_context
    ),
)
_IMPLICIT = _paired(PromptKind({}, SYSTEM_AND_TOOLS, _implicit))
LAYOUTS = (
    *map(_paired, PROMPTS),
    _IMPLICIT,
    *(_paired(kind, _BESIDE_ANSWER) for kind in PROMPTS),
    Layout(_TASKS, {**MESSAGES, Role.REJECTED: _REJECTED}, SYSTEM_AND_TOOLS, _beside_messages),
)
