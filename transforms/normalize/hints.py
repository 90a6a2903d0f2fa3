"""What to tell a user whose records have no known layout.

`--column` flags are suggested only where the sample reads with them, and either one field is a list
of turns or of exchanges, or the names leave no doubt and no other field looks like part of the
example.
"""

import re
from collections.abc import Iterator
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import RawRecords, Record
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.normalize.layout import Raw
from tokenloom.transforms.normalize.normalizer import normalize
from tokenloom.transforms.normalize.prose import is_running_text
from tokenloom.transforms.normalize.remedies import flag
from tokenloom.transforms.normalize.roles import Columns, find_key, match
from tokenloom.transforms.normalize.shapes import is_turns, names_a_speaker
from tokenloom.transforms.normalize.unused import may_change_training, words_of
from tokenloom.transforms.normalize.values import is_missing, listed, snake_case, unpacked

# The sample's values under each path.
Leaves = dict[str, list[Any]]

_REQUEST = (
    "instruction|question|prompt|problem|query|request|q|frage|pregunta|pergunta|domanda|vraag"
    "|вопрос|问题|質問|질문"
)
# Also names of metadata, so they count only for text of several words.
_SOURCE = "human|user|source|src|article|document|dialogue"
_ANSWER = (
    "answer|solution|reply|response|output|completion|target|tgt|summary|assistant|a|antwort"
    "|respuesta|resposta|risposta|réponse|antwoord|ответ|答案|回答|답변"
)
_AN_ANSWER = re.compile(rf"({_ANSWER})s?")
_CONTEXT = "input|context|passage"
_TEXT = "text|body|content|document|article|sentence|review|tweet|comment|story|paragraph"
_LABEL = "label|class|category|intent|sentiment|target"
_FILLER = re.compile(r"(the|text|content|user|input|gold|correct|final|model|raw|assistant)s?")
_TEXT_PAIRS = (
    ("premise", "hypothesis"),
    *((f"{noun}1", f"{noun}2") for noun in ("sentence", "question", "text")),
    ("text_a", "text_b"),
)
_BOOKKEEPING = re.compile(r"(.*[_.])?(id|idx|index|uuid|start|count|type)(\.0)?|unnamed.*|")
# A field with such a word may be a rival answer, a verdict on the answer, or part of the request.
_PART_OF_AN_EXAMPLE = re.compile(
    rf"({_REQUEST}|{_ANSWER}|{_CONTEXT}|[b-e]|choice|option|candidate|ending|label|score|rating"
    r"|reward|rank|winner|preference|preferred|chosen|correct|incorrect|wrong|good|bad|better"
    r"|worse|safe|toxic|role|speaker|system|history|replie)s?"
)
_A_WORSE_ANSWER = re.compile("rejected|dispreferred|non|bad|worse|wrong|incorrect|negative")
_MOST_LISTS_TRIED = 20
_OPTIONAL = frozenset({Role.INPUT, Role.SYSTEM, Role.HISTORY, Role.TOOLS, Role.MEDIA})
_DEEPEST = 4
_UNKNOWN = {
    Task.PREFERENCE: "the prompt, the chosen answer and the rejected one",
    Task.KTO: "the request, the answer and its label",
    Task.CLASSIFY: "the text and its label",
    Task.TEXT: "the text",
    Task.PROMPT: "the prompt",
}


def advice(records: list[Raw], columns: Columns, task: Task) -> str:
    """
    >>> advice([{"problem": "1+1?", "level": "1", "solution": "2"}], {}, Task.AUTO)
    'Try --column instruction=problem --column output=solution'
    """
    leaves = _leaves_of(records)
    ways = [
        _as_exchanges(records, leaves, columns, task)
        or _flags(records, leaves, columns, task)
        or _by_shape(records, leaves, columns, task)
    ]
    if task is not Task.AUTO and (other := match(records[0], columns, Task.AUTO)):
        other_task = other.layout.tasks[0]
        found = normalize(RawRecords(records[:1], [0], [], 0), columns, other_task)
        if found.rejects and found.rejects[0].reason is Reason.WRONG_TASK and not any(ways):
            return found.rejects[0].detail
        ways.append(f"--task {other_task}")
    if any(ways):
        return f"Try {' or '.join(filter(None, ways))}"
    said = f"It is unknown which of them hold {_UNKNOWN.get(task, 'the request and its answer')}."
    answers = [path for path in leaves if any(map(_AN_ANSWER.fullmatch, words_of(path)))]
    if len(answers) > 1:
        said += f" {listed(answers)} each look like an answer."
    if lists := [path for path, values in leaves.items() if any(map(_is_several, values))]:
        said += f" There are several items in {listed(lists)}, and --map can make a record of each."
    said += " Name fields with --column ROLE=FIELD, or build one from others with --set."
    if names_a_speaker(leaves):
        said += ' If each record is one turn, first group those of a chat under "messages".'
    if task is Task.AUTO and match(records[0], columns, Task.PROMPT):
        said += " For prompts with no answers, use --task prompt."
    return said


