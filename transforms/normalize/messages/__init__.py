"""Reads a list of messages, in any trainer's or provider's spelling."""

from tokenloom.transforms.normalize.messages.turns import (
    are_role_tuples,
    holds_messages,
    read_messages,
)

__all__ = ["are_role_tuples", "holds_messages", "read_messages"]
