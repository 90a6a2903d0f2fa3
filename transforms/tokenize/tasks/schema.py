"""The schema of each task's rows, without the optional columns."""

import pyarrow as pa

from tokenloom.transforms.core.choices import PromptColumn, Task
from tokenloom.transforms.core.columns import TOKEN_TYPE_IDS, task_columns
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer

_COMPAT_STRINGS = (
    *("prompt", "chosen", "rejected"),
    *("chosen_response_only", "rejected_response_only"),
)


def row_schema(staged: StagedTokenizer, rules: Rules) -> pa.Schema:
    fields = [(column.name, column.type) for column in task_columns(rules.task)]
    if rules.task is Task.PREFERENCE and rules.compat:
        fields += [(name, pa.string()) for name in _COMPAT_STRINGS]
    if rules.task is Task.CLASSIFY and staged.gives_token_type_ids:
        fields.insert(-1, (TOKEN_TYPE_IDS.name, TOKEN_TYPE_IDS.type))
    if rules.task is Task.PROMPT:
        fields.append(("prompt", prompt_type(rules.prompt_column)))
    return pa.schema(fields)


def prompt_type(column: PromptColumn) -> pa.DataType:
    """The Arrow type of the column `prompt`.

    A struct would give every message a null `tool_calls`, which templates take for a call.
    """
    message = pa.struct({"role": pa.string(), "content": pa.string()})
    if column is PromptColumn.TEXT:
        return pa.string()
    return pa.list_(message if column is PromptColumn.MESSAGES else pa.json_())


def empty_table(schema: pa.Schema) -> pa.Table:
    """A table with no rows. Arrow's own `Schema.empty_table` raises for a list of JSON values."""
    return pa.table([pa.nulls(0, field.type) for field in schema], schema)
