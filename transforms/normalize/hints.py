"""Guesses the `--column` flags for a record of no known layout. They are advice, never applied."""

import re
import shlex
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.normalize.layout import Raw
from tokenloom.transforms.normalize.roles import Columns, find_key, nearest
from tokenloom.transforms.normalize.values import fold
from tokenloom.transforms.readers.format import names_a_speaker

_BOOKKEEPING = re.compile(r"(?i)(.*[_ .])?(id|idx|index|uuid)|unnamed.*|column \d+|")
_REQUEST = re.compile(r"problem|query|input|inputs|request|human|user")
_ANSWER = re.compile(r"(answer|solution|reply|response|output|target|summary|assistant)s?(\..*)?")
# What people call the field of a role, where that is not a name that a layout takes.
_LIKELY_NAMES = {
    Role.PROMPT: _REQUEST,
    Role.INSTRUCTION: _REQUEST,
    Role.COMPLETION: _ANSWER,
    Role.OUTPUT: _ANSWER,
    Role.CHOSEN: re.compile(r"(chosen|preferred).*"),
    Role.REJECTED: re.compile(r"(rejected|non_preferred).*"),
    Role.LABEL: re.compile(r"labels?|class|category|intent|sentiment|target"),
}


def flag(role: Role, field: str) -> str:
    return f"--column {shlex.quote(f'{role}={printable(field)}')}"


def suggest_columns(record: Raw, columns: Columns, task: Task) -> str:
    """
    >>> suggest_columns({"problem": "1+1?", "level": "1", "solution": "2"}, {}, Task.AUTO)
    '--column instruction=problem --column output=solution'
    """
    free = {path: it for path, it in _leaves(record).items() if not _BOOKKEEPING.fullmatch(path)}
    task = _likely_task(free) if task is Task.AUTO and not columns else task
    layout, roles = nearest(list(record), columns, task)
    for role in layout.required.keys() & roles.keys():
        free.pop(roles[role], None)
    missing = [role for role in layout.required if role not in roles]
    if len(missing) == len(layout.required) and task in (Task.AUTO, Task.SFT, Task.SEQ2SEQ):
        missing = _roles_for(free, task)
    if task is Task.CLASSIFY and missing == [Role.TEXT] and len(free) == 2:
        missing.append(Role.TEXT_PAIR)
    # A field that was not called a prompt is seldom ready for the model without a template.
    missing = [Role.INSTRUCTION if role is Role.PROMPT else role for role in missing]
    return " ".join(flag(role, field) for role, field in _assigned(missing, free).items())


def _likely_task(free: Raw) -> Task:
    if any(_LIKELY_NAMES[Role.REJECTED].fullmatch(fold(path)) for path in free):
        return Task.PREFERENCE
    has_answer = any(_ANSWER.fullmatch(fold(path)) for path in free)
    return Task.CLASSIFY if find_key(free, "label") and not has_answer else Task.AUTO


def _roles_for(free: Raw, task: Task) -> list[Role]:
    if any(isinstance(value, list) for value in free.values()):
        return [Role.MESSAGES]
    return [Role.TEXT] if len(free) == 1 and task is Task.AUTO else [Role.INSTRUCTION, Role.OUTPUT]


def _assigned(roles: list[Role], free: Raw) -> dict[Role, str]:
    """A role takes a field of a likely name. The others take the longest, in the record's order."""
    found: dict[Role, str] = {}
    for role in roles:
        left = (path for path in free if path not in found.values())
        if path := next((path for path in left if _is_likely(role, path, free[path])), None):
            found[role] = path
    open_roles = [role for role in roles if role not in found and role is not Role.LABEL]
    rest = [path for path in free if path not in found.values()]
    longest = sorted(rest, key=lambda path: -len(str(free[path])))[: len(open_roles)]
    found.update(zip(open_roles, (path for path in rest if path in longest), strict=False))
    return {role: found.get(role, "FIELD") for role in roles}


def _is_likely(role: Role, path: str, value: Any) -> bool:
    if role is Role.MESSAGES:
        return isinstance(value, list)
    return role in _LIKELY_NAMES and _LIKELY_NAMES[role].fullmatch(fold(path)) is not None


def _leaves(record: Raw, prefix: str = "") -> Raw:
    """Single values and lists of messages, by path. A list of answers stands for its first."""
    leaves = {}
    for key, value in record.items():
        if isinstance(value, list) and not _are_messages(value):
            value = dict(enumerate(value[:1])) if _ANSWER.fullmatch(fold(f"{prefix}{key}")) else {}
        if not isinstance(value, dict):
            leaves[f"{prefix}{key}"] = value
        elif prefix.count(".") < 3:
            leaves.update(_leaves(value, f"{prefix}{key}."))
    return leaves


def _are_messages(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], dict) and names_a_speaker(map(str, items[0]))
