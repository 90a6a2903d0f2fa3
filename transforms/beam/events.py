"""Workers tell a local driver of progress and failure by appending lines to a file.

Beam's local runner reports neither until every worker has finished.
"""

import contextlib
import os
import traceback
from collections.abc import Iterator

import msgspec

from tokenloom.transforms.core.errors import debugging, describe

# Holds the number of an inherited file descriptor.
FILE_VARIABLE = "TOKENLOOM_EVENTS_FD"


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    bytes_found: int = 0
    bytes_done: int = 0
    failure: str | None = None
    finished: bool = False


def announce(event: Event) -> None:
    if descriptor := os.environ.get(FILE_VARIABLE):
        os.write(int(descriptor), msgspec.json.encode(event) + b"\n")


@contextlib.contextmanager
def announcing_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if debugging():
            traceback.print_exc()
        announce(Event(failure=describe(error)))
        raise
