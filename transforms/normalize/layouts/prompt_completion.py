"""{"prompt": ..., "completion": ...}, as plain text or as messages"""

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Completion, Conversation
from tokenloom.transforms.normalize.conversations import (
    SETTING,
    after,
    answers_in,
    conversation_of,
    read_answer,
    read_prompt,
    repeats_prompt,
)
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.messages import holds_messages
from tokenloom.transforms.normalize.values import as_answer, as_prompt, is_blank

PROMPT: Names = {Role.PROMPT: ("prompt",)}


def build(record: Raw, fields: Fields) -> Completion | Conversation:
    prompt, answer = record[fields.prompt], record[fields.completion]
    # After a plain prompt, a string that looks like messages is an answer that is written in JSON.
    if not holds_messages(prompt) and not isinstance(answer, list | dict):
        note_unused_setting(record, fields)
        return Completion(as_prompt(prompt, fields.prompt), as_answer(answer, fields.completion))
    history = read_prompt(prompt, fields.prompt, fields)
    messages, untrained = read_answer(answer, fields.completion, fields)
    if not repeats_prompt(history, messages):
        turns = after(history, (messages, untrained))
    elif messages[: len(history)] == history:
        turns = messages, untrained | answers_in(history)
    else:
        fields.unused.add(fields.prompt)
        turns = messages, untrained
    return conversation_of(turns, fields.completion, record, fields)


def note_unused_setting(record: Raw, fields: Fields) -> None:
    """Plain text has no place for a system turn or tools."""
    for field in (fields.system, fields.tools):
        if field and not is_blank(record[field]):
            fields.unused.add(field)


_TASKS = (Task.SFT, Task.SEQ2SEQ)
LAYOUT = Layout(_TASKS, {**PROMPT, Role.COMPLETION: ("completion", "response")}, SETTING, build)
# These answers belong to an instruction if there is one. A "prompt" beside it is then often the
# whole example as text, with the answer in it.
WITH_OUTPUT = Layout(_TASKS, {**PROMPT, Role.COMPLETION: ("output", "answer")}, SETTING, build)
