"""Exact counts and histograms that merge in any order."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING

import msgspec

from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.rejects import NOT_FAULTY, Reject
from tokenloom.transforms.core.unread import Unread

if TYPE_CHECKING:
    import pyarrow as pa

Histogram = dict[int, int]

# The name in stats.json of each histogram, and the column of the row metadata that it counts.
LENGTHS = {
    "before": "length_before",
    "after": "length_after",
    "prompt_before": "prompt_before",
    "prompt_after": "prompt_after",
    "answer_before": "answer_before",
    "answer_after": "answer_after",
}
# Trained tokens whose kind is not known, as under `--train-on all`.
OTHER_KIND = "other"
COUNTED_KINDS = (*(kind.value for kind in Kind), OTHER_KIND)
# The columns of the row metadata whose sums are fields of `Counts`.
_SUMMED_COLUMNS = (
    *("trained_turns", "empty_reasoning_turns", "repeated_history_tokens"),
    *("tokens", "trained_tokens", "unknown_tokens", "images", "image_tokens"),
    *("truncated", "unterminated", "chosen_longer", "templated", "short_rows", "weighted"),
)
_RECORD_COLUMNS = ("control_strings", "templated_twice", "with_tool_calls", "task_cut")


class Counts(msgspec.Struct, kw_only=True):
    records_read: int = 0
    records_kept: int = 0
    rows_written: int = 0
    rejected: dict[str, int] = {}
    tokens: int = 0
    trained_tokens: int = 0
    # The trained tokens, and those that a weight of 0 masked. A kind that has none is left out.
    trained_by_kind: dict[str, int] = {}
    masked_by_kind: dict[str, int] = {}
    trained_turns: int = 0
    empty_reasoning_turns: int = 0
    repeated_history_tokens: int = 0
    unknown_tokens: int = 0
    images: int = 0
    image_tokens: int = 0
    # These count rows.
    truncated: int = 0
    unterminated: int = 0
    chosen_longer: int = 0
    templated: int = 0
    weighted: int = 0
    # Below the min length, and left out of records that have other rows.
    short_rows: int = 0
    # These count records.
    control_strings: int = 0
    templated_twice: int = 0
    with_tool_calls: int = 0
    task_cut: int = 0

    @property
    def faulty(self) -> int:
        return sum(count for reason, count in self.rejected.items() if reason not in NOT_FAULTY)

    def add(self, other: "Counts") -> None:
        for name in Counts.__struct_fields__:
            ours, theirs = getattr(self, name), getattr(other, name)
            if isinstance(ours, dict):
                setattr(self, name, dict(sorted((Counter(ours) + Counter(theirs)).items())))
            else:
                setattr(self, name, ours + theirs)

    def repeat_rows(self, times: int) -> None:
        """Multiplies all that counts rows or what is in them. A record still counts once."""
        for name in "rows_written", *_SUMMED_COLUMNS:
            setattr(self, name, getattr(self, name) * times)
        for by_kind in self.trained_by_kind, self.masked_by_kind:
            by_kind.update({kind: count * times for kind, count in by_kind.items()})


class Statistics(msgspec.Struct, kw_only=True):
    """The statistics of any number of units."""

    counts: Counts = msgspec.field(default_factory=Counts)
    lengths: dict[str, Histogram] = {}
    labels: Histogram = {}
    unused_fields: set[str] = set()
    unread: Unread = msgspec.field(default_factory=Unread)
    # As in `Records.counters`.
    counters: dict[str, int] = {}

    @classmethod
    def of(
        cls,
        metadata: "pa.Table",
        rejects: Iterable[Reject],
        unused_fields: Iterable[str] = (),
        counters: Mapping[str, int] | None = None,
        unread: Unread | None = None,
    ) -> "Statistics":
        import numpy as np

        def total(column: str) -> int:
            return int(metadata[column].to_numpy().sum(dtype=np.int64))

        records = metadata["record"].to_numpy()
        rejected = Counter(reject.reason.value for reject in rejects)
        kept = len(np.unique(records))
        counts = Counts(
            records_read=kept + rejected.total(),
            records_kept=kept,
            rows_written=len(metadata),
            rejected=dict(rejected),
        )
        for name in _SUMMED_COLUMNS:
            setattr(counts, name, total(name))
        trained = {kind: total(f"{kind}_tokens") for kind in COUNTED_KINDS if kind != Kind.ANSWER}
        trained[Kind.ANSWER.value] = counts.trained_tokens - sum(trained.values())
        masked = {kind: total(f"masked_{kind}_tokens") for kind in COUNTED_KINDS}
        counts.add(Counts(trained_by_kind=trained, masked_by_kind=masked))
        for name in _RECORD_COLUMNS:
            setattr(counts, name, len(np.unique(records[metadata[name].to_numpy()])))
        return cls(
            counts=counts,
            lengths={name: _histogram(metadata[fact]) for name, fact in LENGTHS.items()},
            labels=_histogram(metadata["label"]),
            unused_fields=set(unused_fields),
            unread=unread or Unread(),
            counters=dict(counters or {}),
        )

    @classmethod
    def total(cls, unit_statistics: Iterable["Statistics"]) -> "Statistics":
        total = cls()
        for statistics in unit_statistics:
            total.add(statistics)
        return total

    def add(self, other: "Statistics") -> None:
        self.counts.add(other.counts)
        for name, histogram in other.lengths.items():
            _add_histogram(self.lengths.setdefault(name, {}), histogram)
        _add_histogram(self.labels, other.labels)
        self.unused_fields |= other.unused_fields
        self.unread.add(other.unread)
        self.counters = dict(Counter(self.counters) + Counter(other.counters))


def percentile(histogram: Histogram, percent: float) -> int:
    """The smallest length that covers this share of the rows, or 0 where there are none.

    >>> percentile({3: 19, 80: 1}, 95), percentile({3: 19, 80: 1}, 96)
    (3, 80)
    """
    needed = math.ceil(Fraction(str(percent)) * sum(histogram.values()) / 100)
    for length in sorted(histogram):
        needed -= histogram[length]
        if needed <= 0:
            return length
    return 0


def _histogram(column: "pa.ChunkedArray") -> Histogram:
    import numpy as np

    present = column.drop_null() if column.null_count else column
    values, counts = np.unique(present.to_numpy(), return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _add_histogram(total: Histogram, other: Histogram) -> None:
    total.update(
        {value: total.get(value, 0) + count for value, count in other.items()} if total else other
    )
