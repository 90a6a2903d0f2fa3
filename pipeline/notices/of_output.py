"""The notices that follow from the manifest and the statistics alone."""

from collections.abc import Iterator

from tokenloom.pipeline.output.manifest import Manifest, OutputStats
from tokenloom.pipeline.terminal import counted, share
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.core.rejects import Reason

# The shares above which a warning is due. A max length of p95 stays below all of them.
_MANY_CUT = 0.10
_MANY_UNTERMINATED = 0.05
_MANY_UNKNOWN = 0.01
_LOPSIDED = 0.80
# Among fewer pairs, a lopsided share is often chance.
_ENOUGH_PAIRS = 50


def stored_notices(manifest: Manifest, stats: OutputStats) -> list[Notice]:
    """An output from before `stats.json` kept its notices has them worked out again."""
    return stats.notices or list(notices_of_output(manifest, stats))


def notices_of_output(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    for check in _notes, notices_of_rows, _past_limit, _one_label:
        yield from check(manifest, stats)


def notices_of_rows(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    """Those that count rows or records. A run gives them for each source, and for the whole."""
    # A record is written whole, and `cut_not_applied` says so.
    cuts = () if manifest.holds_records else (_cut, _unterminated)
    for check in _counts, *cuts, _dropped, _unknown, _twice, _lopsided:
        yield from check(manifest, stats)


def _cut(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    if stats.truncated_share > _MANY_CUT:
        p95, limit = stats.lengths["before"].p95, manifest.tokenizer.model_max_length
        remedy = f"--max-length {p95} would keep 95% whole, or --overflow drop leaves them out."
        if limit and p95 > limit:
            remedy = (
                f"Keeping 95% whole takes {p95:,} tokens, more than the model's {limit:,}. "
                "--overflow drop leaves long records out."
            )
        yield warning(
            "many_truncated",
            f"{share(stats.truncated, stats.examples)} of the rows were cut. {remedy}",
        )


def _unterminated(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    if stats.unterminated > _MANY_UNTERMINATED * stats.examples:
        modes = "drop" if manifest.recipe["compat"] else "terminate or drop"
        yield warning(
            "many_unterminated",
            f"{share(stats.unterminated, stats.examples)} of the rows end without a stop token, so "
            f"the model may not learn to stop. Raise --max-length, or use --overflow {modes}.",
        )


def _dropped(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    reasons = (Reason.TOO_LONG, Reason.IDENTICAL_AFTER_TRUNCATION)
    dropped = sum(stats.rejected.get(reason, 0) for reason in reasons)
    if dropped > _MANY_CUT * stats.records_read:
        yield warning(
            "many_too_long",
            f"{share(dropped, stats.records_read)} of the records were left out for their length, "
            "so the data leans to short ones. Raise --max-length.",
        )


def _past_limit(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    length, limit = (
        max(filter(None, manifest.max_lengths.values()), default=0),
        manifest.tokenizer.model_max_length,
    )
    if limit and length and length > limit:
        yield warning(
            "past_model_limit",
            f"The max length {length:,} is past the model's {limit:,}. Use --max-length {limit}, "
            "unless the model takes more than its tokenizer states.",
        )


def _unknown(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    if stats.unknown_tokens > _MANY_UNKNOWN * stats.tokens:
        yield warning(
            "unknown_tokens",
            f"{share(stats.unknown_tokens, stats.tokens)} of the tokens are unknown to the "
            "vocabulary, and their text is lost. Choose a --tokenizer that covers this language; "
            "`tokenloom preview --text` shows what survives.",
        )


def _twice(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    if stats.templated_twice:
        yield warning(
            "templated_twice",
            f"The chat template is applied twice in {counted(stats.templated_twice, 'record')}: "
            "a message holds a turn header already. Strip the headers, or give rendered text as "
            "prompt and completion, which get no template.",
        )


def _lopsided(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    pairs = stats.examples if manifest.task is Task.PREFERENCE else 0
    if pairs >= _ENOUGH_PAIRS and stats.chosen_longer > _LOPSIDED * pairs:
        yield warning(
            "chosen_longer",
            f"Chosen is the longer side in {share(stats.chosen_longer, pairs)} of the pairs, so "
            "the model may learn length instead of quality. Add pairs where the shorter one wins.",
        )


def _one_label(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    if len(stats.labels) == 1 and stats.examples > 1:
        yield warning(
            "one_label",
            f'Every row has the label "{next(iter(stats.labels))}". '
            "Name the right field with --column label=FIELD, or add records of the other labels.",
        )


def _notes(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    """What was decided for the user, and is no fault."""
    if manifest.tokenizer.template_is_built_in and stats.templated:
        yield note(
            "built_in_template",
            "The tokenizer has no chat template, so the built-in one was used. It is saved in "
            "tokenizer/: serve the model with it, or give your own with --chat-template.",
        )
    if manifest.tokenizer.pad_is_eos_fallback:
        yield note(
            "eos_pads",
            "The tokenizer has no pad token, so EOS pads. Mask padding by position, never by id.",
        )


def _counts(manifest: Manifest, stats: OutputStats) -> Iterator[Notice]:
    if stats.short_rows:
        yield note(
            "short_rows",
            f"--min-length left out {counted(stats.short_rows, 'row')} of records that have longer "
            "ones too, such as the end of a long document.",
        )
    if stats.control_strings:
        yield note(
            "control_strings",
            f"Control strings, such as the text of EOS, occur in "
            f"{counted(stats.control_strings, 'record')}. --special-tokens decides whether they "
            "are text or tokens.",
        )
