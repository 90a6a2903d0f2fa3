"""The few lines that close a run, and that `stats` and the report begin with."""

from collections.abc import Iterator

import msgspec

from tokenloom.pipeline.output.folder import REJECTS
from tokenloom.pipeline.output.manifest import Manifest, OutputStats
from tokenloom.pipeline.report.terminal import Line, counted, listed, share, table
from tokenloom.pipeline.result import Result
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.storage import join

REPORT = "report.html"
_MOST_SOURCES = 12


def summarize_run(result: Result) -> str:
    manifest = msgspec.convert(result.manifest, Manifest)
    stats = msgspec.convert(result.stats, OutputStats, str_keys=True)
    rows = counted(stats.rows_written, "row")
    heading = f"Wrote {rows} to {result.output} in {result.seconds:.1f} s."
    if not result.changed:
        heading = f"{result.output} is up to date with {rows}: nothing changed."
    lines = list(describe_output(manifest, stats))
    if result.units_reused:
        lines.append(("Reused", f"{result.units_reused:,} of {counted(result.units, 'unit')}"))
    lines += [("Note", note) for note in result.notes]
    lines += [("Warning", warning) for warning in result.warnings]
    if REPORT in manifest.files:
        lines.append(("Report", join(result.output, REPORT)))
    return table(lines, heading)


def describe_output(manifest: Manifest, stats: OutputStats) -> Iterator[Line]:
    yield "Task", _task(manifest)
    yield "Tokenizer", f"{manifest.tokenizer.name} (encoder: {manifest.encoder})"
    yield "Records", f"{stats.records_read:,} read, {stats.records_kept:,} kept"
    if stats.rejected:
        reasons = (f"{count:,} {reason}" for reason, count in by_count(stats.rejected))
        yield "Rejected", f"{', '.join(reasons)} (see {REJECTS})"
    yield "Rows", _rows(stats)
    trained = f", {share(stats.trained_tokens, stats.tokens)} trained"
    yield (
        "Tokens",
        f"{stats.tokens:,}{'' if manifest.task in (Task.CLASSIFY, Task.PROMPT) else trained}",
    )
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
    if mix := list(_mix(stats)):
        unit = manifest.recipe["mix_by"].replace("_", " ")
        yield "Mix", f"{listed(mix, _MOST_SOURCES)}, by {unit}"
    if stats.unused_fields:
        yield "Unused fields", ", ".join(stats.unused_fields)


def by_count(counts: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: -item[1])


def _task(manifest: Manifest) -> str:
    recipe = manifest.recipe
    traits = {
        f"compatible with {recipe['compat']}": recipe["compat"],
        f"profile {recipe['profile']}": recipe["profile"] != "default",
        "padded": recipe["pad_to_max_length"],
        f"shuffled with seed {recipe['seed']}": recipe["shuffle"],
    }
    return ", ".join([manifest.task, *(trait for trait, holds in traits.items() if holds)])


def _rows(stats: OutputStats) -> str:
    splits = ", ".join(f"{rows:,} {split}" for split, rows in stats.splits.items())
    return f"{stats.rows_written:,}" + (f": {splits}" if len(stats.splits) > 1 else "")


def _lengths(stats: OutputStats, name: str) -> str:
    lengths = stats.lengths[name]
    return f"min {lengths.min:,}, p50 {lengths.p50:,}, p95 {lengths.p95:,}, max {lengths.max:,}"


def _truncation(manifest: Manifest, stats: OutputStats) -> str:
    if (limit := manifest.recipe["max_length"]) is None:
        return "none: there is no max length"
    if not stats.truncated:
        return f"none at max length {limit:,}"
    noun = "row" if stats.packing_fill is None else "example"
    cut = share(stats.truncated, stats.examples)
    return f"{counted(stats.truncated, noun)} ({cut}) at max length {limit:,}"


def _mix(stats: OutputStats) -> Iterator[str]:
    for name, source in stats.sources.items():
        if source.achieved_share is not None:
            achieved = share(source.achieved_share, 1)
            asked = achieved if source.asked_share is None else share(source.asked_share, 1)
            yield f"{name} {achieved}" + (f" (asked {asked})" if asked != achieved else "")