def likely_request(record: Raw) -> Columns:
    """The best guess at the field that holds the request, for a record with no known layout.

    >>> likely_request({"inputs": "Why?", "targets": "Because of the tide."})
    {<Role.INSTRUCTION: 'instruction'>: 'inputs'}
    """
    leaves = _leaves_of([record])
    chats = [path for path, values in leaves.items() if is_turns(values[0])]
    plan = {Role.MESSAGES: chats} if chats else _request(leaves)
    return {role: paths[0] for role, paths in plan.items() if paths and role is not Role.INPUT}


def _leaves_of(records: list[Raw]) -> Leaves:
    leaves: Leaves = {}
    for record in records:
        for path, value in _leaves(record):
            if not is_missing(value) and not _BOOKKEEPING.fullmatch(snake_case(path)):
                leaves.setdefault(path, []).append(value)
    return leaves


def _flags(records: list[Raw], leaves: Leaves, columns: Columns, task: Task) -> str:
    named = {role: key for role, name in columns.items() if (key := find_key(leaves, name))}
    free = {path: values for path, values in leaves.items() if path not in named.values()}
    for plan in _plans(free, task):
        roles = {role: paths for role, paths in plan.items() if role not in columns}
        if named.keys() - plan.keys() - _OPTIONAL or any(len(it) != 1 for it in roles.values()):
            continue
        guess = {role: path for role, (path,) in roles.items()}
        others = (path for path in free if path not in guess.values())
        if any(_may_be_part(path, free[path]) for path in others if not _is_usual(path)):
            continue
        read = _read(records, {**columns, **guess}, task)
        if len(set(guess.values())) < len(guess) or len(read) * 2 <= len(records):
            continue
        for role in list(guess):
            fewer = {other: path for other, path in guess.items() if other is not role}
            if _read(records, {**columns, **fewer}, task) == read:
                guess = fewer
        return " ".join(flag(role, path) for role, path in guess.items())
    return ""


def _by_shape(records: list[Raw], leaves: Leaves, columns: Columns, task: Task) -> str:
    """The one list of turns that reads as a chat. The run then warns of what stands beside it."""
    path = _only_chat(records, {path: it[0] for path, it in leaves.items()}, columns, task)
    return flag(Role.MESSAGES, path) if path and is_turns(leaves[path][0]) else ""


def _as_exchanges(records: list[Raw], leaves: Leaves, columns: Columns, task: Task) -> str:
    """The one list of requests with their answers, as in [{"user": ..., "assistant": ...}].

    Beside an instruction, a passage or an answer, its items are more likely separate examples.
    """
    firsts: dict[str, Any] = {}
    for record in reversed(records):
        firsts |= {path: it for path, it in _leaves(record, opens_lists=False) if it}
    path = _only_chat(records, firsts, columns, task)
    if not path or is_turns(firsts[path]):
        return ""
    others = {key: it for key, it in leaves.items() if not f"{key}.".startswith(f"{path}.")}
    return "" if _called(f"{_REQUEST}|{_CONTEXT}|{_ANSWER}", others) else flag(Role.MESSAGES, path)


def _only_chat(records: list[Raw], firsts: dict[str, Any], columns: Columns, task: Task) -> str:
    """The path of the list of objects that reads as a chat, if just one does.

    `firsts` has a value for each path. Images are passed over: the tokenizer decides about them.
    """
    if Role.MESSAGES in columns:
        return ""
    lists = [
        path
        for path, value in firsts.items()
        if isinstance(value, list) and isinstance(value[0], dict)
        if not any(map(_A_WORSE_ANSWER.fullmatch, words_of(path)))
    ]
    as_text = {**columns, Role.MEDIA: ""}
    chats = [
        path
        for path in lists[:_MOST_LISTS_TRIED]
        if 2 * len(_read(records, {**as_text, Role.MESSAGES: path}, task)) > len(records)
    ]
    return chats[0] if len(chats) == 1 else ""


