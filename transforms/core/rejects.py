"""Why a record was left out."""

from enum import StrEnum, auto

import msgspec


class Reason(StrEnum):
    """The stable codes in `rejects/*.jsonl`."""

    # The bytes are not a record.
    INVALID_JSON = auto()
    INVALID_TEXT = auto()
    INVALID_ROW = auto()
    NOT_AN_OBJECT = auto()
    RECORD_TOO_LARGE = auto()
    NESTED_TOO_DEEP = auto()
    # The user's own code failed on it.
    MAP_ERROR = auto()
    EXPRESSION_ERROR = auto()
    # The record is not an example.
    UNKNOWN_LAYOUT = auto()
    WRONG_TASK = auto()
    MISSING_FIELD = auto()
    INVALID_FIELD = auto()
    UNKNOWN_ROLE = auto()
    UNSUPPORTED_MEDIA = auto()
    IMAGE_MISSING = auto()
    IMAGE_DAMAGED = auto()
    IMAGE_COUNT = auto()
    INVALID_TOOL_CALL = auto()
    INVALID_LABEL = auto()
    EMPTY_PROMPT = auto()
    EMPTY_ANSWER = auto()
    EMPTY_TEXT = auto()
    NOTHING_TO_TRAIN = auto()
    IDENTICAL_PAIR = auto()
    CONTAINS_EOS = auto()
    # The chat template cannot show it.
    TEMPLATE_ERROR = auto()
    TEMPLATE_DROPS_CONTENT = auto()
    TEMPLATE_IGNORES_TOOLS = auto()
    MASK_NOT_DERIVABLE = auto()
    # --profile messages cannot write it.
    NOT_IN_LAYOUT = auto()
    # The record is sound, and is left out for its length or on request.
    BLANK_DOCUMENT = auto()
    TOO_LONG = auto()
    TOO_SHORT = auto()
    INCOMPLETE_ANSWER = auto()
    IDENTICAL_AFTER_TRUNCATION = auto()
    DUPLICATE = auto()
    NEAR_DUPLICATE = auto()
    CONTAMINATED = auto()
    SAMPLED_OUT = auto()
    FILTERED = auto()


NOT_FAULTY = frozenset(
    {
        Reason.BLANK_DOCUMENT,
        Reason.TOO_LONG,
        Reason.TOO_SHORT,
        Reason.INCOMPLETE_ANSWER,
        Reason.IDENTICAL_AFTER_TRUNCATION,
        Reason.DUPLICATE,
        Reason.NEAR_DUPLICATE,
        Reason.CONTAMINATED,
        Reason.SAMPLED_OUT,
        Reason.FILTERED,
    }
)


class Reject(msgspec.Struct, frozen=True, omit_defaults=True):
    """A record that was left out. On a worker, `line` counts within the unit and has no file."""

    line: int
    reason: Reason
    detail: str
    file: str | None = None
    # Its name under the recipe's `sources`.
    source: str | None = None

    @property
    def located(self) -> str:
        """Its place and its cause, for a message."""
        return f"{self.file}, line {self.line}: {self.detail}"


class Rejected(Exception):
    """Raised by a rule that looks at one record. The loop around it knows the line."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def at(self, line: int) -> Reject:
        return Reject(line, self.reason, self.detail)
