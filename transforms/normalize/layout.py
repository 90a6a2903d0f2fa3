"""What a layout is: the names of its fields, and a function that builds a record from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Completion, Conversation, Record
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping
from tokenloom.transforms.normalize.images import RecordImages
from tokenloom.transforms.normalize.unused import UnusedFields

Raw = dict[str, Any]
# For each role, the names that its field may have, best first.
Names = Mapping[Role, tuple[str, ...]]

# The tasks that a request with its answer can serve.
ANSWER_TASKS = (Task.SFT, Task.SEQ2SEQ, Task.PROMPT)


@dataclass(frozen=True, slots=True)
class Reading:
    """What the records of one unit share: the options, and what is noted about them."""

    task: Task
    shaping: Shaping = NO_SHAPING
    unused: UnusedFields = field(default_factory=UnusedFields)
    # The codes of the counters that the current record adds one to.
    counted: set[str] = field(default_factory=set)
    # None unless the tokenizer is a vision model's.
    images: RecordImages | None = None


@dataclass(slots=True)
class Fields:
    """The field that plays each role, as the record spells it. Empty where there is none."""

    reading: Reading
    prompt: str = ""
    completion: str = ""
    instruction: str = ""
    input: str = ""
    output: str = ""
    system: str = ""
    history: str = ""
    messages: str = ""
    tools: str = ""
    chosen: str = ""
    rejected: str = ""
    text: str = ""
    text_pair: str = ""
    label: str = ""
    media: str = ""
    candidates: str = ""
    scores: str = ""


@dataclass(frozen=True)
class Layout:
    # `auto` picks the first, unless that is `prompt`. The others are served when asked for.
    tasks: tuple[Task, ...]
    required: Names
    optional: Names
    # Raises `Rejected`.
    build: Callable[[Raw, Fields], Record]
    # For `--task prompt`, where the answer need not be sound. Default: `build`, less its answer.
    build_prompt: Callable[[Raw, Fields], Completion | Conversation] | None = None
    # Where names are not enough: "contents" may be Gemini's messages, or an article.
    fits: Callable[[Raw, Fields], bool] | None = None
    # The names of fields that it reads though they play no role.
    also_reads: tuple[str, ...] = ()
