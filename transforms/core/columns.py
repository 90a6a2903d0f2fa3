"""The columns of the output, each declared once: its type, and how it is cut, padded and packed.

The schema, packing, padding, the exchange, `verify` and the collator all follow from this.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.ragged import ragged
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.core.statistics import Counts


class Per(Enum):
    """What a column has one value for."""

    # A list that is cut with the ids, joined by packing, and padded.
    TOKEN = auto()
    # A list of things that belong to the row. It is joined by packing, and never cut or padded.
    ITEM = auto()
    # One value, which packing puts into a list with those of the row's other examples.
    ROW = auto()


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    per: Per = Per.TOKEN
    # What a padded position holds. None stands for the tokenizer's pad id.
    padding: int | None = 0
    # A prompt is padded on the left, where generation needs it.
    pads_left: bool = False
    # It says how a token is predicted. So it holds `padding` on a packed example's first token,
    # which a trainer's shift would otherwise predict from the example before.
    is_target: bool = False

    def filler(self, pad_id: int) -> int:
        return pad_id if self.padding is None else self.padding

    def of(self, part: str) -> "Column":
        """The same for one part of a preference pair, as in `chosen_labels`, if any."""
        return replace(self, name=f"{part}_{self.name}") if part else self

    def is_in(self, schema: pa.Schema) -> bool:
        """Whether the rows have this column.

        A carried field may have the name of a column that these rows lack, but not its type.
        """
        return self.name in schema.names and schema.field(self.name).type == self.type


@dataclass(frozen=True, kw_only=True)
class OptionalColumn(Column):
    """A column that is in every shard of an output if one row needs it, and otherwise in none."""

    # The field of `Counts` and of the row metadata that is not 0 where it is needed.
    needed_by: str
    # The column for rows that were made without it.
    default: Callable[[pa.Table], pa.Array]
    # How a user gets an output without it.
    remedy: str


def _weights_of_labels(rows: pa.Table) -> pa.Array:
    labels = ragged(rows[LABELS.name])
    return labels.like((labels.values != IGNORED).astype(np.float32)).to_arrow()


def _no_images(rows: pa.Table) -> pa.Array:
    return pa.repeat(pa.scalar([], IMAGES.type), len(rows))


INPUT_IDS = Column("input_ids", pa.list_(pa.int32()), padding=None)
ATTENTION_MASK = Column("attention_mask", pa.list_(pa.int8()))
TOKEN_TYPE_IDS = Column("token_type_ids", pa.list_(pa.int8()))
LABELS = Column("labels", pa.list_(pa.int32()), padding=IGNORED, is_target=True)
CLASS_LABEL = Column("labels", pa.int64(), Per.ROW)
KTO_LABEL = Column("label", pa.bool_(), Per.ROW)
# Made by packing: the length of each example in the row.
SEQ_LENGTHS = Column("seq_lengths", pa.list_(pa.int32()), Per.ITEM)
LOSS_WEIGHTS = OptionalColumn(
    "loss_weights",
    pa.list_(pa.float32()),
    is_target=True,
    needed_by="weighted",
    default=_weights_of_labels,
    remedy="use no weight but 0 and 1",
)
IMAGES = OptionalColumn(
    "images",
    pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()})),
    Per.ITEM,
    needed_by="images",
    default=_no_images,
    remedy="leave out the records with images",
)

OPTIONAL_COLUMNS = (LOSS_WEIGHTS, IMAGES)
_INPUTS = (INPUT_IDS, ATTENTION_MASK)
_PROMPT = tuple(replace(column, pads_left=True) for column in _INPUTS)
_LABELLED = (*_INPUTS, LABELS)
_OF_TASKS = {
    Task.PREFERENCE: (
        *(column.of("prompt") for column in _PROMPT),
        *(column.of(side) for side in ("chosen", "rejected") for column in _LABELLED),
    ),
    Task.KTO: (*_LABELLED, KTO_LABEL),
    Task.CLASSIFY: (*_INPUTS, CLASS_LABEL),
    Task.PROMPT: _PROMPT,
}


def task_columns(task: Task) -> tuple[Column, ...]:
    """The columns that every row of a task has."""
    return _OF_TASKS.get(task, _LABELLED)


def declared_columns(schema: pa.Schema, task: Task) -> dict[str, Column]:
    """Those of a table, by name. Any other column has one value for each row."""
    possible = (*task_columns(task), TOKEN_TYPE_IDS, SEQ_LENGTHS, *OPTIONAL_COLUMNS)
    return {column.name: column for column in possible if column.is_in(schema)}


def needed_columns(counts: Counts) -> tuple[OptionalColumn, ...]:
    """
    >>> [column.name for column in needed_columns(Counts(weighted=1))]
    ['loss_weights']
    """
    return tuple(column for column in OPTIONAL_COLUMNS if getattr(counts, column.needed_by))


def with_optional_columns(rows: pa.Table, wanted: Collection[OptionalColumn]) -> pa.Table:
    """The rows with just these of the optional columns, last and in their order.

    >>> with_optional_columns(pa.table({"labels": [[-100, 7]]}), OPTIONAL_COLUMNS).to_pylist()
    [{'labels': [-100, 7], 'loss_weights': [0.0, 1.0], 'images': []}]
    """
    present = [column.name for column in OPTIONAL_COLUMNS if column.is_in(rows.schema)]
    result = rows.drop_columns(present)
    for column in OPTIONAL_COLUMNS:
        if column in wanted:
            values = rows[column.name] if column.name in present else column.default(rows)
            result = result.append_column(pa.field(column.name, column.type), values)
    return result
