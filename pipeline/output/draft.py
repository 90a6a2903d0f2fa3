"""A draft: the shards, statistics and rejects of an output that is not yet published."""

import hashlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tokenloom.pipeline.output.manifest import Lengths, OutputStats, SourceStats
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import LENGTHS, Statistics
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.units import MOST_FILES_APART, Input
from tokenloom.transforms.writers.shards import WrittenShard


@dataclass(frozen=True)
class DraftOrigins:
    """A shard's origins file, as `encode_origins` describes it."""

    url: str
    sha256: str
    # For a unit's own shard, whose file says neither which input it is nor where in that it begins.
    input: int | None = None
    line_offset: int = 0


@dataclass(frozen=True)
class DraftShard:
    url: str
    split: str
    written: WrittenShard
    origins: DraftOrigins | None = None


@dataclass(frozen=True)
class Draft:
    # In the order of their rows, within each split.
    shards: Sequence[DraftShard]
    stats: OutputStats
    rejects: Callable[[], Iterator[Reject]]
    # What `stats` is the sum of. Plain inputs and `splits` are the source None.
    by_source: dict[str | None, Statistics] = field(default_factory=dict)
    # As in `Manifest`.
    features: list[dict[str, Any]] = field(default_factory=list)


def source_names(inputs: list[Input]) -> dict[int, str]:
    """Each input's name in stats.json: its source or file. Many files go by their folders."""
    distinct = {input.position: input for input in inputs}.values()
    are_many = sum(len(input.files) for input in distinct) > MOST_FILES_APART

    def name(input: Input) -> str:
        names = list(input.names)
        return posixpath.dirname(posixpath.commonprefix(names)) if are_many else names[0]

    return {input.position: input.source or name(input) for input in distinct}


def stats_of(
    statistics: Statistics,
    rules: Rules,
    shards: Iterable[DraftShard],
    sources: dict[str, SourceStats],
) -> OutputStats:
    splits: dict[str, int] = {}
    for shard in shards:
        splits[shard.split] = splits.get(shard.split, 0) + shard.written.rows
    names = dict(enumerate(("false", "true") if rules.task is Task.KTO else rules.labels))
    return OutputStats(
        **msgspec.structs.asdict(statistics.counts),
        lengths={name: Lengths.of(statistics.lengths.get(name, {})) for name in LENGTHS},
        labels={
            names.get(label, str(label)): statistics.labels[label]
            for label in sorted(statistics.labels)
        },
        splits=splits,
        sources=sources,
        unused_fields=sorted(statistics.unused_fields),
    )


def write_rejects(rejects: Iterable[Reject], storage: Storage, url: str) -> str:
    """Writes rejects.jsonl, and returns its SHA-256."""
    checksum = hashlib.sha256()
    with storage.create(url) as file:
        for reject in rejects:
            fields = ["file", "line", "reason", "detail", *(["source"] if reject.source else [])]
            line = msgspec.json.encode({name: getattr(reject, name) for name in fields}) + b"\n"
            checksum.update(line)
            file.write(line)
    return checksum.hexdigest()
