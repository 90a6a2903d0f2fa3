"""Finds the task from a sample of a file, or says what to do about fields that it does not know."""

import difflib
import re
from collections import Counter
from collections.abc import Collection

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.rules import NO_SHAPING, Shaping
from tokenloom.transforms.normalize.hints import advice
from tokenloom.transforms.normalize.layout import Raw, Reading
from tokenloom.transforms.normalize.normalizer import RecordReader, normalize
from tokenloom.transforms.normalize.remedies import flag
from tokenloom.transforms.normalize.roles import (
    Columns,
    find_key,
    first_fit,
    lift_nested,
    match,
    matches,
    paths_of,
)
from tokenloom.transforms.normalize.unused import without
from tokenloom.transforms.normalize.values import as_boolean, is_blank, listed, quoted

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_SENTENCE = re.compile(r"\w [^ ]+ \w|\w[.?!]$")
_OWN_COLUMNS = " To name fields for some files only, list those under `sources` in a recipe."


def named_fields(sample: RawRecords, columns: Columns, shaping: Shaping = NO_SHAPING) -> set[str]:
    """Those of the fields in `columns` that some record has."""
    keys = {key: None for record in _prepared(sample, columns, shaping) for key in record}
    return {path for path in paths_of(columns) if find_key(keys, path) is not None}


def _prepared(sample: RawRecords, columns: Columns, shaping: Shaping) -> list[Raw]:
    paths = paths_of(columns)
    return [lift_nested(without(record, shaping.ignored_fields), paths) for record in sample.values]


def detect_task(
    sample: RawRecords,
    columns: Columns,
    task: Task,
    file_name: str,
    in_other_files: Collection[str] = (),
    shaping: Shaping = NO_SHAPING,
) -> Task:
    """The task of most records. A task that was asked for is checked against the sample.

    A file of another layout may lack the named fields that are `in_other_files`.
    """
    name = printable(file_name)
    records = _prepared(sample, columns, shaping)
    if not records:
        if task is Task.AUTO:
            raise TokenloomError(_no_records(sample, name))
        return task
    keys = list(dict.fromkeys(key for record in records for key in record))
    _check_not_by_column(sample, columns, task, name)
    unseen = {role: field for role, field in columns.items() if field not in in_other_files}
    _check_columns(keys, unseen, name)
    votes = _votes(records, columns, task)
    if not votes:
        _check_columns(keys, columns, name, otherwise=_OWN_COLUMNS)
        raise TokenloomError(_no_layout(records, keys, columns, task, name))
    if task is not Task.AUTO:
        return task
    return _winner(votes, records, columns, name)


def _votes(records: list[Raw], columns: Columns, task: Task) -> Counter[Task]:
    """Counts the tasks of the sound records or, with none, those that the field names fit."""
    reader = RecordReader(columns, task)
    votes: Counter[Task] = Counter()
    for record in records:
        try:
            votes[reader.read(record)[1].layout.tasks[0]] += 1
        except Rejected:
            continue
    if votes:
        return votes
    fits = (match(record, columns, task) for record in records)
    return Counter(found.layout.tasks[0] for found in fits if found)


def _winner(votes: Counter[Task], records: list[Raw], columns: Columns, name: str) -> Task:
    labels = _kto_labels(records, columns) if Task.KTO in votes else []
    others = [label for label in labels if as_boolean(label) is None]
    # Labels that are mostly names, or scores among which 0 and 1 occur, do not mean kto.
    are_scores = any(_NUMBER.fullmatch(label) for label in others) and not (
        {"true", "false"} & set(labels)
    )
    if are_scores or len(others) > len(labels) / 2:
        votes[Task.SFT] += votes.pop(Task.KTO)
    elif votes[Task.SFT] >= votes[Task.KTO] and False in map(as_boolean, labels):
        raise TokenloomError(
            f"Only some records of {name} have a label, and sft would train on those that are "
            "labelled false. Say which is meant with --task sft or --task kto."
        )
    return votes.most_common(1)[0][0]


def _kto_labels(records: list[Raw], columns: Columns) -> list[str]:
    options = {keys: matches(keys, columns, Reading(Task.KTO)) for keys in set(map(tuple, records))}
    fits = ((record, first_fit(options[tuple(record)], record)) for record in records)
    labels = (record[found.fields.label] for record, found in fits if found)
    return [str(label).strip().lower() for label in labels if not is_blank(label)]


def _check_not_by_column(sample: RawRecords, columns: Columns, task: Task, name: str) -> None:
    """Refuses a table in one object, which the reader could not tell from a record."""
    record, *others = sample.values
    if others or not record or normalize(sample, columns, task).values:
        return
    by_column = all(map(_is_column, record.values()))
    if by_column or _is_column(record) or _is_by_id(record) or record.keys() >= {"columns", "data"}:
        raise TokenloomError(
            f"{name} holds one object with a whole table in it, not an object for each record. "
            'With pandas, save it by to_json(orient="records", lines=True).'
        )


def _is_by_id(record: Raw) -> bool:
    """Whether it holds records by their ids. A --column would read only one of them."""
    shapes = [tuple(it) if isinstance(it, dict) else () for it in record.values()]
    return len(shapes) > 2 and all(shapes) and len(set(shapes)) <= len(shapes) // 2


def _is_column(value: object) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(str(key).isdecimal() for key in value)
    return isinstance(value, list) and len(value) > 1 and isinstance(value[0], str | int)


def _check_columns(keys: list[str], columns: Columns, name: str, otherwise: str = "") -> None:
    for role, field in columns.items():
        if field and find_key(keys, field) is None:
            close = difflib.get_close_matches(field, list(map(str, keys)), n=1)
            hint = f" Try {flag(role, close[0])}" if close and not otherwise else otherwise
            raise TokenloomError(
                f"{name} has no field {quoted(field)}, which --column names as the {role}. "
                f"Its fields are {listed(keys)}.{hint}"
            )


def _no_records(sample: RawRecords, name: str) -> str:
    if not sample.rejects:
        return f"{name} holds no records."
    first = sample.rejects[0]
    return f"No record at the start of {name} can be read. Line {first.line}: {first.detail}"


def _no_layout(records: list[Raw], keys: list[str], columns: Columns, task: Task, name: str) -> str:
    if not keys:
        return f"No known layout in {name}. Its records have no fields."
    wanted = "known" if task is Task.AUTO else task.value
    message = f"No {wanted} layout in {name}. Its fields are {listed(keys)}."
    if any(_SENTENCE.search(str(key)) for key in keys):
        message += " If those are a table's first values, add a header row."
    return f"{message} {advice(records, columns, task)}"
