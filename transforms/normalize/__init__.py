"""Turns every layout of record into a few canonical ones. Nothing later knows what Alpaca is."""

from tokenloom.transforms.normalize.detection import detect_task, named_fields
from tokenloom.transforms.normalize.normalizer import normalize

__all__ = ["detect_task", "named_fields", "normalize"]
