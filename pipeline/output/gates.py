"""Gates: the limits that a draft must meet to be published."""

import contextlib
from collections.abc import Callable, Iterator

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.draft import Draft, write_rejects
from tokenloom.pipeline.output.manifest import OutputStats, SourceStats
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.output.workspace import PRIVATE, Workspace
from tokenloom.pipeline.report.terminal import counted, listed
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.choices import Overflow
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.rejects import NOT_FAULTY, Reason, Reject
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
    raise TokenloomError(" ".join(problems))


def objections(
    recipe: Recipe,
    stats: OutputStats,
    earlier: OutputStats | None,
    rejects: Callable[[], Iterator[Reject]],
) -> Iterator[str]:
    """One sentence for each limit that these statistics break."""
    read = stats.records_read
    if recipe.overflow is Overflow.ERROR and (long := stats.rejected.get(Reason.TOO_LONG)):
        first = next(reject for reject in rejects() if reject.reason is Reason.TOO_LONG)
        yield (
            f"{_located(first)} Too long: {long:,} of {read:,} records. "
            "Raise --max-length, or choose another --overflow."
        )
    elif not stats.rows_written:
        cause = "".join(f" {_located(reject)}" for reject, _ in zip(rejects(), [1], strict=False))
        yield f"No record of {read:,} gave a row.{cause}"
    elif stats.faulty / read > recipe.max_reject_rate:
        first = next(reject for reject in rejects() if reject.reason not in NOT_FAULTY)
        yield (
            f"{stats.faulty:,} of {read:,} records ({stats.faulty / read:.1%}) are faulty, and "
            f"--max-reject-rate allows {recipe.max_reject_rate:.1%}. Mend them or raise it. "
            f"The first: {_located(first)}"
        )
    else:
        for gate, (what, value) in _measures(stats, earlier).items():
            if (limit := getattr(recipe.gates, gate)) is not None and value > limit:
                yield f"The gate {gate} is {limit:.1%}, and {what} is {value:.1%}."
        if recipe.strict:
            warnings = (it.message for it in stats.notices if it.level == "warning")
            yield from (f"--strict allows no warning: {message}" for message in warnings)


def _measures(stats: OutputStats, earlier: OutputStats | None) -> dict[str, tuple[str, float]]:
    """For each gate: what it measures, in words, and the value."""
    on_request = sum(stats.rejected.get(it, 0) for it in (Reason.SAMPLED_OUT, Reason.FILTERED))
    left_out = stats.records_read - stats.records_kept - on_request
    share_left_out = ("the share of records left out", left_out / stats.records_read)
    measures = {
        "max_left_out_share": share_left_out,
        "max_reject_rate": share_left_out,
        "max_truncated_share": ("the share of rows cut", stats.truncated_share),
    }
    if earlier:
        p95 = [each.lengths["before"].p95 for each in (earlier, stats)]
        measures["max_rows_change"] = _change("rows", earlier.rows_written, stats.rows_written)
        measures["max_p95_change"] = _change("p95 length", *p95)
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
        figures = list(zip(("records", "left out", "cut"), counts(old), counts(new), strict=True))
        if moved := [f"{what} {a:,} to {b:,}" for what, a, b in figures if a != b]:
            state = "" if old and new else "new, " if new else "gone, "
            size = sum(abs(b - a) for _, a, b in figures)
            moves.append((-size, f"{name} ({state}{', '.join(moved)})"))
    if moves:
        yield f"Changed since the current output: {listed((it for _, it in sorted(moves)), 3)}."


def _changed_records(
    earlier: OutputStats, draft: Draft, units: TokenizedUnits, workspace: Workspace
) -> Iterator[str]:
    from tokenloom.pipeline.operate.diff import compare_records

    # Damage to the current output must not hide the gate's own message.
    with contextlib.suppress(FileNotFoundError, TokenloomError):
        old = Origins.of_output(workspace.previous) if workspace.previous else None
        new = Origins.of_draft(draft, units)
        if not (old and new and old.index.logic_version == new.index.logic_version):
            return
        removed, added = compare_records(old, new, earlier.examples + draft.stats.examples)
        for what, origins, records in ("Added", new, added), ("Removed", old, removed):
            if records.count:
                file, line = origins.place(*records.first[["input", "line"]][0].tolist())
                yield f"{what}: {counted(records.count, 'record')}, from {file}, line {line}."


def _located(reject: Reject) -> str:
    return f"{reject.file}, line {reject.line}: {reject.detail}"
