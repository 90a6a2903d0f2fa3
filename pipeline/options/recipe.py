"""Every option, declared once. Flags, recipe keys, the manifest and the docs come from here."""

from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields, replace
from enum import Enum
from typing import Any, get_args, get_origin

from tokenloom.pipeline.options import mappings
from tokenloom.pipeline.options.declaration import Declaration, Scope, option
from tokenloom.transforms.core.choices import (
    Compat,
    EncoderChoice,
    History,
    MixBy,
    Overflow,
    Pairs,
    Profile,
    PromptFormat,
    Role,
    SpecialTokens,
    Task,
    TrainOn,
    TruncationMode,
)
from tokenloom.transforms.writers import Format

MIB = 2**20
# FILE.py:FUNCTION, or in Python the function itself.
MapFunction = str | Callable[[dict[str, Any]], Any]
# A Jinja expression, or in Python a function of the record.
Condition = str | Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class Gates:
    max_left_out_share: float | None = option(
        None, "Share of records rejected, not counting `filtered` and `sampled_out`."
    )
    max_reject_rate: float | None = option(None, "The former name of `max_left_out_share`.")
    max_truncated_share: float | None = option(None, "Share of rows that were cut.")
    max_rows_change: float | None = option(
        None, "Relative change in rows, up or down. In a source: in its records before the mix."
    )
    max_p95_change: float | None = option(None, "Relative change in the p95 length before cutting.")
    max_repeats: int | None = option(None, "A count: how often one record may be used.", minimum=1)