def _read(records: list[Raw], columns: Columns, task: Task) -> list[Record]:
    return normalize(RawRecords(records, [0] * len(records), [], 0), columns, task).values


def _plans(free: Leaves, task: Task) -> Iterator[dict[Role, list[str]]]:
    """Each way to read the records, as the paths that could play each of its roles."""
    chats = [path for path, values in free.items() if is_turns(values[0])]
    chats = [path for path in chats if not any(map(_A_WORSE_ANSWER.fullmatch, words_of(path)))]
    request = _request(free)
    sides = {
        Role.CHOSEN: _called("chosen|preferred", free, "answer|response"),
        Role.REJECTED: _called("rejected|dispreferred|non", free, "answer|response|preferred"),
    }
    if task in (Task.AUTO, Task.PREFERENCE):
        yield request | sides
    label = {Role.LABEL: _called("label", free)} if task is Task.KTO else {}
    if task in (Task.AUTO, Task.SFT, Task.SEQ2SEQ, Task.KTO):
        yield {Role.MESSAGES: chats} | label
        yield request | {Role.OUTPUT: _called(_ANSWER, free)} | label
    if task is Task.PROMPT:
        yield {Role.MESSAGES: chats}
        yield request
    texts = {Role.TEXT: _called(_TEXT, free)}
    if task in (Task.AUTO, Task.CLASSIFY):
        label = {Role.LABEL: _called(_LABEL if task is Task.CLASSIFY else "label", free)}
        for first, second in _TEXT_PAIRS:
            if (text := find_key(free, first)) and (pair := find_key(free, second)):
                yield {Role.TEXT: [text], Role.TEXT_PAIR: [pair]} | label
        yield texts | label
    if task in (Task.AUTO, Task.TEXT):
        yield texts


def _request(free: Leaves) -> dict[Role, list[str]]:
    prose = {path: values for path, values in free.items() if any(map(_is_prose, values))}
    paths = _called(_REQUEST, free) or _called("input", free) or _called(_SOURCE, prose)
    # A field that is not called a prompt is seldom ready for the model without a template.
    if paths == [find_key(free, "prompt")]:
        return {Role.PROMPT: paths}
    context = [path for path in _called(_CONTEXT, free) if path not in paths]
    return {Role.INSTRUCTION: paths} | ({Role.INPUT: context} if context else {})


def _called(names: str, leaves: Leaves, fillers: str = "") -> list[str]:
    """The paths named by one of `names` alone, and not under a key such as "bad".

    >>> _called(_ANSWER, dict.fromkeys(["the reply", "qa.answers.0", "wrong_answer", "bad.reply"]))
    ['the reply', 'qa.answers.0']
    """
    found = []
    for path in leaves:
        keys = [words for key in path.split(".") if (words := words_of(key))]
        for at, key in enumerate(keys):
            rest = [word for words in keys[at:] for word in words]
            others = [word for word in rest if not re.fullmatch(rf"({names})s?", word)]
            is_plain = all(_FILLER.fullmatch(it) or re.fullmatch(fillers, it) for it in others)
            if len(others) < len(rest) and is_plain:
                found.append(path)
            if path in found or _names_a_part(key):
                break
    return found


def _names_a_part(words: list[str]) -> bool:
    return any(_PART_OF_AN_EXAMPLE.fullmatch(word) or may_change_training(word) for word in words)


def _may_be_part(path: str, values: list[Any]) -> bool:
    return _names_a_part(words_of(path)) or any(
        isinstance(it, list | dict) or (isinstance(it, str) and is_running_text(it))
        for it in values
    )


def _is_usual(path: str) -> bool:
    return snake_case(path) in ("system", "system_prompt", "tools")


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and " " in value.strip()


def _is_several(value: Any) -> bool:
    return isinstance(value, list) and not is_turns(value)


def _leaves(
    record: dict[Any, Any], prefix: str = "", opens_lists: bool = True
) -> Iterator[tuple[str, Any]]:
    """Values by path. A list is opened only if taking its first item loses nothing."""
    for key, given in record.items():
        path, value = f"{prefix}{key}", unpacked(given)
        if opens_lists and _is_several(value) and value and all(item == value[0] for item in value):
            value = {0: value[0]}
        if isinstance(value, dict) and prefix.count(".") < _DEEPEST and not _is_usual(path):
            yield from _leaves(value, f"{path}.", opens_lists)
        else:
            yield path, value
