"""{"prompt": ...} and {"question": ...} with no answer, for `--task prompt` alone"""

from dataclasses import replace

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.normalize.conversations import SYSTEM_AND_TOOLS
from tokenloom.transforms.normalize.layout import Fields, Layout, Raw
from tokenloom.transforms.normalize.layouts import instruction, prompt_completion
from tokenloom.transforms.normalize.messages import holds_messages

_TASKS = (Task.PROMPT,)
_PROMPT = Layout(_TASKS, prompt_completion.PROMPT, SYSTEM_AND_TOOLS, prompt_completion.build_prompt)
_QUESTION = Layout(
    _TASKS,
    {Role.INSTRUCTION: ("instruction", "question", "problem", "query")},
    instruction.CONTEXT,
    instruction.build_prompt,
)
LAYOUTS = (_PROMPT, _QUESTION)


def _is_list_of_messages(record: Raw, fields: Fields) -> bool:
    prompt = record[fields.prompt]
    return not isinstance(prompt, dict) and holds_messages(prompt)


# RL data often keeps the question and the answer that its prompt was made from. The prompt wins.
OF_MESSAGES = replace(_PROMPT, fits=_is_list_of_messages)
