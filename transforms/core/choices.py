"""An enum for each option with a fixed set of values. `Format` is with the writers."""

from enum import StrEnum, auto


class Task(StrEnum):
    AUTO = auto()
    SFT = auto()
    PREFERENCE = auto()
    KTO = auto()
    CLASSIFY = auto()
    SEQ2SEQ = auto()
    TEXT = auto()
    PROMPT = auto()


class TruncationMode(StrEnum):
    KEEP_END = auto()
    KEEP_START = auto()


class Overflow(StrEnum):
    TRUNCATE = auto()
    TERMINATE = auto()
    DROP = auto()
    ERROR = auto()


class EncoderChoice(StrEnum):
    AUTO = auto()
    REFERENCE = auto()


class Compat(StrEnum):
    DPO = auto()


class TrainOn(StrEnum):
    ASSISTANT = auto()
    LAST = auto()
    ALL = auto()


class Kind(StrEnum):
    """What a trained token is, as in `--loss-weight KIND=W`."""

    REASONING = auto()
    # The block that a template writes around no reasoning.
    EMPTY_REASONING = auto()
    TOOL_CALLS = auto()
    ANSWER = auto()


class History(StrEnum):
    TEMPLATE = auto()
    KEEP = auto()


class SpecialTokens(StrEnum):
    AUTO = auto()
    TEXT = auto()
    PARSE = auto()


class Profile(StrEnum):
    DEFAULT = auto()
    TRL = auto()
    LLAMA_FACTORY = "llama-factory"
    MEGATRON = auto()
    LOSS_MASK = "loss-mask"
    MESSAGES = auto()


class Pairs(StrEnum):
    BEST_WORST = auto()
    ALL = auto()


class PromptFormat(StrEnum):
    ALPACA = auto()
    ALPACA_SHORT = "alpaca-short"
    VICUNA = auto()
    QA = auto()


class PromptColumn(StrEnum):
    """What the column `prompt` holds under --task prompt. JSON is for messages with tool calls."""

    TEXT = auto()
    MESSAGES = auto()
    JSON = auto()


class MixBy(StrEnum):
    TRAINED_TOKENS = auto()
    TOKENS = auto()
    ROWS = auto()


def unit_of_mix(by: MixBy, task: Task) -> MixBy:
    """What shares count. Rows stand in where the task has no trained tokens."""
    has_none = by is MixBy.TRAINED_TOKENS and task in (Task.CLASSIFY, Task.PROMPT)
    return MixBy.ROWS if has_none else by


class Role(StrEnum):
    """What a field of the input means, as in `--column ROLE=FIELD`."""

    PROMPT = auto()
    COMPLETION = auto()
    INSTRUCTION = auto()
    INPUT = auto()
    OUTPUT = auto()
    SYSTEM = auto()
    HISTORY = auto()
    MESSAGES = auto()
    TOOLS = auto()
    CHOSEN = auto()
    REJECTED = auto()
    TEXT = auto()
    TEXT_PAIR = auto()
    LABEL = auto()
    MEDIA = auto()
    CANDIDATES = auto()
    SCORES = auto()
