"""Canonical records to rows of ids and labels: a module for each task, and their shared rules."""

from tokenloom.transforms.tokenize.qualification import Qualification, qualify
from tokenloom.transforms.tokenize.record_tokenizer import RecordTokenizer
from tokenloom.transforms.tokenize.tasks.checks import check_rules
from tokenloom.transforms.tokenize.tasks.schema import row_schema

__all__ = ["Qualification", "RecordTokenizer", "check_rules", "qualify", "row_schema"]
