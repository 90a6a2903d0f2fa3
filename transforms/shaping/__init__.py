"""Changes records before their layout is read: `--map`, then `--where`, then each `--set`."""

import functools
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Reject, Rejected
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.readers.format import UntypedRecord

if TYPE_CHECKING:
    from tokenloom.transforms.shaping.expressions import Expression

# They quote neither the record nor the expression, since --where also serves to erase a person.
_NOT_TRUE = "--where is not true of it."
_NO_RECORD = "--map gave no record for it."
# An expression that hits its limit on this many records, and on one in ten, ends the run.
_MOST_STOPPED = 10


def shape(raw: RawRecords, shaping: Shaping) -> RawRecords:
    """Each result keeps the line of the record that it came from. `raw` is not changed.

    >>> raw = RawRecords([{"n": 1}, {"n": 2}], [1, 2], [], 2)
    >>> shaped = shape(raw, Shaping(where="n > 1", set=(("text", "No. {{ n }}"),)))
    >>> shaped.values, shaped.lines, shaped.rejects[0].reason.value
    ([{'n': 2, 'text': 'No. 2'}], [2], 'filtered')
    """
    return apply_expressions(apply_map(raw, shaping), shaping)


def apply_map(raw: RawRecords, shaping: Shaping) -> RawRecords:
    if shaping.map is None:
        return raw
    from tokenloom.transforms.shaping.map_function import call, unpack

    function = unpack(shaping.map)
    values: list[dict[str, Any]] = []
    lines, rejects = [], list(raw.rejects)
    for record, line in zip(raw.values, raw.lines, strict=True):
        try:
            results = call(function, record)
        except Rejected as rejected:
            rejects.append(rejected.at(line))
            continue
        if not results:
            rejects.append(Reject(line, Reason.FILTERED, _NO_RECORD))
        values += map(UntypedRecord, results) if isinstance(record, UntypedRecord) else results
        lines += [line] * len(results)
    return replace(raw, values=values, lines=lines, rejects=sorted(rejects, key=attrgetter("line")))


def apply_expressions(raw: RawRecords, shaping: Shaping) -> RawRecords:
    if not (shaping.where or shaping.set):
        return raw
    from tokenloom.transforms.shaping.expressions import Stopped

    expressions, stopped = expressions_of(shaping.where, shaping.set), 0
    holds = expressions[0].evaluate if shaping.where else None
    setters = [(it.field, it.evaluate) for it in expressions if it.field is not None]
    values: list[dict[str, Any]] = []
    lines, rejects, filtered = [], list(raw.rejects), Reason.FILTERED
    for record, line in zip(raw.values, raw.lines, strict=True):
        try:
            if holds and not holds(record):
                rejects.append(Reject(line, filtered, _NOT_TRUE))
                continue
            shaped = type(record)(record) if setters else record
            for field, evaluate in setters:
                shaped[field] = evaluate(shaped)
        except Rejected as rejected:
            rejects.append(rejected.at(line))
            stopped += isinstance(rejected, Stopped)
            if isinstance(rejected, Stopped) and stopped >= max(_MOST_STOPPED, len(values) / 10):
                raise TokenloomError(
                    f"{rejected.detail.replace('this record', f'{stopped} records', 1)} "
                    "Look for a loop that does not end."
                ) from None
            continue
        values.append(shaped)
        lines.append(line)
    return replace(raw, values=values, lines=lines, rejects=sorted(rejects, key=attrgetter("line")))


@functools.lru_cache(maxsize=256)
def expressions_of(
    where: str | None, templates: tuple[tuple[str, str], ...]
) -> tuple["Expression", ...]:
    """In the order in which they are applied. Raises UsageError for one that does not compile."""
    from tokenloom.transforms.shaping.expressions import Expression

    conditions = [Expression(where)] if where else []
    return (*conditions, *(Expression(template, field) for field, template in templates))
