"""This process's place among those that train together."""

import traceback
from typing import NamedTuple

import torch.distributed

from tokenloom.transforms.core.errors import UsageError


class Ranks(NamedTuple):
    rank: int
    world_size: int


ALONE = Ranks(0, 1)


def process_ranks() -> Ranks:
    group = torch.distributed
    if not (group.is_available() and group.is_initialized() and group.get_world_size() > 1):
        return ALONE
    return Ranks(group.get_rank(), group.get_world_size())


def is_divided_by_accelerate() -> bool:
    """Whether the caller is a loader that accelerate, or so `Trainer`, divides among the ranks.

    `prepare` tells a dataset nothing, and a script may also read one without it. So only the call
    stack shows it. A forked worker inherits that stack.
    """
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return process_ranks() != ALONE and "accelerate.data_loader" in callers


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise UsageError(
            f"rank={rank} and world_size={world_size} do not fit. "
            "Give both or neither, and count the ranks from 0."
        )
    return Ranks(rank, world_size)
