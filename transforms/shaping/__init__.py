"""Changes records before their layout is read: `--exclude`, `--map`, `--where`, each `--set`."""

import functools
import pickle
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import xxhash

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Reject, Rejected
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.readers.format import UntypedRecord

if TYPE_CHECKING:
    from tokenloom.transforms.shaping.expressions import Expression

Condition = Callable[[dict[str, Any]], Any]

# Keys of `RawRecords.counters`: the records that --exclude and --where left out, and with a
# field's name added, the units in which a field that --exclude reads occurs.
EXCLUDED, FILTERED_BY_WHERE, EXCLUDE_FOUND = "excluded", "filtered_by_where", "exclude_found "
# The records with no field that --exclude reads.
EXCLUDE_LACKING = "exclude_lacking"

# These details quote neither the record nor the expression, since either may name a person.
_IS_EXCLUDED = "--exclude is true of it."
_NOT_TRUE = "--where is not true of it."
_NO_RECORD = "--map gave no record for it."
# An expression that hits its limit on this many records, and on one in ten, ends the run.
_MOST_STOPPED = 10


def shape(raw: RawRecords, shaping: Shaping) -> RawRecords:
    """The shaped records, each with the line that it came from. `raw` is not changed.

    >>> raw = RawRecords([{"n": 1}, {"n": 2}], [1, 2], [], 2)
    >>> shaped = shape(raw, Shaping(where="n > 1", set=(("text", "No. {{ n }}"),)))
    >>> shaped.values, shaped.lines, shaped.rejects[0].reason.value
    ([{'n': 2, 'text': 'No. 2'}], [2], 'filtered')
    """
    return apply_expressions(apply_map(raw, shaping), shaping)


def apply_map(raw: RawRecords, shaping: Shaping) -> RawRecords:
    """The first half of `shape`: `--map`, on the records that `--exclude` leaves."""
    raw = _without_excluded(raw, shaping.exclude) if shaping.exclude else raw
    if shaping.map is None:
        return raw
    from tokenloom.transforms.shaping.map_function import Failed, call, unpack

    function = unpack(shaping.map)
    values: list[dict[str, Any]] = []
    lines, rejects = [], list(raw.rejects)
    for record, line in zip(raw.values, raw.lines, strict=True):
        try:
            results = call(function, record)
        except Failed as failed:
            detail = failed.detail if _surely_kept(record, shaping) else failed.unquoted
            rejects.append(Reject(line, failed.reason, detail))
            continue
        if not results:
            rejects.append(Reject(line, Reason.FILTERED, _NO_RECORD))
        values += map(UntypedRecord, results) if isinstance(record, UntypedRecord) else results
        lines += [line] * len(results)
    return replace(raw, values=values, lines=lines, rejects=sorted(rejects, key=attrgetter("line")))


def apply_expressions(raw: RawRecords, shaping: Shaping) -> RawRecords:
    """The second half of `shape`: `--where` and `--set`."""
    if not (shaping.where or shaping.set):
        return raw
    holds = _where(shaping.where) if shaping.where else None
    setters = [(str(it.field), it.evaluate) for it in expressions_of(None, shaping.set)]

    def shaped(record: dict[str, Any]) -> dict[str, Any] | None:
        if holds and not holds(record):
            return None
        record = type(record)(record) if setters else record
        for field, evaluate in setters:
            record[field] = evaluate(record)
        return record

    return _each_record(raw, shaped, _NOT_TRUE, FILTERED_BY_WHERE)


def digest(raw: RawRecords) -> str:
    """A hash of shaped records, with their lines and rejects. It stands for the user's functions
    in a unit's key, since nothing else shows all that their results depend on."""
    hashed = xxhash.xxh3_128()
    pickler = pickle.Pickler(SimpleNamespace(write=hashed.update), protocol=5)
    # Otherwise the bytes would depend on which equal strings are one object.
    pickler.fast = True
    pickler.dump(raw)
    return hashed.hexdigest()


@functools.lru_cache(maxsize=256)
def expressions_of(
    where: str | bytes | None, templates: tuple[tuple[str, str], ...]
) -> tuple["Expression", ...]:
    """The compiled expressions, in the order of use. Raises UsageError for one that is wrong."""
    from tokenloom.transforms.shaping.expressions import Expression

    conditions = [Expression(where)] if isinstance(where, str) else []
    return (*conditions, *(Expression(template, field) for field, template in templates))


def _where(where: str | bytes) -> Condition:
    if isinstance(where, str):
        return expressions_of(where, ())[0].evaluate
    from tokenloom.transforms.shaping.map_function import condition

    return condition(where, "where")


def _without_excluded(raw: RawRecords, exclude: str | bytes) -> RawRecords:
    from tokenloom.transforms.shaping.exclusion import exclusion
    from tokenloom.transforms.shaping.map_function import condition

    if isinstance(exclude, bytes):
        holds, found = condition(exclude, "exclude", quotes_errors=False), {}
    else:
        holds = (parsed := exclusion(exclude)).holds
        found = {EXCLUDE_FOUND + field: 1 for field in parsed.fields_in(raw.values)}
        if lacking := parsed.count_lacking(raw.values):
            found[EXCLUDE_LACKING] = lacking
    raw = replace(raw, counters=raw.counters | found)
    return _each_record(raw, lambda it: None if holds(it) else it, _IS_EXCLUDED, EXCLUDED)


def _each_record(
    raw: RawRecords,
    change: Callable[[dict[str, Any]], dict[str, Any] | None],
    detail: str,
    counter: str,
) -> RawRecords:
    """A record for which `change` gives None is filtered with `detail`, and added to `counter`."""
    from tokenloom.transforms.shaping.expressions import Stopped

    values: list[dict[str, Any]] = []
    lines, rejects, filtered, stopped = [], list(raw.rejects), 0, 0
    for record, line in zip(raw.values, raw.lines, strict=True):
        try:
            changed = change(record)
        except Rejected as rejected:
            rejects.append(rejected.at(line))
            stopped += isinstance(rejected, Stopped)
            if isinstance(rejected, Stopped) and stopped >= max(_MOST_STOPPED, len(values) / 10):
                raise TokenloomError(
                    f"{rejected.detail.replace('this record', f'{stopped} records', 1)} "
                    "Look for a loop that does not end, or simplify it."
                ) from None
            continue
        if changed is None:
            rejects.append(Reject(line, Reason.FILTERED, detail))
            filtered += 1
        else:
            values.append(changed)
            lines.append(line)
    rejects.sort(key=attrgetter("line"))
    counters = raw.counters | ({counter: filtered} if filtered else {})
    return replace(raw, values=values, lines=lines, rejects=rejects, counters=counters)


def _surely_kept(record: dict[str, Any], shaping: Shaping) -> bool:
    """Whether `--where` would keep a record that `--map` failed on, judging by it as it was read.

    If not, it may be that of a person who is being erased, and its reject must not quote it.
    """
    if not shaping.where:
        return True
    from tokenloom.transforms.shaping.fields import value_at

    paths = (path for it in expressions_of(shaping.where, ()) for path in it.paths)
    if any(value_at(path, record) is None for path in paths):
        return False
    try:
        # The function might have turned a field's text into a number.
        return all(map(_where(shaping.where), (record, UntypedRecord(record))))
    except Rejected:
        return False
