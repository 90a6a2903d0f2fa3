"""The profile messages: records in TRL's standard layouts, in place of their tokens.

A unit cannot know what the others hold. So its shard has each record as JSON, in the one column
`record`, and its counters say which fields it saw. The output gets the columns that hold them all.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum, auto
from typing import Any, NoReturn

import msgspec
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import IMAGES
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.profiles.profile import ProfileRequest, ProfileSpec, replace_columns

RECORD = "record"
TEMPLATE_ARGUMENTS = "chat_template_kwargs"
# Every field that a record can have, in the order of the columns.
FIELDS = (
    *("messages", "prompt", "chosen", "rejected", "completion", "text", "label"),
    *("tools", TEMPLATE_ARGUMENTS),
)
# For each task, the sets of fields of which a record has one.
LAYOUTS = {
    Task.SFT: (("messages",), ("prompt", "completion"), ("text",)),
    Task.TEXT: (("text",),),
    Task.PREFERENCE: (("prompt", "chosen", "rejected"),),
    Task.KTO: (("prompt", "completion", "label"),),
    Task.PROMPT: (("prompt",),),
}


class Shape(StrEnum):
    """What a field holds."""

    TEXT = auto()
    BOOLEAN = auto()
    # Turns with a role and a text, and nothing else.
    PLAIN_TURNS = auto()
    LIST = auto()
    OTHER = auto()


# A struct of every key would give each turn a null `tool_calls`, which templates take for a call.
TYPES = {
    Shape.TEXT: pa.string(),
    Shape.BOOLEAN: pa.bool_(),
    Shape.PLAIN_TURNS: pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
    Shape.LIST: pa.list_(pa.json_()),
    Shape.OTHER: pa.json_(),
}


def shape_counters(record: Mapping[str, Any]) -> Iterator[str]:
    """The name of a counter for each field of a record.

    >>> list(shape_counters({"prompt": [{"role": "user", "content": "Hi"}], "label": True}))
    ['field prompt plain_turns', 'field label boolean']
    """
    for name, value in record.items():
        shape = {str: Shape.TEXT, bool: Shape.BOOLEAN, list: Shape.LIST}.get(type(value))
        if shape is Shape.LIST and all(map(_is_plain_turn, value)):
            shape = Shape.PLAIN_TURNS
        yield _counter(name, shape or Shape.OTHER)


def count_of(counters: Mapping[str, int], name: str, *shapes: Shape) -> int:
    """How many records have this field, in one of these shapes or else in any."""
    return sum(counters.get(_counter(name, shape), 0) for shape in shapes or Shape)


def column_shapes(counters: Mapping[str, int]) -> dict[str, Shape]:
    """For each field that occurs, the narrowest shape that holds all of its values.

    >>> column_shapes({"field messages plain_turns": 9, "field messages list": 1})
    {'messages': <Shape.LIST: 'list'>}
    """
    shapes = {}
    for name in FIELDS:
        if seen := {shape for shape in Shape if count_of(counters, name, shape)}:
            wider = Shape.LIST if seen == {Shape.PLAIN_TURNS, Shape.LIST} else Shape.OTHER
            shapes[name] = seen.pop() if len(seen) == 1 else wider
    return shapes


def with_record_columns(rows: pa.Table, shapes: Mapping[str, Shape]) -> pa.Table:
    """A column for each field, in place of the column `record`."""
    records = list(map(msgspec.json.decode, rows[RECORD].to_pylist()))
    columns = {}
    for name, shape in shapes.items():
        # TRL unpacks the arguments, and fails on a null.
        absent: object = {} if name == TEMPLATE_ARGUMENTS else None
        columns[name] = _column([record.get(name, absent) for record in records], shape)
    return replace_columns(rows, [RECORD], columns)


def _column(values: list[Any], shape: Shape) -> pa.Array:
    encode = msgspec.json.encode
    if shape is Shape.LIST:
        lists = [None if value is None else list(map(encode, value)) for value in values]
        return pa.array(lists, pa.list_(pa.string())).cast(TYPES[shape])
    if shape is Shape.OTHER:
        texts = [None if value is None else encode(value) for value in values]
        return pa.array(texts, pa.string()).cast(TYPES[shape])
    return pa.array(values, TYPES[shape])


def _is_plain_turn(value: dict[str, Any]) -> bool:
    return value.keys() == {"role", "content"} and isinstance(value["content"], str)


def _counter(name: str, shape: Shape) -> str:
    return f"field {name} {shape}"


def _problem(request: ProfileRequest) -> str | None:
    if request.packed or request.padded:
        flag = "--pack" if request.packed else "--pad-to-max-length"
        return f"{flag} works on tokens, and this writes records. Leave it to the trainer."
    return None


def _no_tokens(rows: pa.Table, task: Task) -> NoReturn:
    raise UsageError(
        "This output was written with --profile messages, so it holds records and no tokens. "
        "Open it with `datasets`, or run the job without that profile."
    )


SPEC = ProfileSpec(
    tasks=tuple(LAYOUTS),
    problem=_problem,
    # The rows come from `with_record_columns`.
    apply=lambda rows, task, padding: rows,
    undo=_no_tokens,
    recognises=lambda names: False,
    holds=(IMAGES,),
)
