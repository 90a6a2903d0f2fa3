"""Checks a shard of --profile messages: that each record is in one of its task's layouts."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tokenloom.pipeline.verify.verdict import Problem
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.profiles.messages import LAYOUTS
from tokenloom.transforms.writers.jsonl import as_objects


def check_records(stored: pa.Table, task: Task, path: str) -> Iterator[Problem]:
    layouts = LAYOUTS[task]

    def fits(record: dict[str, Any]) -> bool:
        return any(all(_is_sound(name, record.get(name)) for name in it) for it in layouts)

    if faulty := [row for row, record in enumerate(as_objects(stored), 1) if not fits(record)]:
        names = ", or ".join(" and ".join(layout) for layout in layouts)
        detail = f"A record for {task} needs {names}, each as text or as turns."
        yield Problem("wrong_record", path, detail, faulty[0], len(faulty))


def _is_sound(name: str, value: Any) -> bool:
    if name == "label":
        return isinstance(value, bool)
    if isinstance(value, list):
        return bool(value) and all(isinstance(turn, dict) and "role" in turn for turn in value)
    return isinstance(value, str)
