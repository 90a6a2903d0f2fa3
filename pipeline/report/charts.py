"""The numbers behind the report's charts and its table of max lengths, from exact histograms."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate, count, pairwise

from tokenloom.pipeline.output.manifest import Lengths, Manifest, OutputStats
from tokenloom.pipeline.terminal import share
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.statistics import Histogram

_MOST_POWERS = 5


@dataclass(frozen=True)
class Outcome:
    """What one max length would do, if it cut rows at that length and padded the others to it."""

    max_length: int
    rows_cut: int
    tokens_cut: int
    padding: int


class Distribution:
    """
    >>> lengths = Distribution({2: 3, 10: 1})
    >>> lengths.outcome(4)
    Outcome(max_length=4, rows_cut=1, tokens_cut=6, padding=6)
    >>> lengths.bins(range(0, 15, 5))
    [3, 1]
    """

    def __init__(self, histogram: Histogram) -> None:
        self._lengths = sorted(histogram)
        self._rows = [0, *accumulate(histogram[length] for length in self._lengths)]
        self._tokens = [0, *accumulate(length * histogram[length] for length in self._lengths)]
        self.rows, self.tokens = self._rows[-1], self._tokens[-1]

    def up_to(self, length: int) -> int:
        return self._rows[bisect_right(self._lengths, length)]

    def bins(self, edges: range) -> list[int]:
        """The rows above each edge and up to the next. The first bin also has those below it."""
        covered = [0, *(self.up_to(edge) for edge in edges[1:])]
        return [after - before for before, after in pairwise(covered)]

    def outcome(self, max_length: int) -> Outcome:
        whole = bisect_right(self._lengths, max_length)
        rows_cut = self.rows - self._rows[whole]
        kept = self._tokens[whole] + rows_cut * max_length
        return Outcome(max_length, rows_cut, self.tokens - kept, self.rows * max_length - kept)


def edges_for(before: Lengths, after: Lengths, most_bins: int) -> range:
    """The edges of the bins. A few very long rows stay beyond the last, or all would look flat."""
    end = min(before.max, max(3 * before.p95 // 2, before.p99))
    if after.max < before.max:
        end = max(end, after.max)
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    step = next(step for step in steps if step * most_bins >= end)
    return range(0, max(end, 1) + step, step)


def candidates(before: Lengths, current: int | None) -> dict[int, str]:
    """Max lengths worth a look, in order, each with what it is."""
    top = max(before.max - 1, 1).bit_length()
    powers = [2**power for power in range(max(before.p50.bit_length() - 1, 1), top + 1)]
    names: dict[int, list[str]] = {length: [] for length in powers[:_MOST_POWERS]}
    for name in ("p50", "p90", "p95", "p99", "max"):
        names.setdefault(getattr(before, name), []).append(name)
    if current:
        names.setdefault(current, []).append("current")
    return {length: ", ".join(names[length]) for length in sorted(names)}


_MOST_BINS = 60


@dataclass(frozen=True)
class Chart:
    title: str
    edges: list[int]
    # The rows in each bin, and in all.
    before: list[int]
    after: list[int]
    rows: int
    # The rows that are longer than the last edge, and the longest of them.
    beyond: int
    longest: int
    p50: int
    p95: int


@dataclass(frozen=True)
class Candidate:
    max_length: int
    name: str
    rows_cut: str
    tokens_cut: str
    padding: str


def charts_of(task: Task, stats: OutputStats) -> list[Chart]:
    titles = {"": "Total", "prompt_": "Prompt", "answer_": "Answer"}
    if task is Task.SEQ2SEQ:
        titles = {"": "The longer of both", "prompt_": "Source", "answer_": "Target"}
    elif task in (Task.TEXT, Task.CLASSIFY, Task.PROMPT):
        titles = {"": "Total"}
    return [_chart(title, stats, prefix) for prefix, title in titles.items()]


def candidates_of(manifest: Manifest, stats: OutputStats) -> list[Candidate]:
    """The table of max lengths. Empty for text, whose documents are divided and never cut."""
    if manifest.task is Task.TEXT:
        return []
    before = stats.lengths["before"]
    lengths = Distribution(before.histogram)
    names = candidates(before, manifest.recipe["max_length"])
    return [
        Candidate(
            outcome.max_length,
            names[outcome.max_length],
            rows_cut=share(outcome.rows_cut, lengths.rows),
            tokens_cut=share(outcome.tokens_cut, lengths.tokens),
            padding=share(outcome.padding, outcome.max_length * lengths.rows),
        )
        for outcome in map(lengths.outcome, names)
    ]


def _chart(title: str, stats: OutputStats, prefix: str) -> Chart:
    before, after = stats.lengths[f"{prefix}before"], stats.lengths[f"{prefix}after"]
    uncut, edges = Distribution(before.histogram), edges_for(before, after, _MOST_BINS)
    return Chart(
        title,
        list(edges),
        before=uncut.bins(edges),
        after=Distribution(after.histogram).bins(edges),
        rows=uncut.rows,
        beyond=uncut.rows - uncut.up_to(edges[-1]),
        longest=before.max,
        p50=before.p50,
        p95=before.p95,
    )
