"""The resolved options that decide a record's tokens. All of them go into a unit's fingerprint."""

from dataclasses import dataclass, field
from typing import Any

from tokenloom.transforms.core.choices import (
    Compat,
    EncoderChoice,
    History,
    Kind,
    Overflow,
    Pairs,
    PromptColumn,
    PromptFormat,
    SpecialTokens,
    Task,
    TrainOn,
    TruncationMode,
)
from tokenloom.transforms.core.template_traits import TemplateTraits

IGNORED = -100
# The least and the greatest loss weight but 0, well within what a float32 holds.
WEIGHT_RANGE = (1e-30, 1e30)
ALL_KINDS = "all"

# Raise this with any change that gives other shards for the same input, so old ones are not reused.
LOGIC_VERSION = 4


@dataclass(frozen=True)
class Rules:
    task: Task
    # None where neither the user nor the tokenizer states a limit: nothing is cut.
    max_length: int | None = None
    max_prompt_length: int | None = None
    min_length: int | None = None
    truncation_mode: TruncationMode = TruncationMode.KEEP_END
    overflow: Overflow = Overflow.TRUNCATE
    compat: Compat | None = None
    train_on: TrainOn = TrainOn.ASSISTANT
    # By `Kind`, and under `ALL_KINDS` a factor for every kind.
    loss_weight: dict[str, float] = field(default_factory=dict)
    history: History = History.TEMPLATE
    keep_first_turn: bool = False
    special_tokens: SpecialTokens = SpecialTokens.AUTO
    encoder: EncoderChoice = EncoderChoice.AUTO
    template_arguments: dict[str, Any] = field(default_factory=dict)
    # The ISO date that a template's `strftime_now` sees.
    date: str | None = None
    # A string label becomes its position here.
    labels: tuple[str, ...] = ()
    prompt_column: PromptColumn = PromptColumn.MESSAGES
    # For --profile messages: a shard holds the records that gave rows, and not the rows.
    writes_records: bool = False
    # For a preview: the rows say of each token what message and kind it belongs to.
    annotates: bool = False

    @property
    def kind_weights(self) -> dict[str, float]:
        """
        >>> list(Rules(Task.SFT, loss_weight={"all": 0.5, "reasoning": 0}).kind_weights.values())
        [0.0, 0.5, 0.5, 0.5]
        """
        factor = self.loss_weight.get(ALL_KINDS, 1.0)
        return {kind: factor * self.loss_weight.get(kind, 1.0) for kind in Kind}


@dataclass(frozen=True, kw_only=True)
class Shaping:
    """The options that change a record before it is tokenized. Each source may have its own."""

    # Bytes are a function of the user's, packed so that any worker can load it. Text is Jinja.
    exclude: str | bytes | None = None
    map: bytes | None = None
    where: str | bytes | None = None
    # Pairs of a field and its template, in the order in which they are applied.
    set: tuple[tuple[str, str], ...] = ()
    # The fields that the expressions read, which are therefore not reported as unused.
    used_fields: tuple[str, ...] = ()
    ignored_fields: tuple[str, ...] = ()
    system: str | None = None
    # The definitions of `--tools`, as JSON.
    tools: str | None = None
    prompt_format: PromptFormat | None = None
    pairs: Pairs = Pairs.BEST_WORST
    min_margin: float = 0.0
    # None stands for the folder of the record's own file.
    image_root: str | None = None
    fetch_images: bool = False
    allow_private_addresses: bool = False
    template: TemplateTraits = field(default_factory=TemplateTraits)

    @property
    def runs_code(self) -> bool:
        """Whether it calls a function of the user's, whose result may depend on anything."""
        return any(isinstance(it, bytes) for it in (self.exclude, self.map, self.where))


NO_SHAPING = Shaping()
