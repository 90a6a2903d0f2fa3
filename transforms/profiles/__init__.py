"""Rows named and shaped for one trainer. No profile loses anything, so each can be undone."""

from collections.abc import Collection

import pyarrow as pa

from tokenloom.transforms.core.choices import Profile, Task
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.profiles import llama_factory, megatron, trl
from tokenloom.transforms.profiles.profile import ProfileRequest, ProfileSpec
from tokenloom.transforms.writers import Format

__all__ = ["check_profile", "from_profile", "profile_of", "to_profile"]

_SHAPES: dict[Profile, ProfileSpec] = {
    Profile.TRL: trl.SHAPE,
    Profile.LLAMA_FACTORY: llama_factory.SHAPE,
    Profile.MEGATRON: megatron.SHAPE,
}


def check_profile(
    profile: Profile,
    task: Task,
    format: Format,
    packed: bool,
    padded: bool,
    extra_columns: bool = False,
) -> None:
    """Refuses what the trainer could not take."""
    if profile is Profile.DEFAULT:
        return
    shape = _SHAPES[profile]
    if task not in shape.tasks:
        raise UsageError(
            f"--profile {profile} has no form for the task {task}, only for "
            f"{', '.join(shape.tasks)}. Leave --profile out."
        )
    if objection := shape.objection(ProfileRequest(task, format, packed, padded, extra_columns)):
        raise UsageError(f"--profile {profile}: {objection}")


def to_profile(rows: pa.Table, profile: Profile, task: Task) -> pa.Table:
    """From the default columns. Any others pass through."""
    return rows if profile is Profile.DEFAULT else _SHAPES[profile].apply(rows, task)


def from_profile(rows: pa.Table, profile: Profile, task: Task) -> pa.Table:
    """Back to the default columns. Any others pass through."""
    return rows if profile is Profile.DEFAULT else _SHAPES[profile].undo(rows, task)


def profile_of(columns: Collection[str]) -> Profile:
    """For rows that come without their manifest."""
    marked = (
        profile
        for profile, shape in _SHAPES.items()
        if any(mark.issubset(columns) for mark in shape.marks)
    )
    return next(marked, Profile.DEFAULT)
