"""Wall time, CPU time and peak memory of a command and all of its descendants. Linux only.

`measure` goes through a small process, since a child's peak memory starts at its parent's.
"""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    # Of the largest single process.
    peak_mb: float
    printed: str


def measure(*command: object) -> Cost:
    done = subprocess.run(
        [sys.executable, __file__, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    printed, _, costs = done.stdout.rstrip().rpartition("\n")
    seconds, cpu_seconds, peak_mb = json.loads(costs)
    return Cost(seconds, cpu_seconds, peak_mb, printed)


def median(times: int, run: Callable[[], Cost]) -> Cost:
    return median_of([run() for _ in range(times)])


def median_of(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def _main(command: list[str]) -> int:
    # Orphaned workers then become our children, and are counted.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    seconds, usages = time.perf_counter() - started, [usage]
    with contextlib.suppress(ChildProcessError):
        while True:
            usages.append(os.wait4(-1, 0)[2])
    cpu_seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    print(f"\n{json.dumps([seconds, cpu_seconds, max(u.ru_maxrss for u in usages) / 1024])}")
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
