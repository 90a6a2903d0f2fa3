"""What a layout is, and how it sees the fields of a record."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Record

Raw = dict[str, Any]
# For each role, the names that its field may have, best first.
Names = Mapping[Role, tuple[str, ...]]


@dataclass(slots=True)
class Fields:
    """The field that plays each role, as the record spells it. Empty where there is none."""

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
    # Fields that no role took. A layout adds those that it turns out not to need.
    unused: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Layout:
    # `auto` picks the first. The others are served when asked for.
    tasks: tuple[Task, ...]
    required: Names
    optional: Names
    # Raises `Rejected`.
    build: Callable[[Raw, Fields], Record]