@dataclass(frozen=True)
class Source:
    """An entry of `sources`: the keys that only a source has, and its own values of options."""

    inputs: tuple[str, ...] = option((), "Files, folders or globs.")
    weight: float | None = option(
        None, "Its share of the mix, relative to the other weights.", minimum=0
    )
    budget: int | None = option(
        None, "Instead of a weight: how much to take, in `mix_by` units.", minimum=0
    )
    repeat: int | None = option(
        None, "Instead of a weight or a budget: all of it, this many times.", minimum=1
    )
    limit: int | None = option(
        None, "At most this many of its records, chosen as by `--limit`, before the mix.", minimum=1
    )
    dedup: bool | None = option(
        None, "`false` keeps `dedup` and `near_dedup` off it. `true` is `dedup` for it alone."
    )
    split: str | None = option(None, "Take only this split of its dataset, such as `train_sft`.")
    gates: Gates = option(Gates(), "Gates that are measured on it alone.", shapes_output=False)
    # By name: the options of the recipe that it gives. Their scope is SOURCE or RECORD.
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    inputs: tuple[str, ...] = option(
        (), "Files, folders or globs, local or fsspec URLs.", "INPUT", section="What most runs need"
    )
    tokenizer: str = option(
        "",
        "A Hub name, a folder, or a tokenizer.json or .model.",
        "NAME_OR_PATH",
        scope=Scope.TOKENIZER,
    )
    output: str = option("", "The folder to write, local or remote.", "DIR", shapes_output=False)
    max_length: int | str | None = option(
        None,
        "Tokens in a row, or a percentile such as p95. Default: the tokenizer's limit.",
        "N",
        scope=Scope.RECORD,
        minimum=2,
    )
    task: Task = option(Task.AUTO, "What the rows will train.", scope=Scope.RECORD)
    column: dict[Role, str] = option(
        {},
        "Which field plays a role, as in instruction=Frage, or none: input=. Default: found.",
        "ROLE=FIELD",
        scope=Scope.RECORD,
        entries=mappings.columns,
    )

    splits: dict[str, tuple[str, ...]] = option(
        {},
        "A split that exists already. Plain inputs are train.",
        "NAME=INPUT",
        section="Inputs",
        flag="--split",
        entries=mappings.splits,
    )
    sources: dict[str, Source] = option({}, "Named inputs to mix, instead of `inputs`.", flag=False)
    subset: str | None = option(
        None, "The subset of a dataset on the Hub.", "NAME", scope=Scope.SOURCE
    )
    from_split: str | None = option(
        None, "Train on this split of the plain inputs, and leave out the others.", "NAME"
    )
    sheet: str | None = option(
        None, "The sheet of a workbook that has several.", "NAME", scope=Scope.SOURCE
    )
    label_names: tuple[str, ...] = option(
        (),
        "String labels in id order. Default: all that occur, sorted.",
        flag=False,
        scope=Scope.ALL_RECORDS,
    )
    max_record_size: int | None = option(
        None, "Raise or lower the limit on one record.", "BYTES", scope=Scope.SOURCE, minimum=1
    )
    max_decompressed_size: int | None = option(
        None,
        "Raise or lower the limit on one unpacked file.",
        "BYTES",
        scope=Scope.SOURCE,
        minimum=1,
    )

    exclude: Condition | None = option(
        None,
        "Leave out the records for which a Jinja expression holds, in every source and split.",
        "EXPR",
        section="Shaping records",
        scope=Scope.ALL_RECORDS,
    )
    map: MapFunction | None = option(
        None,
        "A function from a record to a dict, a list of dicts or None.",
        "FILE.py:FUNCTION",
        scope=Scope.RECORD,
    )
    where: Condition | None = option(
        None, "Keep the records for which a Jinja expression holds.", "EXPR", scope=Scope.RECORD
    )
    set: dict[str, str] = option(
        {},
        "Give each record a field, from a Jinja template over its fields.",
        "FIELD=TEMPLATE",
        scope=Scope.RECORD,
        entries=mappings.templates,
    )
    ignore_field: tuple[str, ...] = option(
        (),
        "Do not read this field, or warn of it, as in messages[].loss_note.",
        "FIELD",
        scope=Scope.RECORD,
    )
    system: str | None = option(
        None, "The system turn of each conversation that has none.", "TEXT", scope=Scope.RECORD
    )
    tools: str | None = option(
        None,
        "A JSON list of tool definitions, for each conversation that has none.",
        "FILE",
        scope=Scope.RECORD,
    )
    prompt_format: PromptFormat | None = option(
        None, "A ready-made prompt for a base model, instead of a chat.", scope=Scope.RECORD
    )
    pairs: Pairs = option(
        Pairs.BEST_WORST, "How scored candidates become preference pairs.", scope=Scope.RECORD
    )
    min_margin: float = option(
        0.0,
        "Leave out pairs whose scores are closer than this.",
        "X",
        scope=Scope.RECORD,
        minimum=0,
    )

    train_on: TrainOn = option(
        TrainOn.ASSISTANT,
        "Which tokens carry loss.",
        section="Masks and truncation",
        scope=Scope.RECORD,
    )
    loss_weight: dict[str, float] = option(
        {},
        "Multiply the loss of reasoning, empty_reasoning, tool_calls or answer by W. 0 masks. "
        "The kind `all`, or a bare W, multiplies the four.",
        "KIND=W",
        scope=Scope.RECORD,
        entries=mappings.loss_weights,
        takes_bare_value=True,
    )
    min_length: int | None = option(
        None, "Leave out rows of fewer tokens.", "N", scope=Scope.RECORD, minimum=0
    )
    history: History = option(
        History.TEMPLATE,
        "Earlier answers as the template rewrites them, or kept as they were written, in one row.",
        scope=Scope.RECORD,
    )
    max_prompt_length: int | None = option(
        None,
        "A prompt is not cut below this. Default: half of the max length.",
        "N",
        scope=Scope.RECORD,
        minimum=1,
    )
    truncation_mode: TruncationMode = option(
        TruncationMode.KEEP_END, "Which end of a cut prompt stays.", scope=Scope.RECORD
    )
    keep_first_turn: bool = option(
        False, "Cut the middle of a chat, and never its first user turn.", scope=Scope.RECORD
    )
    overflow: Overflow = option(
        Overflow.TRUNCATE,
        "A row that is too long is cut, cut and given its stop token, left out, or fails the run.",
        scope=Scope.RECORD,
    )
    special_tokens: SpecialTokens = option(
        SpecialTokens.AUTO,
        "Whether control strings in the data are text or tokens.",
        scope=Scope.RECORD,
    )
    compat: Compat | None = option(
        None, "Reproduce the DPO authors' tokenizing, id for id.", scope=Scope.ALL_RECORDS
    )

    chat_template: str | None = option(
        None,
        "A Jinja file. Default: the tokenizer's own.",
        "FILE",
        section="The tokenizer",
        scope=Scope.TOKENIZER,
    )
    template_arguments: dict[str, Any] = option(
        {}, "Variables for the template, such as `enable_thinking`.", flag=False, scope=Scope.RECORD
    )
    date: str | None = option(
        None,
        "The date for a template that prints one. Default: the earlier output's, else today.",
        "YYYY-MM-DD",
        scope=Scope.RECORD,
    )
    eos_token: str | None = option(
        None, "The stop token. Default: the tokenizer's own.", "TEXT", scope=Scope.TOKENIZER
    )
    add_token: tuple[str, ...] = option(
        (), "Add this special token to the tokenizer.", "TEXT", scope=Scope.TOKENIZER
    )
    revision: str | None = option(
        None, "The tokenizer's branch, tag or commit on the Hub.", "REV", scope=Scope.TOKENIZER
    )
    trust_remote_code: bool = option(
        False, "Run code that comes with the tokenizer.", scope=Scope.TOKENIZER
    )
    encoder: EncoderChoice = option(
        EncoderChoice.AUTO,
        "An audited fast encoder where one fits, or Hugging Face alone.",
        scope=Scope.ALL_RECORDS,
    )

    image_root: str | None = option(
        None,
        "Where paths of images start, and outside which none is read. Default: the folder of the "
        "record's file.",
        "DIR",
        section="Images",
        scope=Scope.RECORD,
    )
    fetch_images: bool = option(False, "Download images at http(s) addresses.", scope=Scope.RECORD)
    allow_private_addresses: bool = option(
        False, "Fetch images from private and link-local addresses too.", scope=Scope.RECORD
    )
    processor_arguments: dict[str, Any] = option(
        {},
        "A setting of a vision model's processor, such as max_pixels=200704.",
        "KEY=VALUE",
        flag="--processor-argument",
        scope=Scope.TOKENIZER,
        entries=mappings.settings,
    )

    limit: int | None = option(
        None,
        "At most this many training records, chosen by the seed.",
        "N",
        section="Choosing rows",
        minimum=1,
        postprocess=True,
    )
    validation_fraction: float = option(
        0.0, "Share of prompts for a validation split.", "F", postprocess=True
    )
    dedup: bool = option(False, "Leave out exact duplicates, keeping the first.", postprocess=True)
    near_dedup: float | None = option(
        None,
        "Also leave out records at least this similar (Jaccard) to an earlier one.",
        "X",
        postprocess=True,
    )
    decontaminate: tuple[str, ...] = option(
        (), "Leave out records that overlap this evaluation set.", "FILE", postprocess=True
    )
    decontaminate_ngram: int = option(
        13, "Words in a row that count as overlap.", flag=False, minimum=1
    )
    mix_by: MixBy = option(MixBy.TRAINED_TOKENS, "What weights and budgets count.", flag=False)
    mix_total: int | None = option(
        None,
        "Size of the mix in `mix_by` units. Default: what the sources hold.",
        flag=False,
        minimum=1,
        postprocess=True,
    )
    shuffle: bool = option(False, "Shuffle all rows into shards of even size.", postprocess=True)
    seed: int = option(0, "Seeds the shuffle, the mix and the limit.", "N")

    format: Format = option(Format.PARQUET, "The shards' file format.", section="The output")
    profile: Profile = option(
        Profile.DEFAULT, "Name and shape the columns for a trainer.", postprocess=True
    )
    pack: bool = option(False, "Fill rows with several whole examples.", postprocess=True)
    pad_to_max_length: bool = option(False, "Pad every row to the max length.", postprocess=True)
    pad_to_multiple: int | None = option(
        None, "For megatron: pad each packed sequence to a multiple of this.", "N", minimum=1
    )
    provenance: bool = option(
        False, "Add columns for each row's source, file and line.", postprocess=True
    )
    carry: tuple[str, ...] = option(
        (),
        "Copy this input field into a column.",
        "FIELD",
        scope=Scope.RECORD,
        postprocess=True,
    )

    max_reject_rate: float = option(
        0.05,
        "Fail when a larger share of the records is faulty.",
        "R",
        shapes_output=False,
        section="Publishing",
        scope=Scope.SOURCE,
    )
    dry_run: bool = option(
        False, "Try a sample, say what a run would do, and write nothing.", shapes_output=False
    )
    strict: bool = option(False, "Fail on a warning, and publish nothing.", shapes_output=False)
    allow_warning: tuple[str, ...] = option(
        (), "Make this warning a note, which --strict accepts.", "CODE", scope=Scope.SOURCE
    )
    gates: Gates = option(
        Gates(), "Limits that an output must meet to be published.", flag=False, shapes_output=False
    )
    keep: int | None = option(
        None,
        "For refresh: how many versions stay. Default: all.",
        "N",
        shapes_output=False,
        minimum=1,
    )

    workers: int | None = option(
        None,
        "Local worker processes. Default: every core, where that pays.",
        "N",
        shapes_output=False,
        section="Running",
        minimum=1,
    )
    unit_size: int = option(16 * MIB, "Bytes of input for each shard.", flag=False, minimum=1)
    storage_options: dict[str, dict[str, Any]] = option(
        {},
        "fsspec's options, by protocol.",
        flag=False,
        shapes_output=False,
        secret=True,
        scope=Scope.ALL_RECORDS,
    )
    beam_options: tuple[str, ...] = option(
        (),
        "Beam's flags, such as `--runner=FlinkRunner`.",
        flag=False,
        shapes_output=False,
        secret=True,
    )

    def of_source(self, name: str | None) -> "Recipe":
        """The options as they hold for a source. None stands for plain inputs and `splits`.

        Its own value wins. To a mapping or a list, its entries are added.
        """
        own = dict(self.sources[name].options) if name in self.sources else {}
        for key, value in own.items():
            if isinstance(value, dict | tuple):
                shared = getattr(self, key)
                own[key] = shared | value if isinstance(value, dict) else (*shared, *value)
        if own.get("task") is Task.TEXT and self.task is not Task.TEXT:
            # They are meant for the other sources: a document has no turns, prompt or scores.
            own = {"system": None, "tools": None, "prompt_format": None, "min_margin": 0.0} | own
        return replace(self, **own) if own else self

    @property
    def carried(self) -> tuple[str, ...]:
        """The fields that the recipe or any source carries, each once."""
        own = (it for source in self.sources.values() for it in source.options.get("carry", ()))
        return tuple(dict.fromkeys((*self.carry, *own)))

    def max_repeats_of(self, source: str | None) -> int | None:
        """The gate `max_repeats` that holds for a source: its own, or else the recipe's."""
        own = self.sources[source].gates.max_repeats if source in self.sources else None
        return own or self.gates.max_repeats


