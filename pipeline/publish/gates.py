"""Gates: the limits that a draft must meet to be published."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from tokenloom.pipeline.operate.diff import compare_records, note_on_sampling
from tokenloom.pipeline.options.recipe import Gates, Recipe
from tokenloom.pipeline.output.draft import Draft, write_rejects
from tokenloom.pipeline.output.manifest import OutputStats, SourceStats
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.output.workspace import PRIVATE, Workspace
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.pipeline.terminal import counted, listed, reasons_of
from tokenloom.transforms.core.choices import Overflow
from tokenloom.transforms.core.errors import TokenloomError, sentences
from tokenloom.transforms.core.rejects import NOT_FAULTY, Reason, Reject
from tokenloom.transforms.core.statistics import Counts
from tokenloom.transforms.storage import join, redact

_REFUSED_REJECTS = f"{PRIVATE}/refused-rejects.jsonl"


def check_gates(draft: Draft, recipe: Recipe, workspace: Workspace, units: TokenizedUnits) -> None:
    """Raises if the draft may not be published. The error says what changed since the last one."""
    earlier = workspace.previous_stats()
    if not (problems := list(objections(recipe, draft.stats, earlier, draft.rejects))):
        return
    problems.append("Nothing was published.")
    if earlier:
        problems += _changed_sources(earlier, draft.stats)
        problems += _changed_records(earlier, draft, units, workspace)
    if draft.stats.rejected:
        url = join(workspace.root, _REFUSED_REJECTS)
        write_rejects(draft.rejects(), workspace.storage, url)
        problems.append(f"All rejects: {redact(url)}")
    raise TokenloomError(sentences(*problems))


def objections(
    recipe: Recipe,
    stats: OutputStats,
    earlier: OutputStats | None,
    rejects: Callable[[], Iterator[Reject]],
) -> Iterator[str]:
    """One sentence for each limit that these statistics break."""
    if fatal := next(failures(recipe, stats, rejects), None):
        yield fatal
        return
    yield from _broken_gates(recipe.gates, _measures(stats, earlier))
    for name, source in stats.sources.items():
        if name in recipe.sources:
            measures = _source_measures(source, earlier.sources.get(name) if earlier else None)
            yield from _broken_gates(recipe.sources[name].gates, measures, f" of the source {name}")
        if (most := recipe.max_repeats_of(name)) and (source.repeats or 0) > most:
            yield (
                f"The gate max_repeats is {most:,}, and records of {name} are used up to "
                f"{source.repeats:,} times."
            )
    if recipe.strict:
        warnings = [it for it in stats.notices if it.level == "warning"]
        yield from (f"--strict allows no warning: {it.message}" for it in warnings)
        if codes := dict.fromkeys(it.code for it in warnings):
            flags = " ".join(f"--allow-warning {code}" for code in codes)
            yield f"Add {flags} if that is as you want it."


def failures(
    recipe: Recipe, stats: OutputStats, rejects: Callable[[], Iterator[Reject]]
) -> Iterator[str]:
    """What fails a run whatever its gates are."""
    named = {name: stats.sources.get(name, SourceStats()) for name in recipe.sources}
    for part in _parts("overflow", recipe, stats, rejects):
        long = part.counts.rejected.get(Reason.TOO_LONG)
        if long and part.recipe.overflow is Overflow.ERROR:
            first = next(reject for reject in part.rejects if reject.reason is Reason.TOO_LONG)
            yield sentences(
                f"{part.prefix}{first.located}",
                f"Too long: {long:,} of {part.counts.records_read:,} records.",
                "Raise --max-length, or choose another --overflow.",
            )
    for name, source in named.items():
        if source.available == 0 and (recipe.sources[name].weight or recipe.sources[name].budget):
            why = why_empty(name, source, first_rejects(rejects(), {name: source}).get(name))
            yield sentences(
                why, "So it cannot fill its share. Mend that, or take it out of the recipe."
            )
    if not stats.rows_written:
        cause = "".join(f" {reject.located}" for reject in islice(rejects(), 1))
        yield f"No record of {stats.records_read:,} gave a row.{cause}"
    for part in _parts("max_reject_rate", recipe, stats, rejects):
        faulty, read, rate = (
            part.counts.faulty,
            part.counts.records_read,
            part.recipe.max_reject_rate,
        )
        if faulty and faulty / read > rate:
            first = next(reject for reject in part.rejects if reject.reason not in NOT_FAULTY)
            worst = [f"{it.faulty:,} of {it.records_read:,} in {name}" for name, it in part.sources]
            yield (
                f"{part.prefix}{faulty:,} of {read:,} records ({faulty / read:.1%}) are faulty"
                f"{f' ({listed(worst)})' if worst else ''}, and --max-reject-rate allows "
                f"{rate:.1%}. Mend them or raise it. The first: {first.located}"
            )


def why_empty(name: str, stats: SourceStats, first: Reject | None) -> str:
    """Says what became of the records of a source that has none for training."""
    if not stats.records_read:
        return f"The source {name} has no rows, since its input holds no record."
    held_out = {"held out of training": stats.records_kept} if stats.records_kept else {}
    example = f" The first: {first.located}" if first else ""
    return (
        f"The source {name} has no rows left. Of {counted(stats.records_read, 'record')}: "
        f"{reasons_of(stats.rejected | held_out)}.{example}"
    )


def first_rejects(
    rejects: Iterable[Reject], sources: Mapping[str, SourceStats]
) -> dict[str, Reject]:
    """The first reject of each of these sources: a faulty one, if it has any."""
    found: dict[str, Reject] = {}
    wanted = {name for name, stats in sources.items() if stats.rejected}
    remaining = iter(rejects)
    while wanted and (reject := next(remaining, None)):
        name = reject.source or ""
        if name in wanted and not (sources[name].faulty and reject.reason in NOT_FAULTY):
            found[name] = reject
            wanted.remove(name)
    return found


@dataclass(frozen=True)
class _Part:
    """Some sources of a run that are judged together, with the options that hold for them."""

    # Names it in a message, where it is one source.
    prefix: str
    recipe: Recipe
    counts: Counts
    rejects: Iterator[Reject]
    # Where it is several named sources: those with faulty records, the worst first.
    sources: list[tuple[str, SourceStats]]


def _parts(
    option: str, recipe: Recipe, stats: OutputStats, rejects: Callable[[], Iterator[Reject]]
) -> Iterator[_Part]:
    """Each source that gives its own value of an option, and then all the others as one."""
    own = [name for name, source in recipe.sources.items() if option in source.options]
    others = Counts()
    for name, source in stats.sources.items():
        if name in own:
            of_source = (reject for reject in rejects() if reject.source == name)
            yield _Part(f"source {name}: ", recipe.of_source(name), source, of_source, [])
        else:
            others.add(source)
    named = [it for it in stats.sources.items() if it[0] in recipe.sources and it[0] not in own]
    worst = sorted((it for it in named if it[1].faulty), key=lambda it: -it[1].faulty)
    yield _Part("", recipe, others, (it for it in rejects() if it.source not in own), worst)


# For each gate: what it measures, in words, and the value.
_Measures = dict[str, tuple[str, float]]


def _broken_gates(gates: Gates, measures: _Measures, owner: str = "") -> Iterator[str]:
    for gate, (what, value) in measures.items():
        if (limit := getattr(gates, gate)) is not None and value > limit:
            yield f"The gate {gate}{owner} is {limit:.1%}, and {what} is {value:.1%}."


def _shares(counts: Counts, rows: int) -> _Measures:
    on_request = sum(counts.rejected.get(it, 0) for it in (Reason.SAMPLED_OUT, Reason.FILTERED))
    left_out = counts.records_read - counts.records_kept - on_request
    share_left_out = ("the share of records left out", left_out / max(counts.records_read, 1))
    return {
        "max_left_out_share": share_left_out,
        "max_reject_rate": share_left_out,
        "max_truncated_share": ("the share of rows cut", counts.truncated / max(rows, 1)),
    }


def _measures(stats: OutputStats, earlier: OutputStats | None) -> _Measures:
    measures = _shares(stats, stats.examples)
    if earlier:
        p95 = [each.lengths["before"].p95 for each in (earlier, stats)]
        measures["max_rows_change"] = _change("rows", earlier.rows_written, stats.rows_written)
        measures["max_p95_change"] = _change("p95 length", *p95)
    return measures


def _source_measures(new: SourceStats, old: SourceStats | None) -> _Measures:
    measures = _shares(new, new.rows_written)
    if old:
        measures["max_rows_change"] = _change(
            "usable records", old.usable_records, new.usable_records
        )
    if old and old.p95_length is not None:
        measures["max_p95_change"] = _change("p95 length", old.p95_length, new.p95_length or 0)
    return measures


def _change(what: str, old: int, new: int) -> tuple[str, float]:
    return f"the change in {what} from {old:,} to {new:,}", abs(new - old) / max(old, 1)


def _changed_sources(earlier: OutputStats, stats: OutputStats) -> Iterator[str]:
    """Names the sources whose counts moved, the largest move first."""

    def counts(source: SourceStats | None) -> tuple[int, int, int]:
        source = source or SourceStats()
        return source.records_read, source.records_read - source.records_kept, source.truncated

    moves = []
    for name in stats.sources | earlier.sources:
        old, new = earlier.sources.get(name), stats.sources.get(name)
        figures = list(
            zip(("records read", "left out", "cut"), counts(old), counts(new), strict=True)
        )
        if moved := [f"{what} {a:,} to {b:,}" for what, a, b in figures if a != b]:
            state = "" if old and new else "new, " if new else "gone, "
            size = sum(abs(b - a) for _, a, b in figures)
            moves.append((-size, f"{name} ({state}{', '.join(moved)})"))
    if moves:
        yield f"Changed since the current output: {listed((it for _, it in sorted(moves)), 3)}."


def _changed_records(
    earlier: OutputStats, draft: Draft, units: TokenizedUnits, workspace: Workspace
) -> Iterator[str]:
    # Damage to the current output must not hide the gate's own message.
    with contextlib.suppress(FileNotFoundError, TokenloomError):
        old = Origins.of_output(workspace.previous) if workspace.previous else None
        new = units.origins(draft)
        if not (old and new and old.index.logic_version == new.index.logic_version):
            return
        removed, added = compare_records(old, new, earlier.examples + draft.stats.examples)
        for what, origins, records in ("Added", new, added), ("Removed", old, removed):
            if records.count:
                file, line = origins.place(*records.first[["input", "line"]][0].tolist())
                yield f"{what}: {counted(records.count, 'record')}, from {file}, line {line}."
        if note := note_on_sampling(earlier, draft.stats):
            yield note
