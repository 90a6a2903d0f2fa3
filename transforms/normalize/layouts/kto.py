"""Any sft layout with a boolean {"label": ...}"""

from collections.abc import Callable
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Completion, Conversation, Judged
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import answers_in, check_ends_with_answer
from tokenloom.transforms.normalize.layout import Fields, Layout, Raw
from tokenloom.transforms.normalize.layouts import chat, instruction, prompt_completion
from tokenloom.transforms.normalize.values import quoted

# A CSV cell and a JSON value of the same spelling mean the same.
_VERDICTS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def verdict(label: Any) -> bool | None:
    """
    >>> verdict(" TRUE"), verdict(0), verdict("good")
    (True, False, None)
    """
    return _VERDICTS.get(str(label).strip().lower())


def _judged(unjudged: Layout, read: Callable[[Raw, Fields], Completion | Conversation]) -> Layout:
    def build(record: Raw, fields: Fields) -> Judged:
        desirable = verdict(record[fields.label])
        if desirable is None:
            detail = f"{quoted(fields.label)} is {quoted(record[fields.label])}"
            raise Rejected(Reason.INVALID_LABEL, f"{detail}, and must be true or false.")
        example = read(record, fields)
        if isinstance(example, Conversation):
            example = _judged_turns(example, fields)
        return Judged(example, desirable)

    required = {**unjudged.required, Role.LABEL: ("label", "kto_tag")}
    return Layout((Task.KTO,), required, unjudged.optional, build)


def _judged_turns(example: Conversation, fields: Fields) -> Conversation:
    """The label is about the whole of a `completion`, and otherwise about the last turn."""
    messages = example.messages
    check_ends_with_answer(messages, fields.completion or fields.messages)
    if fields.completion:
        return example
    return Conversation(messages, example.tools, example.untrained | answers_in(messages[:-1]))


AFTER_PROMPT = _judged(prompt_completion.LAYOUT, prompt_completion.build)
AFTER_INSTRUCTION = _judged(instruction.LAYOUT, instruction.build)
WITH_OUTPUT = _judged(prompt_completion.WITH_OUTPUT, prompt_completion.build)
OF_MESSAGES = _judged(chat.LAYOUT, chat.build)
