"""The mix as one table with a line for each source, for the summary and the report."""

from dataclasses import dataclass

from tokenloom.pipeline.output.manifest import Manifest, OutputStats, SourceStats
from tokenloom.pipeline.terminal import reasons_of, share
from tokenloom.transforms.core.choices import MixBy, unit_of_mix

MIX_HEADER = ("Source", "Read", "Kept", "Cut", "Repeats", "Share", "Left out")
# Whole records seldom give a share exactly.
_SAME_SHARE = 0.005


@dataclass(frozen=True)
class MixLine:
    name: str
    stats: SourceStats
    # Of the output, from 0 to 1.
    fraction: float

    @property
    def cells(self) -> list[str]:
        stats, asked = self.stats, self.stats.asked_share
        is_missed = asked is not None and abs(asked - self.fraction) > _SAME_SHARE
        return [
            self.name,
            f"{stats.records_read:,}",
            f"{stats.records_kept:,}",
            share(stats.truncated, stats.rows_written),
            f"{stats.repeats or min(stats.records_kept, 1):,}",
            share(self.fraction, 1) + f" (asked {share(asked or 0, 1)})" * is_missed,
            reasons_of(stats.rejected),
        ]


def mix_caption(manifest: Manifest) -> str:
    return f"Shares are of {_unit(manifest).replace('_', ' ')}."


def mix_lines(manifest: Manifest, stats: OutputStats) -> list[MixLine]:
    """One for each named source, in the recipe's order. A run without any has none."""
    sources = {name: stats.sources.get(name, SourceStats()) for name in manifest.recipe["sources"]}
    count = "rows_written" if (unit := _unit(manifest)) is MixBy.ROWS else unit.value
    total = sum(getattr(source, count) for source in sources.values()) or 1

    def fraction(source: SourceStats) -> float:
        mixed = source.achieved_share
        return float(getattr(source, count) / total) if mixed is None else mixed

    return [MixLine(name, source, fraction(source)) for name, source in sources.items()]


def _unit(manifest: Manifest) -> MixBy:
    return unit_of_mix(MixBy(manifest.recipe["mix_by"]), manifest.task)
