"""How the statistics of two outputs differ."""

from dataclasses import dataclass

from tokenloom.pipeline.output.manifest import OutputStats


@dataclass(frozen=True)
class Change:
    name: str
    before: int
    after: int

    @property
    def text(self) -> str:
        """
        >>> [Change("Rows", *pair).text for pair in ((200, 150), (0, 3), (7, 7))]
        ['-50 (-25.0%)', '+3', 'same']
        """
        if not (difference := self.after - self.before):
            return "same"
        return f"{difference:+,}" + (f" ({difference / self.before:+.1%})" if self.before else "")


def changes(before: OutputStats, after: OutputStats) -> list[Change]:
    old, new = _figures(before), _figures(after)
    return [Change(name, old.get(name, 0), new.get(name, 0)) for name in new | old]


def _figures(stats: OutputStats) -> dict[str, int]:
    uncut = stats.lengths["before"]
    splits = stats.splits if len(stats.splits) > 1 else {}
    return {
        "Records read": stats.records_read,
        "Rows": stats.rows_written,
        "Tokens": stats.tokens,
        "Trained tokens": stats.trained_tokens,
        "Truncated": stats.truncated,
        "p50 length, uncut": uncut.p50,
        "p95 length, uncut": uncut.p95,
        "Max length, uncut": uncut.max,
        "Max length, as written": stats.lengths["after"].max,
        **{f"Rows in {split}": rows for split, rows in splits.items()},
        **{f"Rejected: {reason}": count for reason, count in stats.rejected.items()},
    }
