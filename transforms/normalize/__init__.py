"""Turns every layout of record into a few canonical ones. Nothing later knows what Alpaca is."""

from tokenloom.transforms.normalize.detection import detect_task, named_fields
from tokenloom.transforms.normalize.normalizer import normalize
from tokenloom.transforms.normalize.roles import is_read
from tokenloom.transforms.normalize.unused import may_change_training

__all__ = ["detect_task", "is_read", "may_change_training", "named_fields", "normalize"]
