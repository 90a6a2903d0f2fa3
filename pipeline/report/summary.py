"""The few lines that close a run, and that `stats` and the report begin with."""

from collections.abc import Iterable, Iterator

import msgspec

from tokenloom.pipeline.output.folder import REJECTS
from tokenloom.pipeline.output.manifest import Manifest, OutputStats
from tokenloom.pipeline.report.mix import MIX_HEADER, mix_caption, mix_lines
from tokenloom.pipeline.result import Result
from tokenloom.pipeline.terminal import (
    Line,
    by_count,
    counted,
    figures_table,
    listed,
    reasons_of,
    share,
    table,
)
from tokenloom.transforms.core.choices import Kind, Task
from tokenloom.transforms.core.notices import Notice, note, warning
from tokenloom.transforms.core.statistics import OTHER_KIND
from tokenloom.transforms.storage import join

REPORT = "report.html"


def summarize_run(result: Result) -> str:
    manifest = msgspec.convert(result.manifest, Manifest)
    stats = msgspec.convert(result.stats, OutputStats, str_keys=True)
    rows = counted(stats.rows_written, "row")
    heading = f"Wrote {rows} to {result.output} in {result.seconds:.1f} s."
    if not result.changed:
        heading = f"{result.output} is up to date with {rows}: nothing changed."
    lines = list(describe_output(manifest, stats))
    if result.dry_run:
        heading = "Dry run: nothing was written. These figures are of a sample."
        lines = [(label, text.removesuffix(f" (see {REJECTS})")) for label, text in lines]
        lines[1] = "Tokenizer", manifest.tokenizer.name
    if result.units_reused:
        lines.append(("Reused", f"{result.units_reused:,} of {counted(result.units, 'unit')}"))
    notices = [note("", it) for it in result.notes] + [warning("", it) for it in result.warnings]
    report = [("Report", join(result.output, REPORT))] if REPORT in manifest.files else []
    return summary_text(manifest, stats, lines, [*notice_lines(notices, stats), *report], heading)


def summary_text(
    manifest: Manifest, stats: OutputStats, above: list[Line], below: list[Line], heading: str = ""
) -> str:
    """Labelled lines, with the table of the mix between them if there is one."""
    if not (mix := mix_lines(manifest, stats)):
        return table([*above, *below], heading)
    figures = figures_table([MIX_HEADER, *(line.cells for line in mix)])
    return "\n\n".join(
        filter(None, [table(above, heading), f"{figures}\n{mix_caption(manifest)}", table(below)])
    )


def notice_lines(notices: Iterable[Notice], stats: OutputStats) -> list[Line]:
    """The summary's lines for notices, less those on repeats that the table of the mix shows."""
    is_tabled = any(source.available is not None for source in stats.sources.values())
    tabled = {it.message for it in stats.notices if is_tabled and it.code == "records_repeated"}
    shown = (it for it in notices if it.level == "warning" or it.message not in tabled)
    return [(it.level.capitalize(), it.message) for it in shown]


def describe_output(manifest: Manifest, stats: OutputStats) -> Iterator[Line]:
    yield "Task", _task(manifest)
    yield "Tokenizer", f"{manifest.tokenizer.name} (encoder: {manifest.encoder})"
    yield "Records", f"{stats.records_read:,} read, {stats.records_kept:,} kept"
    if stats.rejected:
        yield "Rejected", f"{reasons_of(stats.rejected)} (see {REJECTS})"
    yield "Rows", _rows(stats)
    trained = f", {share(stats.trained_tokens, stats.tokens)} trained"
    yield (
        "Tokens",
        f"{stats.tokens:,}{'' if manifest.task in (Task.CLASSIFY, Task.PROMPT) else trained}",
    )
    if set(stats.trained_by_kind) - {Kind.ANSWER, OTHER_KIND} or stats.masked_by_kind:
        yield "Trained", _by_kind(stats.trained_by_kind)
    if stats.masked_by_kind:
        yield "Masked", _by_kind(stats.masked_by_kind)
    if stats.images:
        of_tokens = share(stats.image_tokens, stats.tokens)
        yield "Images", f"{stats.images:,}, in {stats.image_tokens:,} tokens ({of_tokens})"
    yield "Lengths", _lengths(stats, "after")
    if stats.truncated:
        yield "Uncut", _lengths(stats, "before")
    yield "Truncated", _truncation(manifest, stats)
    if stats.packing_fill is not None:
        fill = share(stats.packing_fill, 1)
        yield "Packing", f"{counted(stats.examples, 'example')} fill {fill} of the rows"
    if stats.labels:
        total = sum(stats.labels.values())
        shares = (f"{name} {share(rows, total)}" for name, rows in by_count(stats.labels))
        yield "Labels", listed(shares, most=5)
    if stats.unused_fields:
        yield "Unused fields", _unused_fields(stats)


def _unused_fields(stats: OutputStats) -> str:
    """Each source's, where the statistics have them by source."""
    own = {name: it.unused_fields for name, it in stats.sources.items() if it.unused_fields}
    others = [it for it in stats.unused_fields if not any(it in each for each in own.values())]
    groups = [f"{', '.join(fields)} (in {name})" for name, fields in own.items()]
    return "; ".join(filter(None, [*groups, ", ".join(others)]))


def _task(manifest: Manifest) -> str:
    recipe = manifest.recipe
    traits = {
        f"compatible with {recipe['compat']}": recipe["compat"],
        f"profile {recipe['profile']}": recipe["profile"] != "default",
        "padded": recipe["pad_to_max_length"],
        f"shuffled with seed {recipe['seed']}": recipe["shuffle"],
    }
    return ", ".join([manifest.task, *(trait for trait, holds in traits.items() if holds)])


def _by_kind(tokens: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in by_count(tokens))


def _rows(stats: OutputStats) -> str:
    splits = ", ".join(f"{rows:,} {split}" for split, rows in stats.splits.items())
    return f"{stats.rows_written:,}" + (f": {splits}" if len(stats.splits) > 1 else "")


def _lengths(stats: OutputStats, name: str) -> str:
    lengths = stats.lengths[name]
    return f"min {lengths.min:,}, p50 {lengths.p50:,}, p95 {lengths.p95:,}, max {lengths.max:,}"


def _truncation(manifest: Manifest, stats: OutputStats) -> str:
    if not (limits := sorted(set(filter(None, manifest.max_lengths.values())))):
        return "none: there is no max length"
    place = f"at max length {limits[-1]:,}"
    if len(limits) > 1:
        place = f"at max lengths from {limits[0]:,} to {limits[-1]:,}"
    if not stats.truncated:
        return f"none {place}"
    noun = "row" if stats.packing_fill is None else "example"
    return f"{counted(stats.truncated, noun)} ({share(stats.truncated, stats.examples)}) {place}"
