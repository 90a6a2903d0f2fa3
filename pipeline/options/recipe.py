"""Every option, declared once. Flags, recipe keys, the manifest and the docs come from here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tokenloom.transforms.core.choices import (
    Compat,
    EncoderChoice,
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

T = TypeVar("T")
MIB = 2**20
# FILE.py:FUNCTION, or in Python the function itself.
MapFunction = str | Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class Declaration:
    help: str
    metavar: str | None = None
    # The heading in --help and the docs, of this option and of those that follow it.
    section: str | None = None
    # False for the options that only a recipe or Python can give.
    flag: bool = True
    # False where a new value is no reason for a new version of the output.
    shapes_output: bool = True
    # Can hold credentials, so it is never written down.
    secret: bool = False


def option(
    default: T, help: str, metavar: str | None = None, section: str | None = None, **traits: bool
) -> T:
    metadata = {"declaration": Declaration(help, metavar, section, **traits)}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)  # type: ignore[return-value]
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Source:
    inputs: tuple[str, ...] = option((), "Files, folders or globs.")
    column: dict[Role, str] = option({}, "Added to the recipe's own `column`.")
    weight: float | None = option(None, "Its share of the mix, relative to the other weights.")
    budget: int | None = option(None, "Instead of a weight: how much to take, in `mix_by` units.")
    map: MapFunction | None = option(None, "Instead of the recipe's own `map`.")
    where: str | None = option(None, "Instead of the recipe's own `where`.")
    set: dict[str, str] = option({}, "Added to the recipe's own `set`.")
    system: str | None = option(None, "Instead of the recipe's own `system`.")


@dataclass(frozen=True)
class Gates:
    max_left_out_share: float | None = option(
        None, "Share of records rejected, not counting `filtered` and `sampled_out`."
    )
    max_reject_rate: float | None = option(None, "The former name of `max_left_out_share`.")
    max_truncated_share: float | None = option(None, "Share of rows that were cut.")
    max_rows_change: float | None = option(None, "Relative change in rows, up or down.")
    max_p95_change: float | None = option(None, "Relative change in the p95 length before cutting.")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    inputs: tuple[str, ...] = option(
        (), "Files, folders or globs, local or fsspec URLs.", "INPUT", section="What most runs need"
    )
    tokenizer: str = option(
        "", "A Hub name, a folder, or a tokenizer.json or .model.", "NAME_OR_PATH"
    )
    output: str = option("", "The folder to write, local or remote.", "DIR", shapes_output=False)
    max_length: int | str | None = option(
        None, "Tokens in a row, or a percentile such as p95. Default: the tokenizer's limit.", "N"
    )
    task: Task = option(Task.AUTO, "What the rows will train.")
    column: dict[Role, str] = option(
        {},
        "Which field plays a role, as in instruction=Frage, or none: input=. Default: found.",
        "ROLE=FIELD",
    )

    splits: dict[str, tuple[str, ...]] = option(
        {}, "A split that exists already. Plain inputs are train.", "NAME=INPUT", section="Inputs"
    )
    sources: dict[str, Source] = option({}, "Named inputs to mix, instead of `inputs`.", flag=False)
    subset: str | None = option(None, "The subset of a dataset on the Hub.", "NAME")
    sheet: str | None = option(None, "The sheet of a workbook that has several.", "NAME")
    label_names: tuple[str, ...] = option(
        (), "String labels in id order. Default: all that occur, sorted.", flag=False
    )
    max_record_size: int | None = option(None, "Raise or lower the limit on one record.", "BYTES")
    max_decompressed_size: int | None = option(
        None, "Raise or lower the limit on one unpacked file.", "BYTES"
    )

    map: MapFunction | None = option(
        None,
        "A function from a record to a dict, a list of dicts or None.",
        "FILE.py:FUNCTION",
        section="Shaping records",
    )
    where: str | None = option(None, "Keep the records for which a Jinja expression holds.", "EXPR")
    set: dict[str, str] = option(
        {}, "Give each record a field, from a Jinja template over its fields.", "FIELD=TEMPLATE"
    )
    ignore_field: tuple[str, ...] = option(
        (), "Do not read this field, or warn of it, as in messages[].loss_note.", "FIELD"
    )
    system: str | None = option(None, "The system turn of each conversation that has none.", "TEXT")
    prompt_format: PromptFormat | None = option(
        None, "A ready-made prompt for a base model, instead of a chat."
    )
    pairs: Pairs = option(Pairs.BEST_WORST, "How scored candidates become preference pairs.")
    min_margin: float = option(0.0, "Leave out pairs whose scores are closer than this.", "X")

    train_on: TrainOn = option(
        TrainOn.ASSISTANT, "Which tokens carry loss.", section="Masks and truncation"
    )
    max_prompt_length: int | None = option(
        None, "A prompt is not cut below this. Default: half of the max length.", "N"
    )
    truncation_mode: TruncationMode = option(
        TruncationMode.KEEP_END, "Which end of a cut prompt stays."
    )
    overflow: Overflow = option(Overflow.TRUNCATE, "What happens to a record that is too long.")
    special_tokens: SpecialTokens = option(
        SpecialTokens.AUTO, "Whether control strings in the data are text or tokens."
    )
    compat: Compat | None = option(None, "Reproduce the DPO authors' tokenizing, id for id.")

    chat_template: str | None = option(
        None, "A Jinja file. Default: the tokenizer's own.", "FILE", section="The tokenizer"
    )
    template_arguments: dict[str, Any] = option(
        {}, "Variables for the template, such as `enable_thinking`.", flag=False
    )
    date: str | None = option(
        None,
        "The date for a template that prints one. Default: the earlier output's, else today.",
        "YYYY-MM-DD",
    )
    eos_token: str | None = option(None, "The stop token. Default: the tokenizer's own.", "TEXT")
    add_token: tuple[str, ...] = option((), "Add this special token to the tokenizer.", "TEXT")
    revision: str | None = option(None, "The tokenizer's branch, tag or commit on the Hub.", "REV")
    trust_remote_code: bool = option(False, "Run code that comes with the tokenizer.")
    encoder: EncoderChoice = option(
        EncoderChoice.AUTO, "An audited fast encoder where one fits, or Hugging Face alone."
    )

    limit: int | None = option(
        None,
        "At most this many training records, chosen by the seed.",
        "N",
        section="Choosing rows",
    )
    validation_fraction: float = option(0.0, "Share of prompts for a validation split.", "F")
    dedup: bool = option(False, "Leave out exact duplicates, keeping the first.")
    near_dedup: float | None = option(
        None,
        "Also leave out records at least this similar (Jaccard) to an earlier one.",
        flag=False,
    )
    decontaminate: tuple[str, ...] = option(
        (), "Leave out records that overlap this evaluation set.", "FILE"
    )
    decontaminate_ngram: int = option(13, "Words in a row that count as overlap.", flag=False)
    mix_by: MixBy = option(MixBy.TRAINED_TOKENS, "What weights and budgets count.", flag=False)
    mix_total: int | None = option(
        None, "Size of the mix in `mix_by` units. Default: what the sources hold.", flag=False
    )
    shuffle: bool = option(False, "Shuffle all rows into shards of even size.")
    seed: int = option(0, "Seeds the shuffle, the mix and the limit.", "N")

    format: Format = option(Format.PARQUET, "The shards' file format.", section="The output")
    profile: Profile = option(Profile.DEFAULT, "Name and shape the columns for a trainer.")
    pack: bool = option(False, "Fill rows with several whole examples.")
    pad_to_max_length: bool = option(False, "Pad every row to the max length.")
    pad_to_multiple: int | None = option(
        None, "For megatron: pad each packed sequence to a multiple of this.", "N"
    )
    provenance: bool = option(False, "Add columns for each row's source, file and line.")
    carry: tuple[str, ...] = option((), "Copy this input field into a column.", "FIELD")

    max_reject_rate: float = option(
        0.05,
        "Fail when a larger share of the records is faulty.",
        "R",
        shapes_output=False,
        section="Publishing",
    )
    strict: bool = option(False, "Fail on a warning, and publish nothing.", shapes_output=False)
    gates: Gates = option(
        Gates(), "Limits that an output must meet to be published.", flag=False, shapes_output=False
    )
    keep: int | None = option(
        None, "For refresh: how many versions stay. Default: all.", "N", shapes_output=False
    )

    workers: int | None = option(
        None,
        "Local worker processes. Default: every core, where that pays.",
        "N",
        shapes_output=False,
        section="Running",
    )
    unit_size: int = option(16 * MIB, "Bytes of input for each shard.", flag=False)
    storage_options: dict[str, dict[str, Any]] = option(
        {}, "fsspec's options, by protocol.", flag=False, shapes_output=False, secret=True
    )
    beam_options: tuple[str, ...] = option(
        (),
        "Beam's flags, such as `--runner=FlinkRunner`.",
        flag=False,
        shapes_output=False,
        secret=True,
    )


def declarations(kind: type[Any] = Recipe) -> dict[str, Declaration]:
    return {name: f.metadata["declaration"] for name, f in kind.__dataclass_fields__.items()}


def flag_of(name: str) -> str:
    return "--split" if name == "splits" else "--" + name.replace("_", "-")
