"""This process's place among those that train together."""

import sys
from typing import NamedTuple

import torch.distributed

from tokenloom.transforms.core.errors import UsageError


class Ranks(NamedTuple):
    rank: int
    world_size: int
    # accelerate, and so `Trainer`, wants an iterable dataset whole, and deals it out by itself.
    under_accelerate: bool = False


ALONE = Ranks(0, 1)


def process_ranks() -> Ranks:
    group = torch.distributed
    if not (group.is_available() and group.is_initialized() and group.get_world_size() > 1):
        return ALONE
    accelerate = sys.modules.get("accelerate.state")
    under_accelerate = accelerate is not None and accelerate.is_initialized()
    return Ranks(group.get_rank(), group.get_world_size(), under_accelerate)


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise UsageError(
            f"rank={rank} and world_size={world_size} do not fit. "
            "Give both or neither, and count the ranks from 0."
        )
    return Ranks(rank, world_size)
