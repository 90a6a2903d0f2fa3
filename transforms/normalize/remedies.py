"""The options that would put an unread field into the rows, spelled for a shell."""

import json
import re
import shlex
from collections.abc import Sequence
from itertools import starmap
from typing import Any

from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.normalize.layout import Fields, Raw
from tokenloom.transforms.normalize.messages import holds_messages
from tokenloom.transforms.normalize.shapes import answer_key, is_turns, tool_names
from tokenloom.transforms.normalize.unused import words_of
from tokenloom.transforms.normalize.values import unpacked

_ANSWER = re.compile(
    r"(answer|solution|output|response|completion|target)s?|ideal|gold|truth|expected"
)
_REASONING = re.compile(
    r"reason\w*|think\w*|thoughts?|cot|rationales?|scratchpad|analysis|explanations?"
)
# Jinja has its own use for the words that are left out.
_NAME = re.compile(r"(?!(?i:true|false|none)$|(not|and|or|in|is|if|else|record)$)[^\W\d]\w*")
_GAP = r'{{ "\n\n" }}'


def flag(role: Role, field: str) -> str:
    return f"--column {shlex.quote(f'{role}={printable(field)}')}"


def spelled(keys: Sequence[str]) -> str:
    """A path of keys as --where and --set read it.

    >>> spelled(["meta", "score"]), spelled(["First Name", "0"])
    ('meta.score', 'record["First Name"][0]')
    """

    def step(at: int, key: str) -> str:
        if _NAME.fullmatch(key):
            return f".{key}"
        return f"[{key if at and key.isdecimal() else json.dumps(key, ensure_ascii=False)}]"

    return f"record{''.join(starmap(step, enumerate(keys)))}".removeprefix("record.")


def remedy_for(
    field: str, value: Any, path: str, record: Raw, fields: Fields, is_unanswered: bool
) -> str:
    """The option that would put unread text into the example.

    For text at `path`, inside the unread `field` that holds `value`. Empty if it takes --map.
    `is_unanswered` says that the example is a chat that ends with a request.
    """
    value = unpacked(value)
    if "[]" in field:
        return ""
    if tool_names(value):
        return flag(Role.TOOLS, field)
    if is_turns(value):
        return flag(Role.HISTORY if fields.instruction else Role.MESSAGES, field)
    if is_unanswered and (answer := _answer_at(value, field, path)):
        return flag(Role.OUTPUT, answer)
    is_list = path.endswith("[]")
    if "[]" in (path := path.removesuffix("[]")):
        return ""

    def as_written(name: str, suffix: str = "") -> str:
        return f"{{{{ {spelled([name] if name in record else name.split('.'))}{suffix} }}}}"

    def is_text(name: str) -> bool:
        return bool(name) and not holds_messages(record[name])

    text = as_written(path, r' | default([], true) | join("\n")' if is_list else ' or ""')
    request = fields.input or fields.instruction or fields.prompt
    answer = fields.output or fields.completion
    if fields.text:
        return _set(fields.text, as_written(fields.text) + _GAP + text)
    # "CoT" is no word of camel case.
    if any(map(_REASONING.fullmatch, words_of(path) + words_of(path.lower()))):
        thought = f"<think>{text}</think>"
        return _set(answer, thought + as_written(answer)) if is_text(answer) else ""
    if names_an_answer(path) or names_an_answer(field):
        if is_list or fields.messages or not is_text(answer):
            return ""
        # Unlike --column, this also takes the records that lack the field.
        return _set(answer, as_written(path, f" or {spelled([answer])}"))
    if not is_list and fields.instruction and not fields.input and not fields.chosen:
        return flag(Role.INPUT, path)
    if is_text(request):
        return _set(request, text + _GAP + as_written(request, ' or ""'))
    return "" if is_list or fields.system else flag(Role.SYSTEM, path)


def names_an_answer(path: str) -> bool:
    """Such a field must never be offered a place in the prompt.

    >>> [names_an_answer(it) for it in ("meta.gold_answers[]", "answer_type", "target.lang")]
    [True, False, False]
    """
    return any(map(_ANSWER.fullmatch, words_of(path.rpartition(".")[2])[-1:]))


def _answer_at(value: Any, field: str, path: str) -> str:
    """The whole answer that the text at `path` is part of: a model's turn, or the field itself."""
    if path == field:
        return field if names_an_answer(field) else ""
    place = field
    for key in path.removeprefix(field).replace("[]", ".0").split(".")[1:]:
        if isinstance(value, dict) and answer_key(value):
            return place
        if isinstance(value, list):
            value = value[0] if value else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
        place += f".{key}"
    return ""


def remedy_for_choices(columns: Sequence[str], record: Raw, fields: Fields) -> str:
    """The --set that adds choices from columns of their own, a line each, to the question."""
    request = fields.instruction or fields.prompt
    if not request or not isinstance(record.get(request), str):
        return ""
    lines = [f'{{{{ "\\n" }}}}{it[-1]}. {{{{ {spelled([it])} | default("") }}}}' for it in columns]
    return _set(request, f"{{{{ {spelled([request])} }}}}{''.join(lines)}")


def _set(field: str, template: str) -> str:
    return f"--set {shlex.quote(printable(f'{field}={template}'))}"


def where_flag(path: str, condition: str) -> str:
    """A turn's key, such as "messages[].ok", has to pass in every turn that has it.

    >>> print(where_flag("meta.ok", "!= false"))
    --where 'meta.ok != false'
    """
    turns, is_on_turns, key = path.partition("[].")
    if is_on_turns:
        values = f"{spelled([turns])} | map(attribute={json.dumps(key)}, default=none)"
        values += ' | reject("none")'
        if condition.startswith("!="):
            test = f"{condition.removeprefix('!= ')} not in {values} | list"
        elif condition.startswith("not in"):
            test = f'not {values} | select("in", {condition.removeprefix("not in ")}) | list'
        else:
            sign, limit = condition.split()[-2:]
            test = f'not {values} | map("float") | reject("{sign}", {limit}) | list'
    elif path.endswith(".0"):
        # A list with a verdict for each sample needs one that is good.
        sign, limit = condition.split()[-2:]
        test = f'{spelled(path.split(".")[:-1])} | default([]) | select("{sign}", {limit}) | list'
    else:
        test = f"{spelled(path.split('.'))} {condition}"
    return f"--where {shlex.quote(printable(test))}"
