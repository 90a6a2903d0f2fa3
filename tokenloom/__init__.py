"""Instruction, chat and preference records to training-ready token shards.

The names here, in `tokenloom.torch` and in `tokenloom.trl` are the whole public interface. Each is
imported on first use, since Beam and torch take seconds to load.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tokenloom.transforms.core.errors import TokenloomError, UsageError

if TYPE_CHECKING:
    from tokenloom.pipeline.api import preview, refresh, run
    from tokenloom.pipeline.result import Result
    from tokenloom.pipeline.transform import Tokenize

__all__ = ["Result", "Tokenize", "TokenloomError", "UsageError", "preview", "refresh", "run"]

_HOMES = {
    "Result": "result",
    "Tokenize": "transform",
    "preview": "api",
    "refresh": "api",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name in ("torch", "trl"):
        return importlib.import_module(f"tokenloom.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"tokenloom.pipeline.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tokenloom' has no attribute {name!r}")
