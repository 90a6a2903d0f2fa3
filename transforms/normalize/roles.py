"""Finds a record's layout, and the field that plays each role, also inside other fields."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Record
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping
from tokenloom.transforms.normalize.finishing import ARGUMENT_FIELDS
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw, Reading
from tokenloom.transforms.normalize.layouts import LAYOUTS
from tokenloom.transforms.normalize.layouts.chat import MESSAGES
from tokenloom.transforms.normalize.layouts.scored import PAIR_SCORES
from tokenloom.transforms.normalize.messages.endings import may_tell_ending
from tokenloom.transforms.normalize.unused import may_name_media, without
from tokenloom.transforms.normalize.values import fold, listed, quoted, snake_case, unpacked
from tokenloom.transforms.normalize.verdicts import is_named_as_a_verdict

# The field that plays each role. Empty where the role is switched off.
Columns = Mapping[Role, str]

# Two words for the answer: either names it in a layout that uses the other.
_TWIN = {Role.COMPLETION: Role.OUTPUT, Role.OUTPUT: Role.COMPLETION}
_KNOWN_NAMES = frozenset(
    name
    for layout in LAYOUTS
    for names in (*layout.required.values(), *layout.optional.values(), layout.also_reads)
    for name in names
)
_PAIR_SCORES = frozenset(name for names in PAIR_SCORES for name in names)


@dataclass(frozen=True, slots=True)
class Match:
    """A layout, bound to one set of field names."""

    layout: Layout
    build: Callable[[Raw, Fields], Record]
    fields: Fields
    # The fields with arguments for the chat template.
    arguments: tuple[str, ...]
    unused: tuple[str, ...]
    # True for a document, which stands without the pictures of its page, and by `--column media=`.
    allows_media: bool
    # The field that `--column media=` names, or else the unused ones that may name media.
    media: tuple[str, ...]
    # The unused ones that may say that the answer was cut off.
    endings: tuple[str, ...]


def paths_of(columns: Columns) -> list[str]:
    return [path for path in columns.values() if path]


def is_read(
    field: str, columns: Columns, shaping: Shaping = NO_SHAPING, is_telling: bool = False
) -> bool:
    """Whether a reader must fetch a field. False where a top-level field's value cannot matter, so
    a reader may put None there.

    `is_telling` says that its type can hold text, a verdict or keys, which matter under any name.

    >>> is_read("Prompt", {}), is_read("id", {}), is_read("qa", {Role.OUTPUT: "qa.0.answer"})
    (True, False, True)
    """
    if shaping.exclude or shaping.map or shaping.where or shaping.set:
        return True
    name = fold(field)
    return bool(without({field: None}, shaping.ignored_fields)) and (
        is_telling
        or name in _KNOWN_NAMES
        or _is_argument(field, shaping)
        or is_named_as_a_verdict(field)
        or (Role.MEDIA not in columns and may_name_media(field))
        or any(f"{fold(path)}.".startswith(f"{name}.") for path in paths_of(columns))
    )


def _is_argument(key: str, shaping: Shaping) -> bool:
    template = shaping.template
    return snake_case(key) in (*ARGUMENT_FIELDS, *template.variables, *template.settings)


def _is_pair_score(key: str, shaping: Shaping) -> bool:
    return bool(shaping.min_margin) and snake_case(key) in _PAIR_SCORES


def match(record: Raw, columns: Columns, task: Task) -> Match | None:
    return first_fit(matches(tuple(record), columns, Reading(task)), record)


def first_fit(options: list[Match], record: Raw) -> Match | None:
    for option in options:
        if not option.layout.fits or option.layout.fits(record, option.fields):
            return option
    return None


def matches(keys: Sequence[str], columns: Columns, reading: Reading) -> list[Match]:
    """The layouts that these names allow. Those that use more of `columns` come first."""
    binder = _Binder(keys, columns)
    bound = [
        (layout, roles | binder.bind({**layout.optional, Role.MEDIA: ()}))
        for layout in _serving(reading.task)
        if len(roles := binder.bind(layout.required)) == len(layout.required)
    ]
    named = {find_key(keys, name) for name in paths_of(columns)}
    bound.sort(key=lambda fit: -len(named.intersection(fit[1].values())))
    options = []
    for layout, roles in bound:
        options.append(_match_of(layout, roles, keys, columns, reading))
        if not layout.fits:
            break
    return options


def _match_of(
    layout: Layout, roles: dict[Role, str], keys: Sequence[str], columns: Columns, reading: Reading
) -> Match:
    fields = Fields(reading, **{role.value: key for role, key in roles.items()})
    others = [
        key for key in keys if key not in roles.values() and fold(key) not in layout.also_reads
    ]
    arguments = tuple(key for key in others if _is_argument(key, reading.shaping))
    unused = tuple(
        key for key in others if key not in arguments and not _is_pair_score(key, reading.shaping)
    )
    allows_media = bool(fields.text) or Role.MEDIA in columns
    media = () if allows_media else tuple(sorted(filter(may_name_media, unused)))
    media = (fields.media,) if fields.media else media
    build = (reading.task is Task.PROMPT and layout.build_prompt) or layout.build
    # Beside anything but messages, a "status" is more often that of a ticket or an order.
    endings = tuple(
        key for key in unused if may_tell_ending(key) and (fields.messages or fold(key) != "status")
    )
    return Match(layout, build, fields, arguments, unused, allows_media, media, endings)


def mismatch(record: Raw, columns: Columns, task: Task) -> Rejected:
    """Why no layout fits."""
    found = f"Its fields are {listed(record)}." if record else "It has no fields."
    if other := match(record, columns, Task.AUTO):
        detail = f"This is a {other.layout.tasks[0]} record, and the task is {task}. {found}"
        return Rejected(Reason.WRONG_TASK, detail)
    layout, roles = _nearest(_Binder(tuple(record), columns), task)
    missing = [role for role in layout.required if role not in roles]
    if len(missing) == len(layout.required):
        return Rejected(Reason.UNKNOWN_LAYOUT, f"The record has no known layout. {found}")
    name = _named(missing[0], columns) or layout.required[missing[0]][0]
    return Rejected(Reason.MISSING_FIELD, f"The record has no {quoted(name)}. {found}")


def _nearest(binder: "_Binder", task: Task) -> tuple[Layout, dict[Role, str]]:
    """The layout with most of its required fields present, and then with fewest missing."""

    def closeness(fit: tuple[Layout, dict[Role, str]]) -> tuple[int, int, int]:
        required, roles = fit[0].required.keys(), fit[1].keys()
        return len(required & roles), -len(required - roles), len(roles)

    by_names = (layout for layout in _serving(task) if not layout.fits)
    return max(
        ((it, binder.bind({**it.required, **it.optional})) for it in by_names), key=closeness
    )


def _serving(task: Task) -> Iterator[Layout]:
    """The layouts for a task. `auto` has no bare prompts, which are more often broken."""
    if task is Task.AUTO:
        return (layout for layout in LAYOUTS if layout.tasks[0] is not Task.PROMPT)
    return (layout for layout in LAYOUTS if task in layout.tasks)


def _named(role: Role, columns: Columns) -> str | None:
    """The field that `--column` gives a role. None where it is left to the usual names."""
    twin = columns.get(_TWIN.get(role, role))
    return columns.get(role) or twin or columns.get(role, twin)


class _Binder:
    """Gives roles their fields. A field that `--column` names plays that role alone."""

    def __init__(self, keys: Sequence[str], columns: Columns) -> None:
        # With `input=`, a field called "input" must not become a pair's instruction instead.
        taken = {find_key(keys, name or role.value) for role, name in columns.items()}
        free = [key for key in keys if key not in taken]
        self._free = {fold(key): key for key in reversed(free)} | {key: key for key in free}
        names = {role: _named(role, columns) for role in Role} if columns else {}
        self._named = {
            role: name and find_key(keys, name) for role, name in names.items() if name is not None
        }

    def bind(self, wanted: Names) -> dict[Role, str]:
        roles = {}
        for role, names in wanted.items():
            usual = filter(None, map(self._free.get, names))
            if key := self._named[role] if role in self._named else next(usual, None):
                roles[role] = key
        return roles


def find_key(keys: Collection[str], name: str) -> str | None:
    """The key spelled exactly so, or else the first that differs only in case and spaces."""
    if name in keys:
        return name
    folded = fold(name)
    return next((key for key in keys if fold(key) == folded), None)


def lift_nested(record: Raw, paths: Iterable[str]) -> Raw:
    """Opens each field that a path leads through, so that what was not asked for keeps a name.

    >>> lift_nested({"id": 1, "qa": [{"q": "Why?", "votes": 2}]}, ["qa.0.q"])
    {'id': 1, 'qa.0.q': 'Why?', 'qa.0.votes': 2}
    """
    lifted = dict(record)
    opened: set[str] = set()
    for path in paths:
        while find_key(lifted, path) is None:
            parent = _longest_parent(lifted, path)
            if parent is None or parent in opened:
                break
            opened.add(parent)
            for key, value in _children(lifted[parent]):
                lifted.setdefault(f"{parent}.{key}", value)
    wanted = {find_key(lifted, path) for path in paths}
    # Messages still play their own role when a path picks, say, a label out of them.
    whole = [key for key in opened if fold(key) in MESSAGES[Role.MESSAGES]]
    wanted.update(whole)
    inside_whole = tuple(f"{key}." for key in whole)
    return {
        key: value
        for key, value in lifted.items()
        if key in wanted or not (key in opened or key.startswith(inside_whole))
    }


def _longest_parent(record: Raw, path: str) -> str | None:
    while "." in path:
        path = path.rpartition(".")[0]
        if (key := find_key(record, path)) is not None:
            return key
    return None


def _children(value: Any) -> Iterable[tuple[object, Any]]:
    structure = unpacked(value)
    if isinstance(structure, dict):
        return structure.items()
    return enumerate(structure) if isinstance(structure, list) else ()
