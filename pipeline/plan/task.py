"""Finds the one task of an output from the sample, or says how to make one of several."""

import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.errors import TokenloomError, naming_source
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.normalize import detect_task, normalize
from tokenloom.transforms.units import Input

_COLUMN_FLAG = re.compile(r"--column ('[^']*'|[a-z_]+=[^\s,]*[^\s,.])")
# A remedy is suggested only if it reads this share of the records.
_MOST = 0.9


@dataclass(frozen=True)
class _Found:
    """Some records of a file, and the task that they are for."""

    input: Input
    raw: RawRecords
    task: Task

    @property
    def place(self) -> str:
        file, source = self.input.names[0], self.input.source
        return file if source is None else f"the source {source} ({file})"


def is_replay(source: str | None, recipe: Recipe) -> bool:
    """Whether a source says `task: text`, with which it may stand in an sft output."""
    return source in recipe.sources and recipe.sources[source].options.get("task") is Task.TEXT


def task_of(
    heads: Iterable[tuple[Input, RawRecords]], recipe: Recipe, named: Collection[str]
) -> Task:
    """The task of every file but replay. `named` are the fields of `--column` that a file has."""
    found = [_detected(input, raw, recipe, named) for input, raw in heads]
    found = [it for it in found if not is_replay(it.input.source, recipe)]
    # By task: the first to have it, in words.
    stated: dict[Task, str] = {}
    if recipe.task is not Task.AUTO:
        stated[recipe.task] = f"the recipe says {recipe.task}"
    replay = next((name for name in recipe.sources if is_replay(name, recipe)), None)
    for name, source in recipe.sources.items():
        if (task := source.options.get("task", Task.AUTO)) not in (Task.AUTO, Task.TEXT):
            stated.setdefault(task, f"the source {name} says {task}")
    tasks = dict(stated)
    for each in found:
        tasks.setdefault(each.task, f"{each.place} holds {each.task} records")
    if replay and tasks.keys() != {Task.SFT}:
        tasks.setdefault(Task.TEXT, f"the source {replay} says text, which mixes only with sft")
    if len(tasks) == 1:
        return next(iter(tasks))
    remedy = _as_sft(found) if stated.keys() <= {Task.SFT} else None
    raise TokenloomError(
        f"An output has one task, but {', and '.join(tasks.values())}. "
        + (remedy or "Give each task an output of its own.")
    )


def _detected(input: Input, raw: RawRecords, recipe: Recipe, named: Collection[str]) -> _Found:
    asked = recipe.of_source(input.source).task
    with naming_source(input.source):
        try:
            task = detect_task(raw, input.columns, asked, input.names[0], named, input.shaping)
        except TokenloomError as error:
            if input.source is None or not (flags := _COLUMN_FLAG.findall(str(error))):
                raise
            # As flags, they would apply to every source.
            columns = dict(shlex.split(flag)[0].split("=", 1) for flag in flags)
            spelled = json.dumps(columns, ensure_ascii=False)
            raise TokenloomError(f"{error} (in the source: column: {spelled})") from None
    return _Found(input, raw, task)


def _as_sft(found: list[_Found]) -> str | None:
    """The options with which all of these files give sft rows, if there are any."""
    # By the name of a source, or of a plain input.
    keys: dict[str, str] = {}
    for each in found:
        if each.task is not Task.SFT:
            if not (own := next(_keys_for_sft(each), None)):
                return None
            keys.setdefault(each.input.source or each.input.names[0], own)
    caveat = " Labels are not read then." * any(it.task is Task.KTO for it in found)
    if any(each.input.source is not None for each in found):
        changes = (f"the source {name} `{own}`" for name, own in keys.items())
        return f"For one sft output, give {', and '.join(changes)}.{caveat}"
    if set(keys.values()) == {"task: sft"}:
        return f"For one sft output, add --task sft.{caveat}"
    changes = (f"{name} `{own}`" for name, own in keys.items())
    return (
        "For one sft output, list the inputs under `sources` in a recipe, and give "
        f"{', and '.join(changes)}.{caveat}"
    )


def _keys_for_sft(found: _Found) -> Iterator[str]:
    """Each entry of a source, as YAML, with which these records fit into an sft output."""
    input, raw = found.input, found.raw

    def fits(columns: dict[Role, str]) -> bool:
        read = normalize(raw, input.columns | columns, Task.SFT, input.shaping).values
        return len(read) >= _MOST * len(raw.values)

    if found.task is Task.TEXT:
        yield "task: text"
    if found.task is Task.PREFERENCE and any("chosen" in record for record in raw.values):
        for role in Role.OUTPUT, Role.MESSAGES:
            if fits({role: "chosen"}):
                yield f"task: sft, column: {{{role}: chosen}}"
    elif fits({}):
        yield "task: sft"
