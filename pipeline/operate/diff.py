"""The records that two outputs do not share, wherever they stand and however they are packed.

Records are compared by the hashes in each output's origins. Those are sorted into temporary files
by their value, and one such file is compared at a time, so memory does not follow the size.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tokenloom.pipeline.operate.trace import places_in_row, read_shard
from tokenloom.pipeline.output.folder import ORIGINS, Output
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.preview.rows import TokenKind, parts_of
from tokenloom.pipeline.preview.stored import stored_backend
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.transforms.core.choices import Profile, Task
from tokenloom.transforms.postprocess.exchange.tables import run_starts
from tokenloom.transforms.profiles import from_profile
from tokenloom.transforms.storage import naming_full_disk, redact

EXAMPLES = 5
_CHARACTERS_SHOWN = 240
_ENTRIES_IN_MEMORY = 1 << 20
# One example of an output. Entries that agree up to `line` are copies of one record, such as a
# mix makes. `side` is 0 for the earlier output, and `part` counts the examples of a packed row.
_IDENTITY = ["high", "low", "side", "input", "line"]
_ENTRY = np.dtype(
    [
        *(("high", "u8"), ("low", "u8"), ("side", "u1"), ("input", "i4"), ("line", "i8")),
        *(("shard", "i4"), ("row", "i4"), ("part", "i4")),
    ]
)
Entries = NDArray[np.void]


@dataclass(frozen=True)
class Unshared:
    """The records that only one of two outputs has."""

    count: int
    # The entries of the first few, in input order.
    first: Entries


@dataclass(frozen=True)
class DiffExample:
    # None for an output that does not say where its rows came from.
    file: str | None
    line: int | None
    split: str
    row: int
    text: str


@dataclass(frozen=True)
class Diff:
    first: str
    second: str
    added: int
    removed: int
    unchanged: int
    # Under "added" and "removed".
    examples: dict[str, list[DiffExample]]
    notes: list[str]


def diff(first: Output, second: Output) -> Diff:
    """An edited record counts as one removed and one added."""
    old, new = Origins.of_output(first), Origins.of_output(second)
    notes = []
    if old and new and old.index.logic_version == new.index.logic_version:
        rows = first.stats().examples + second.stats().examples
        removed, added = compare_records(old, new, rows)
        total = second.stats().records_kept
    else:
        removed, added = _compare_tokens(first, second)
        total = second.stats().examples
        lacking = [
            redact(it.folder) for it, origins in ((first, old), (second, new)) if not origins
        ]
        cause = (
            f"An earlier release wrote {' and '.join(lacking)} without {ORIGINS}/"
            if lacking
            else "Releases that hash records differently wrote them"
        )
        notes.append(
            f"{cause}, so examples were compared by their tokens. Another tokenizer, template or "
            "max length makes them differ too."
        )
    examples = {"added": _examples(second, new, added), "removed": _examples(first, old, removed)}
    folders = redact(first.folder), redact(second.folder)
    return Diff(*folders, added.count, removed.count, total - added.count, examples, notes)


def compare_records(old: Origins, new: Origins, size: int) -> tuple[Unshared, Unshared]:
    """What was removed, and what was added. `size` is about how many examples the two hold."""
    # After postprocessing a record can have copies in other shards, so none is passed over.
    names = [
        [it.sha256 if it.input is not None else (side, n) for n, it in enumerate(each.index.shards)]
        for side, each in enumerate((old, new))
    ]
    readers = [partial(_entries_of_records, origins) for origins in (old, new)]
    return _compare(_of_differing_shards(names, readers), size)


def _compare_tokens(first: Output, second: Output) -> tuple[Unshared, Unshared]:
    names = [[shard.sha256 for shard in output.manifest.shards] for output in (first, second)]
    readers = [partial(_entries_of_tokens, output) for output in (first, second)]
    size = first.stats().examples + second.stats().examples
    return _compare(_of_differing_shards(names, readers), size)


def _of_differing_shards(
    names: Sequence[Sequence[Hashable]], readers: Sequence[Callable[[int], Entries]]
) -> Iterator[Entries]:
    """Shards of the same name cancel out unread, which is most of them from night to night."""
    for side, read in enumerate(readers):
        shared = Counter(names[1 - side])
        for shard, name in enumerate(names[side]):
            shared[name] -= 1
            if shared[name] < 0:
                entries = read(shard)
                entries["side"], entries["shard"] = side, shard
                yield entries


def _entries_of_records(origins: Origins, shard: int) -> Entries:
    examples = origins.examples(shard)
    entries = np.zeros(len(examples), _ENTRY)
    entries["high"], entries["low"] = examples["record_hash_high"], examples["record_hash_low"]
    for name in ("input", "line", "row"):
        entries[name] = examples[name]
    entries["part"] = np.arange(len(entries)) - np.searchsorted(entries["row"], entries["row"])
    return entries


def _entries_of_tokens(output: Output, shard: int) -> Entries:
    """Without origins no copy can be recognised, so each example stands for a record."""
    found: list[tuple[int, ...]] = []
    for row, examples in enumerate(_tokens_by_row(output, read_shard(output, shard))):
        for part, example in enumerate(examples):
            high, low = divmod(xxhash.xxh3_128_intdigest(msgspec.msgpack.encode(example)), 1 << 64)
            found.append((high, low, 0, shard, len(found), shard, row, part))
    return np.array(found, _ENTRY)


def _tokens_by_row(
    output: Output, stored: pa.Table
) -> Iterator[list[tuple[list[list[int]], object]]]:
    """For each example of each row: the ids of its parts without padding, and any label."""
    task = output.manifest.task
    rows = from_profile(stored, Profile(output.manifest.recipe["profile"]), task)
    for batch in rows.to_batches(1024):
        for row in batch.to_pylist():
            parts = [
                [id for id, kind in zip(it.ids, it.kinds, strict=True) if kind != TokenKind.PADDING]
                for it in parts_of(row, task)
            ]
            label = row["labels"] if task is Task.CLASSIFY else row.get("label")
            yield [([ids], None) for ids in parts] if row.get("seq_lengths") else [(parts, label)]


def _compare(batches: Iterable[Entries], size: int) -> tuple[Unshared, Unshared]:
    sides = [Unshared(0, np.zeros(0, _ENTRY))] * 2
    for entries in _by_hash(batches, buckets=size // _ENTRIES_IN_MEMORY + 1):
        surplus = _surplus(entries)
        for side, so_far in enumerate(sides):
            found = surplus[surplus["side"] == side]
            first = _sorted(np.concatenate([so_far.first, found]), ["input", "line"])
            sides[side] = Unshared(so_far.count + len(found), first[:EXAMPLES].copy())
    return sides[0], sides[1]


def _by_hash(batches: Iterable[Entries], buckets: int) -> Iterator[Entries]:
    """The same entries in at most this many parts, with equal hashes in the same part."""
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
        for entries in _gathered(batches):
            numbers = entries["high"] % buckets
            order = np.argsort(numbers)
            present, starts = np.unique(numbers[order], return_index=True)
            for number, piece in zip(present, np.split(entries[order], starts[1:]), strict=True):
                with naming_full_disk(folder), Path(folder, str(number)).open("ab") as file:
                    file.write(piece.tobytes())
        for path in Path(folder).iterdir():
            yield np.fromfile(path, _ENTRY)


def _gathered(batches: Iterable[Entries]) -> Iterator[Entries]:
    """Joins small batches, so that each write to a bucket is a large one."""
    held, count = [], 0
    for batch in batches:
        held.append(batch)
        if (count := count + len(batch)) >= _ENTRIES_IN_MEMORY:
            yield np.concatenate(held)
            held, count = [], 0
    if count:
        yield np.concatenate(held)


def _surplus(entries: Entries) -> Entries:
    """One entry for each record that has no partner on the other side.

    Where one side has three equal records and the other has one, these are its last two.
    """
    entries = _sorted(entries, _IDENTITY)
    records = entries[_run_starts(entries, _IDENTITY)]
    hashes = np.cumsum(_run_starts(records, ["high", "low"])) - 1
    groups = 2 * hashes + records["side"]
    sizes = np.bincount(groups, minlength=2 * hashes[-1] + 2)
    ranks = np.arange(len(records)) - np.searchsorted(groups, groups)
    surplus: Entries = records[ranks >= sizes[groups ^ 1]]
    return surplus


def _sorted(entries: Entries, fields: list[str]) -> Entries:
    return entries[np.lexsort([entries[name] for name in reversed(fields)])]


def _run_starts(entries: Entries, fields: list[str]) -> NDArray[np.bool_]:
    return run_starts(*(entries[name] for name in fields))


def _examples(output: Output, origins: Origins | None, unshared: Unshared) -> list[DiffExample]:
    if not unshared.count:
        return []
    vocabulary, shards = Vocabulary(stored_backend(output)), output.manifest.shards
    read = lru_cache(maxsize=1)(partial(read_shard, output))
    examples = []
    for shard, row, part in unshared.first[["shard", "row", "part"]].tolist():
        [in_row] = _tokens_by_row(output, read(shard).slice(row, 1))
        text = _shortened(" | ".join(map(vocabulary.decode, in_row[part][0])))
        places = places_in_row(output, origins, shard, row)
        file, line = (places[part].file, places[part].line) if places else (None, None)
        split = shards[shard].split
        before = sum(each.rows for each in shards[:shard] if each.split == split)
        examples.append(DiffExample(file, line, split, before + row, text))
    return examples


def _shortened(text: str) -> str:
    """Chats begin alike, with their system turn, so the end gets the larger share."""
    if len(text) <= _CHARACTERS_SHOWN:
        return text
    start = _CHARACTERS_SHOWN // 4
    return f"{text[:start]} ... {text[start - _CHARACTERS_SHOWN :]}"
