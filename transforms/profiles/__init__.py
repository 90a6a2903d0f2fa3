"""Profiles: the columns as one trainer reads them. All but `messages` can be undone."""

from collections.abc import Collection

import pyarrow as pa

from tokenloom.transforms.core.choices import Profile, Task
from tokenloom.transforms.core.columns import OptionalColumn
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.profiles import llama_factory, loss_mask, megatron, messages, trl
from tokenloom.transforms.profiles.profile import Padding, ProfileRequest, ProfileSpec
from tokenloom.transforms.writers import Format

__all__ = ["check_columns", "check_profile", "from_profile", "profile_of", "to_profile"]

_SPECS: dict[Profile, ProfileSpec] = {
    Profile.TRL: trl.SPEC,
    Profile.LLAMA_FACTORY: llama_factory.SPEC,
    Profile.MEGATRON: megatron.SPEC,
    # After megatron, whose rows have a loss_mask too.
    Profile.LOSS_MASK: loss_mask.SPEC,
    Profile.MESSAGES: messages.SPEC,
}
_NO_PADDING = Padding()


def check_profile(
    profile: Profile,
    task: Task,
    format: Format,
    packed: bool,
    padded: bool,
    extra_columns: bool = False,
) -> None:
    """Refuses what the trainer could not take."""
    if format is Format.JSONL and profile is not Profile.MESSAGES:
        raise UsageError(
            "--format jsonl is for records, not tokens. Add --profile messages, or leave it out."
        )
    if profile is Profile.DEFAULT:
        return
    spec = _SPECS[profile]
    if task not in spec.tasks:
        raise UsageError(
            f"--profile {profile} has no form for the task {task}, only for "
            f"{', '.join(spec.tasks)}. Leave --profile out."
        )
    if problem := spec.problem(ProfileRequest(task, format, packed, padded, extra_columns)):
        raise UsageError(f"--profile {profile}: {problem}")


def check_columns(profile: Profile, needed: Collection[OptionalColumn]) -> None:
    """Refuses a profile whose trainer would ignore one of these columns, or fail on it."""
    for column in needed:
        if profile is not Profile.DEFAULT and column not in _SPECS[profile].holds:
            raise UsageError(
                f"--profile {profile} has no place for the column {column.name}, which these rows "
                f"need. Leave --profile out, or {column.remedy}."
            )


def to_profile(
    rows: pa.Table, profile: Profile, task: Task, padding: Padding = _NO_PADDING
) -> pa.Table:
    """From the default columns. Any others pass through."""
    return rows if profile is Profile.DEFAULT else _SPECS[profile].apply(rows, task, padding)


def from_profile(rows: pa.Table, profile: Profile, task: Task) -> pa.Table:
    """Back to the default columns. Any others pass through."""
    return rows if profile is Profile.DEFAULT else _SPECS[profile].undo(rows, task)


def profile_of(columns: Collection[str]) -> Profile:
    """The profile that these columns belong to, for rows that come without their manifest."""
    found = (profile for profile, spec in _SPECS.items() if spec.recognises(set(columns)))
    return next(found, Profile.DEFAULT)
