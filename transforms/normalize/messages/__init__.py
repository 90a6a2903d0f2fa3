"""Reads a list of messages, in any trainer's or provider's spelling."""

from tokenloom.transforms.normalize.messages.turns import holds_messages, read_messages

__all__ = ["holds_messages", "read_messages"]
