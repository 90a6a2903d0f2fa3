"""The checks of `tokenloom doctor`: all that a run needs, without starting a job."""

import os
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.workspace import PRIVATE, Workspace
from tokenloom.pipeline.plan.inputs import Inputs, list_recipe_inputs
from tokenloom.pipeline.plan.plan import Plan, make_plan
from tokenloom.pipeline.plan.rules import resolve_tokenizer
from tokenloom.pipeline.runners import choose_runner
from tokenloom.pipeline.runners.progress import Progress
from tokenloom.transforms.core.errors import TokenloomError, debugging, describe
from tokenloom.transforms.readers.settings import spell_size
from tokenloom.transforms.storage import Storage, canonical_url, is_local, join, redact

T = TypeVar("T")


@dataclass(frozen=True)
class Diagnosis:
    check: str
    status: Literal["ok", "failed", "skipped"]
    message: str


def diagnose(recipe: Recipe) -> list[Diagnosis]:
    """A failed check stops only those that depend on it, so one call shows every problem."""
    storage, found = Storage(recipe.storage_options), []

    def check(name: str, attempt: Callable[[], T], summary: Callable[[T], str]) -> T | None:
        try:
            value = attempt()
            found.append(Diagnosis(name, "ok", summary(value)))
        except Exception as error:
            if debugging():
                raise
            found.append(Diagnosis(name, "failed", describe(error)))
            return None
        return value

    inputs = check("input", lambda: list_recipe_inputs(recipe, storage), _about_inputs)
    workspace = check(
        "output",
        lambda: _writable_workspace(canonical_url(recipe.output), storage),
        lambda it: f"{redact(it.root)} can be listed, written, read and cleared.",
    )
    staged = check(
        "tokenizer",
        lambda: resolve_tokenizer(recipe, storage),
        lambda it: f"{redact(recipe.tokenizer)} is staged.",
    )
    if inputs and workspace and staged:
        check("records", lambda: make_plan(recipe, inputs, workspace), _about_records)
    else:
        found.append(Diagnosis("records", "skipped", "It needs the three checks above."))
    grouped = inputs.grouped if inputs else []
    check("runner", lambda: choose_runner(recipe, grouped, Progress()), lambda it: it.diagnose())
    return found


def _about_inputs(inputs: Inputs) -> str:
    count, size = len(inputs.files), sum(input.file.size for input in inputs.files)
    return f"{count:,} {'file' if count == 1 else 'files'}, {spell_size(size)}."


def _about_records(plan: Plan) -> str:
    return f"A sample of {len(plan.sample.records.values):,} fits the task {plan.rules.task}."


def _writable_workspace(root: str, storage: Storage) -> Workspace:
    """Writes a file, reads it back and removes it, with any folders that it made."""
    try:
        workspace = Workspace(root, storage, versioned=False)
    except TokenloomError:
        workspace = Workspace(root, storage, versioned=True)
    probe, data = join(root, PRIVATE, f"doctor-{uuid.uuid4().hex}"), b"probe"
    new_folders = list(_missing_folders(probe))
    try:
        storage.write(probe, data)
        if storage.read(probe) != data:
            raise TokenloomError(f"{redact(root)} gives back other bytes than were written.")
    finally:
        storage.remove([probe])
        for folder in filter(Path.is_dir, new_folders):
            os.rmdir(folder)
    return workspace


def _missing_folders(url: str) -> Iterator[Path]:
    """Innermost first. A bucket has no folders."""
    return (folder for folder in Path(url).parents if is_local(url) and not folder.exists())
