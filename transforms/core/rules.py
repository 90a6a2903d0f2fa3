"""The resolved options that decide a record's tokens. All of them go into a unit's fingerprint."""

from dataclasses import dataclass, field
from typing import Any

from tokenloom.transforms.core.choices import (
    Compat,
    EncoderChoice,
    Overflow,
    Pairs,
    PromptColumn,
    PromptFormat,
    SpecialTokens,
    Task,
    TrainOn,
    TruncationMode,
)

IGNORED = -100

# Raise this with any change that gives other shards for the same input, so old ones are not reused.
LOGIC_VERSION = 3


@dataclass(frozen=True)
class Rules:
    task: Task
    # None where neither the user nor the tokenizer states a limit: nothing is cut.
    max_length: int | None = None
    max_prompt_length: int | None = None
    truncation_mode: TruncationMode = TruncationMode.KEEP_END
    overflow: Overflow = Overflow.TRUNCATE
    compat: Compat | None = None
    train_on: TrainOn = TrainOn.ASSISTANT
    special_tokens: SpecialTokens = SpecialTokens.AUTO
    encoder: EncoderChoice = EncoderChoice.AUTO
    template_arguments: dict[str, Any] = field(default_factory=dict)
    # The ISO date that a template's `strftime_now` sees.
    date: str | None = None
    # A string label becomes its position here.
    labels: tuple[str, ...] = ()
    prompt_column: PromptColumn = PromptColumn.MESSAGES


@dataclass(frozen=True, kw_only=True)
class Shaping:
    """The options that change a record before it is tokenized. Each source may have its own."""

    # The function of `--map`, packed so that any worker can load it.
    map: bytes | None = None
    # A fingerprint of its code. The packed bytes can differ from run to run, so reuse goes by this.
    map_key: str = ""
    where: str | None = None
    # Pairs of a field and its template, in the order in which they are applied.
    set: tuple[tuple[str, str], ...] = ()
    # The fields that `where` and `set` read, which are therefore not reported as unused.
    used_fields: tuple[str, ...] = ()
    ignored_fields: tuple[str, ...] = ()
    system: str | None = None
    prompt_format: PromptFormat | None = None
    pairs: Pairs = Pairs.BEST_WORST
    min_margin: float = 0.0


NO_SHAPING = Shaping()
