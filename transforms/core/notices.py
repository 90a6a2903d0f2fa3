"""Notices: what a run tells its user besides the figures. `stats.json` keeps them all."""

from collections.abc import Collection, Iterable
from typing import Literal

import msgspec


class Notice(msgspec.Struct, frozen=True):
    # Stable, for programs. docs/notices.md lists them.
    code: str
    message: str
    # A note says what was decided for the user. A warning says what may spoil the training.
    level: Literal["note", "warning"]


def note(code: str, message: str) -> Notice:
    return Notice(code, message, "note")


def warning(code: str, message: str) -> Notice:
    return Notice(code, message, "warning")


def allowing(codes: Collection[str], notices: Iterable[Notice]) -> list[Notice]:
    """The notices, with the warnings of these codes as notes."""
    return [note(it.code, it.message) if it.code in codes else it for it in notices]
