"""The limit on how deep a record's lists and objects may be nested."""

from tokenloom.transforms.core.rejects import Reason, Rejected

MAX_NESTING = 100


def too_deep() -> Rejected:
    return Rejected(Reason.NESTED_TOO_DEEP, f"The record is nested over {MAX_NESTING} levels deep.")


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
