"""{"chosen": ..., "rejected": ...}, after any kind of prompt or with the prompt inside both

Where the prompt ends, in a pair that holds it twice and does not say.
"""

from unicodedata import east_asian_width

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.prefixes import shared_length
from tokenloom.transforms.core.records import Completion, Conversation, Message, Pair, Record
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import (
    SETTING,
    after,
    answers_in,
    check_ends_with_answer,
    conversation_of,
    read_answer,
    read_prompt,
    repeats_prompt,
)
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.layouts.chat import MESSAGES
from tokenloom.transforms.normalize.layouts.instruction import (
    CONTEXT,
    INSTRUCTION,
    read_history,
    read_request,
)
from tokenloom.transforms.normalize.layouts.prompt_completion import PROMPT, note_unused_setting
from tokenloom.transforms.normalize.messages import Turns, holds_messages, read_messages
from tokenloom.transforms.normalize.values import as_answer, as_prompt, is_blank, quoted

_SIDES: Names = {Role.CHOSEN: ("chosen",), Role.REJECTED: ("rejected",)}
_INPUT: Names = {Role.INSTRUCTION: ("input", "query")}


def _after_prompt(record: Raw, fields: Fields) -> Pair:
    prompt = record[fields.prompt]
    if holds_messages(prompt) or _sides_are_messages(record, fields):
        return _chat_pair(read_prompt(prompt, fields.prompt, fields), fields.prompt, record, fields)
    chosen, rejected = _plain_sides(record, fields)
    text = as_prompt(prompt, fields.prompt)
    return Pair(Completion(text, chosen), Completion(text, rejected))


def _after_instruction(record: Raw, fields: Fields) -> Pair:
    prompt = [*read_history(record, fields)[0], read_request(record, fields)]
    return _chat_pair(prompt, fields.instruction, record, fields)


def _after_input(record: Raw, fields: Fields) -> Pair:
    """Otherwise the words that two answers happen to begin with would pass for their prompt."""
    sides = record[fields.chosen], record[fields.rejected]
    if all(isinstance(side, str) and ASSISTANT in side for side in sides):
        fields.unused.add(fields.instruction)
        return _implicit(record, fields)
    prompt = read_prompt(record[fields.instruction], fields.instruction, fields)
    return _chat_pair(prompt, fields.instruction, record, fields)


def _after_messages(record: Raw, fields: Fields) -> Pair:
    prompt = read_messages(record[fields.messages], fields.messages, fields)[0]
    return _chat_pair(prompt, fields.messages, record, fields)


def _implicit(record: Raw, fields: Fields) -> Pair:
    if _sides_are_messages(record, fields):
        return _chat_pair([], "", record, fields)
    chosen, rejected = _plain_sides(record, fields)
    end = prompt_length(chosen, rejected)
    if not end:
        raise _no_shared_prompt(fields)
    return Pair(
        Completion(chosen[:end], as_answer(chosen[end:], fields.chosen)),
        Completion(chosen[:end], as_answer(rejected[end:], fields.rejected)),
    )


def prompt_is_inferred(record: Record, layout: Layout) -> bool:
    """Whether nothing but the words that both sides begin with says where the prompt ends."""
    return (
        layout is IMPLICIT
        and isinstance(record, Pair)
        and isinstance(record.chosen, Completion)
        and not record.chosen.prompt.endswith(ASSISTANT)
    )


def _sides_are_messages(record: Raw, fields: Fields) -> bool:
    sides = record[fields.chosen], record[fields.rejected]
    return any(isinstance(side, list | dict) for side in sides) or all(map(holds_messages, sides))


def _plain_sides(record: Raw, fields: Fields) -> tuple[str, str]:
    note_unused_setting(record, fields)
    chosen = as_answer(record[fields.chosen], fields.chosen)
    return chosen, as_answer(record[fields.rejected], fields.rejected)


def _chat_pair(prompt: list[Message], prompt_field: str, record: Raw, fields: Fields) -> Pair:
    chosen = read_answer(record[fields.chosen], fields.chosen, fields)
    rejected = read_answer(record[fields.rejected], fields.rejected, fields)
    check_ends_with_answer(chosen[0], fields.chosen)
    check_ends_with_answer(rejected[0], fields.rejected)
    if not _sides_are_whole(prompt, chosen[0], rejected[0]):
        chosen, rejected = after(prompt, chosen), after(prompt, rejected)
    elif any(message not in chosen[0] for message in prompt):
        fields.unused.add(prompt_field)
    shared = prompt_message_count(chosen[0], rejected[0])
    if not shared and not (fields.system and not is_blank(record[fields.system])):
        raise _no_shared_prompt(fields)
    return Pair(
        _side(chosen, shared, fields.chosen, record, fields),
        _side(rejected, shared, fields.rejected, record, fields),
    )


def _sides_are_whole(prompt: list[Message], chosen: list[Message], rejected: list[Message]) -> bool:
    # Some files keep a copy of the chosen conversation under "messages".
    return prompt == chosen or (repeats_prompt(prompt, chosen) and repeats_prompt(prompt, rejected))


def _side(turns: Turns, shared: int, field: str, record: Raw, fields: Fields) -> Conversation:
    messages, untrained = turns
    if (role := messages[shared]["role"]) != "assistant":
        raise Rejected(
            Reason.INVALID_FIELD,
            f"{quoted(fields.chosen)} and {quoted(fields.rejected)} first differ in a {role} "
            "turn, so they answer different prompts.",
        )
    turns = messages, untrained | answers_in(messages[:shared])
    return conversation_of(turns, field, record, fields)


def _no_shared_prompt(fields: Fields) -> Rejected:
    return Rejected(
        Reason.EMPTY_PROMPT,
        f"{quoted(fields.chosen)} and {quoted(fields.rejected)} begin differently, and the record "
        "has no prompt. Name its field with --column prompt=FIELD or --column instruction=FIELD.",
    )


_TASKS = (Task.PREFERENCE,)
AFTER_PROMPT = Layout(_TASKS, {**PROMPT, **_SIDES}, SETTING, _after_prompt)
AFTER_INSTRUCTION = Layout(_TASKS, {**INSTRUCTION, **_SIDES}, CONTEXT, _after_instruction)
AFTER_MESSAGES = Layout(_TASKS, {**MESSAGES, **_SIDES}, SETTING, _after_messages)
AFTER_INPUT = Layout(_TASKS, {**_INPUT, **_SIDES}, SETTING, _after_input)
IMPLICIT = Layout(_TASKS, _SIDES, SETTING, _implicit)


ASSISTANT = "\n\nAssistant:"


def prompt_length(chosen: str, rejected: str) -> int:
    r"""Up to the last shared "\n\nAssistant:", or else the last shared word boundary that leaves
    both answers some text. 0 where there is none.

    >>> prompt_length("The sky is blue", "The sky is black")
    10
    """
    shared = shared_length(chosen, rejected)
    header = chosen.rfind(ASSISTANT, 0, shared)
    if header >= 0:
        return header + len(ASSISTANT)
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
