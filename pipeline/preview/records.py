"""An output's rows in the default columns, which is how they are shown and compared."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import pyarrow as pa

from tokenloom.pipeline.output.manifest import Manifest
from tokenloom.transforms.core.choices import Profile, Task
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.profiles import from_profile
from tokenloom.transforms.writers.jsonl import as_objects

NO_TEMPLATE = "This output holds records. Their text is shown without the chat template."
_CONTEXT = ("tools", "prompt")
_ANSWERS = ("messages", "completion", "text")


def default_rows(manifest: Manifest, stored: pa.Table, backend: Callable[[], Any]) -> pa.Table:
    """The records of --profile messages get the tokens of their bare text from `backend()`."""
    if not manifest.holds_records:
        return from_profile(stored, Profile(manifest.recipe["profile"]), manifest.task)
    parts: dict[str, tuple[str, ...]] = {"": _ANSWERS}
    if manifest.task is Task.PREFERENCE:
        parts = {"prompt_": (), "chosen_": ("chosen",), "rejected_": ("rejected",)}
    rows, encode = [], backend().encode
    for record in as_objects(stored):
        row = {"label": record.get("label") if manifest.task is Task.KTO else None}
        for prefix, answers in parts.items():
            ids: list[int] = []
            labels: list[int] = []
            for name in [name for name in (*_CONTEXT, *answers) if name in record]:
                for text, is_answer in _texts(name, record[name]):
                    encoded = encode(text, add_special_tokens=False).ids
                    ids += encoded
                    labels += encoded if is_answer else [IGNORED] * len(encoded)
            columns = {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}
            row |= {prefix + name: values for name, values in columns.items()}
        rows.append(row)
    return pa.Table.from_pylist(rows)


def _texts(name: str, value: Any) -> Iterator[tuple[str, bool]]:
    """Each stretch of a field's text, and whether it is an answer."""
    if isinstance(value, str):
        yield value, name not in _CONTEXT
    elif name == "tools":
        yield f"tools: {_as_text(value)}\n", False
    else:
        for turn in value:
            rest = dict(turn)
            role, content = rest.pop("role"), rest.pop("content")
            yield f"{role}: ", False
            is_answer = role == "assistant" and name not in _CONTEXT and rest.get("weight") != 0
            yield " ".join(map(_as_text, filter(None, (content, rest)))) + "\n", is_answer


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