def keys_of(kind: type[Any] = Recipe) -> dict[str, Field[Any]]:
    """The keys that a recipe, a source or `gates` takes."""
    keys = {it.name: it for it in fields(kind) if it.metadata}
    if kind is Source:
        keys |= {it.name: it for it in fields(Recipe) if it.metadata["declaration"].in_source}
    return keys


def declarations(kind: type[Any] = Recipe) -> dict[str, Declaration]:
    return {name: it.metadata["declaration"] for name, it in keys_of(kind).items()}


def flag_of(name: str) -> str:
    flag = Recipe.__dataclass_fields__[name].metadata["declaration"].flag
    return flag if isinstance(flag, str) else "--" + name.replace("_", "-")


def choices_of(kind: Any) -> list[str]:
    enums = [it for it in (kind, *get_args(kind)) if isinstance(it, type) and issubclass(it, Enum)]
    return [member.value for enum in enums[:1] for member in enum if get_origin(kind) is not dict]


def postprocess_steps(recipe: Recipe) -> list[str]:
    """The names of the options that it gives for the postprocess stage."""
    steps = (it for it in fields(recipe) if it.metadata["declaration"].postprocess)
    return [it.name for it in steps if getattr(recipe, it.name) != it.default]


def wants_postprocess(recipe: Recipe) -> bool:
    """Whether the output's shards differ from the units' own. Splits alone do not make them."""
    in_sources = (source.limit or source.dedup for source in recipe.sources.values())
    return bool(postprocess_steps(recipe) or recipe.carried) or is_mixed(recipe) or any(in_sources)


def is_mixed(recipe: Recipe) -> bool:
    amounts = (it for own in recipe.sources.values() for it in (own.weight, own.budget, own.repeat))
    return any(amount is not None for amount in (recipe.mix_total, *amounts))
