"""How many cores this process can keep busy."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """How many cores the process may run on, or its container's CPU quota, rounded up, if less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of the process's control group and of each group above it.

    A container may see its own group as the topmost, under a path that does not exist there.
    """
    try:
        groups = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in groups):
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controller, and has both numbers in one file.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = PurePosixPath(path.lstrip("/"))
        for group in own, *own.parents:
            folder = root / "sys/fs/cgroup" / controllers / group
            # No limit is spelled "max", or -1.
            with contextlib.suppress(OSError, ValueError):
                quota, period = " ".join((folder / it).read_text() for it in files).split()
                if int(quota) > 0:
                    yield int(quota) / int(period)
