"""The columns of each task's rows."""

import pyarrow as pa

from tokenloom.transforms.core.choices import PromptColumn, Task
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer

_IDS = pa.list_(pa.int32())
_MASK = pa.list_(pa.int8())
_INPUTS = {"input_ids": _IDS, "attention_mask": _MASK}
_LABELLED = {**_INPUTS, "labels": _IDS}
_COMPAT_STRINGS = (
    *("prompt", "chosen", "rejected"),
    *("chosen_response_only", "rejected_response_only"),
)


def row_schema(staged: StagedTokenizer, rules: Rules) -> pa.Schema:
    match rules.task:
        case Task.PREFERENCE:
            parts = {"prompt": _INPUTS, "chosen": _LABELLED, "rejected": _LABELLED}
            lists = {f"{part}_{name}": _LABELLED[name] for part in parts for name in parts[part]}
            strings = dict.fromkeys(_COMPAT_STRINGS if rules.compat else (), pa.string())
            return pa.schema(lists | strings)
        case Task.KTO:
            return pa.schema({**_LABELLED, "label": pa.bool_()})
        case Task.CLASSIFY:
            types = {"token_type_ids": _MASK} if staged.gives_token_type_ids else {}
            return pa.schema({**_INPUTS, **types, "labels": pa.int64()})
        case Task.PROMPT:
            return pa.schema({**_INPUTS, "prompt": prompt_type(rules.prompt_column)})
        case _:
            return pa.schema(_LABELLED)


def prompt_type(column: PromptColumn) -> pa.DataType:
    """A struct would give every message a null `tool_calls`, which templates take for a call."""
    message = pa.struct({"role": pa.string(), "content": pa.string()})
    if column is PromptColumn.TEXT:
        return pa.string()
    return pa.list_(message if column is PromptColumn.MESSAGES else pa.json_())
