"""The records that two outputs do not share, wherever they stand and however they are packed.

Records are compared by the hashes in each output's origins. Those are sorted into temporary files
by their value, and one such file is compared at a time, so memory does not follow the size.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from tokenloom.pipeline.operate.trace import places_in_row
from tokenloom.pipeline.output.folder import ORIGINS, Output
from tokenloom.pipeline.output.manifest import OutputStats
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.preview.records import default_rows
from tokenloom.pipeline.preview.rows import TokenKind, parts_of
from tokenloom.pipeline.preview.stored import stored_backend
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.pipeline.terminal import listed
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.postprocess.exchange.tables import run_starts
from tokenloom.transforms.storage import naming_full_disk, redact
from tokenloom.transforms.units import FILE_SHIFT

EXAMPLES = 5
_CHARACTERS_SHOWN = 240
_ENTRIES_IN_MEMORY = 1 << 20
# One example of an output. Entries that agree in `_IDENTITY` are copies of one record, such as a
# mix makes. `side` is 0 for the earlier output, and `part` counts the examples of a packed row.
# `copy` is 0, but where tokens are compared it is the shard, so that no two examples agree.
_IDENTITY = ["high", "low", "side", "input", "line", "copy"]
_ENTRY = np.dtype(
    [
        *(("high", "u8"), ("low", "u8"), ("side", "u1"), ("input", "i4"), ("line", "i8")),
        *(("shard", "i4"), ("row", "i4"), ("part", "i4"), ("copy", "i4")),
    ]
)
Entries = NDArray[np.void]


@dataclass(frozen=True)
class Unshared:
    """The records that only one of two outputs has."""

    # How many, by `_file_numbers`.
    by_file: Counter[int]
    # The entries of some, in input order.
    first: Entries

    @property
    def count(self) -> int:
        return self.by_file.total()


@dataclass
class FileDiff:
    added: int = 0
    removed: int = 0


@dataclass(frozen=True)
class DiffExample:
    # None for an output that does not say where its rows came from.
    file: str | None
    line: int | None
    split: str
    row: int
    text: str
    # The values of --carry that were compared.
    carried: dict[str, str | None]


@dataclass(frozen=True)
class Diff:
    first: str
    second: str
    added: int
    removed: int
    unchanged: int
    # The files with a difference, the largest first.
    files: dict[str, FileDiff]
    # Under "added" and "removed".
    examples: dict[str, list[DiffExample]]
    notes: list[str]


def note_on_sampling(*outputs: OutputStats) -> str | None:
    """Says that a difference may come from a mix or a limit, if either output has sampled."""
    if any(Reason.SAMPLED_OUT in stats.rejected for stats in outputs):
        return (
            "Sampling draws anew from a changed file, so these can be records that it always had."
        )
    return None


def diff(first: Output, second: Output, examples: int = EXAMPLES) -> Diff:
    """The records that `second` adds and removes. An edited one counts as both."""
    old, new = Origins.of_output(first), Origins.of_output(second)
    fields = [it for it in first.manifest.carried if it in second.manifest.carried]
    before, after = first.stats(), second.stats()
    size, notes = before.examples + after.examples, []
    files: dict[str, FileDiff] = {}
    if old and new and old.index.logic_version == new.index.logic_version:
        carrying = (first, second, fields) if fields else None
        removed, added = compare_records(old, new, size, examples, carrying)
        total, files = after.records_kept, _by_file(old, removed, new, added)
        unchanged = _unchanged_files(old, new)
        if same := [name for name in files if name in unchanged]:
            notes.append(
                f"The records of {listed(same, 3)} did not change. The mix, a limit or a filter "
                "across rows chose others of them."
            )
        if len(same) < len(files) and (note := note_on_sampling(before, after)):
            notes.append(note)
    else:
        names = [[shard.sha256 for shard in it.manifest.shards] for it in (first, second)]
        readers = [partial(_entries_of_tokens, *it, fields) for it in ((first, old), (second, new))]
        removed, added = _compare(_of_differing_shards(names, readers), size, examples)
        if old and new:
            files = _by_file(old, removed, new, added)
            removed, added = (
                _chosen(removed, old, set(), examples),
                _chosen(added, new, set(), examples),
            )
        removed, added = (replace(it, first=it.first[:examples]) for it in (removed, added))
        total = after.examples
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
    shown = {
        "added": _examples(second, new, added, fields),
        "removed": _examples(first, old, removed, fields),
    }
    folders = redact(first.folder), redact(second.folder)
    return Diff(*folders, added.count, removed.count, total - added.count, files, shown, notes)


def compare_records(
    old: Origins,
    new: Origins,
    size: int,
    examples: int = EXAMPLES,
    carrying: tuple[Output, Output, list[str]] | None = None,
) -> tuple[Unshared, Unshared]:
    """What was removed, and what was added. `size` is about how many examples the two hold.

    With `carrying`, the two outputs' values of those fields count as a part of each record.
    """
    # After postprocessing a record can have copies in other shards, so none is passed over.
    names = [
        [it.sha256 if it.input is not None else (side, n) for n, it in enumerate(each.index.shards)]
        for side, each in enumerate((old, new))
    ]

    def entries_of(side: int, shard: int) -> Entries:
        entries = _entries_of_records((old, new)[side], shard)
        if carrying:
            _add_carried(entries, carrying[1] if side else carrying[0], carrying[2], shard)
        return entries

    readers = [partial(entries_of, side) for side in (0, 1)]
    removed, added = _compare(_of_differing_shards(names, readers), size, examples)
    unchanged = _unchanged_files(old, new)
    if unchanged.issuperset(_by_file(old, removed, new, added)):
        unchanged = set()
    return _chosen(removed, old, unchanged, examples), _chosen(added, new, unchanged, examples)


def _file_numbers(entries: Entries) -> NDArray[np.int64]:
    """A number for each entry's file: its input, and its place in a group of small files."""
    numbers: NDArray[np.int64] = entries["line"] >> FILE_SHIFT
    return numbers + (entries["input"].astype(np.int64) << FILE_SHIFT)


def _file_name(origins: Origins, number: int) -> str:
    input, place = divmod(number, 1 << FILE_SHIFT)
    return origins.index.inputs[input][place]


def _by_file(old: Origins, removed: Unshared, new: Origins, added: Unshared) -> dict[str, FileDiff]:
    files: defaultdict[str, FileDiff] = defaultdict(FileDiff)
    for number, count in sorted(added.by_file.items()):
        files[_file_name(new, number)].added += count
    for number, count in sorted(removed.by_file.items()):
        files[_file_name(old, number)].removed += count
    return dict(sorted(files.items(), key=lambda item: -item[1].added - item[1].removed))


def _unchanged_files(old: Origins, new: Origins) -> set[str]:
    """The files whose units are all in both outputs, as far as either lists its units."""
    known, changed = set[str](), set[str]()
    for ours, theirs in (old.index, new.index), (new.index, old.index):
        others = set(theirs.units)
        for key, input in zip(ours.units, ours.unit_inputs, strict=False):
            (known if key in others else changed).update(ours.inputs[input])
    return known - changed


def _chosen(unshared: Unshared, origins: Origins, passed_over: set[str], count: int) -> Unshared:
    """Keeps `count` of the differences as examples, from each file in turn, the most changed
    first."""
    numbers = _file_numbers(unshared.first)
    ranks = np.arange(len(numbers)) - np.searchsorted(numbers, numbers)
    candidates = [
        (rank, -unshared.by_file[number], at)
        for at, (rank, number) in enumerate(zip(ranks.tolist(), numbers.tolist(), strict=True))
        if _file_name(origins, number) not in passed_over
    ]
    positions = sorted(at for _, _, at in sorted(candidates)[:count])
    return replace(unshared, first=unshared.first[positions])


def _carried_values(stored: pa.Table, fields: list[str]) -> list[tuple[str | None, ...]]:
    """For each example of these rows, the fields as text: their type can differ by output."""
    columns = []
    for field in fields:
        column = stored[
            renamed if (renamed := f"carried_{field}") in stored.schema.names else field
        ]
        # A packed row has a list of them.
        column = pc.list_flatten(column) if pa.types.is_list(column.type) else column
        columns.append(column.cast(pa.string()).to_pylist())
    return list(zip(*columns, strict=True))


def _add_carried(entries: Entries, output: Output, fields: list[str], shard: int) -> None:
    """Mixes a hash of each example's carried values into that of its record."""
    wanted = {*fields, *(f"carried_{field}" for field in fields)}
    values = _carried_values(output.read_shard(shard, lambda name: name not in wanted), fields)
    hashes = map(xxhash.xxh3_64_intdigest, map(msgspec.msgpack.encode, values))
    entries["low"] ^= np.fromiter(hashes, np.uint64, len(entries))


def _of_differing_shards(
    names: Sequence[Sequence[Hashable]], readers: Sequence[Callable[[int], Entries]]
) -> Iterator[Entries]:
    """The entries of the shards that only one side has. From night to night, most are in both."""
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


def _entries_of_tokens(
    output: Output, origins: Origins | None, fields: list[str], shard: int
) -> Entries:
    """An entry for each example of a shard, hashed by its tokens in place of its record."""
    found: list[tuple[int, ...]] = []
    rows = _tokens_by_row(output, output.read_shard(shard), lambda: stored_backend(output))
    for row, examples in enumerate(rows):
        for part, example in enumerate(examples):
            high, low = divmod(xxhash.xxh3_128_intdigest(msgspec.msgpack.encode(example)), 1 << 64)
            found.append((high, low, 0, shard, len(found), shard, row, part, shard))
    entries = np.array(found, _ENTRY)
    if origins:
        # Each example counts apart, so in place of its line it has its file and its position.
        places = _entries_of_records(origins, shard)
        entries["input"] = places["input"]
        entries["line"] += places["line"] >> FILE_SHIFT << FILE_SHIFT
    if fields:
        _add_carried(entries, output, fields, shard)
    return entries


def _tokens_by_row(
    output: Output, stored: pa.Table, backend: Callable[[], Any]
) -> Iterator[list[tuple[list[list[int]], object]]]:
    """For each example of each row: the ids of its parts without padding, and any label."""
    task = output.manifest.task
    rows = default_rows(output.manifest, stored, backend)
    for batch in rows.to_batches(1024):
        for row in batch.to_pylist():
            parts = [
                [id for id, kind in zip(it.ids, it.kinds, strict=True) if kind != TokenKind.PADDING]
                for it in parts_of(row, task)
            ]
            label = row["labels"] if task is Task.CLASSIFY else row.get("label")
            yield [([ids], None) for ids in parts] if row.get("seq_lengths") else [(parts, label)]


def _compare(batches: Iterable[Entries], size: int, examples: int) -> tuple[Unshared, Unshared]:
    """The two sides, each with the first `examples` entries of every file."""
    sides = [Unshared(Counter(), np.zeros(0, _ENTRY))] * 2
    for entries in _by_hash(batches, buckets=size // _ENTRIES_IN_MEMORY + 1):
        surplus = _surplus(entries)
        for side, so_far in enumerate(sides):
            found = surplus[surplus["side"] == side]
            first = _sorted(np.concatenate([so_far.first, found]), ["input", "line"])
            numbers = _file_numbers(first)
            first = first[np.arange(len(first)) - np.searchsorted(numbers, numbers) < examples]
            sides[side] = Unshared(so_far.by_file + Counter(_file_numbers(found).tolist()), first)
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


def _examples(
    output: Output, origins: Origins | None, unshared: Unshared, fields: list[str]
) -> list[DiffExample]:
    if not len(unshared.first):
        return []
    vocabulary, shards = Vocabulary(stored_backend(output)), output.manifest.shards
    read = lru_cache(maxsize=1)(output.read_shard)
    examples = []
    for shard, row, part in unshared.first[["shard", "row", "part"]].tolist():
        stored = read(shard).slice(row, 1)
        [in_row] = _tokens_by_row(output, stored, lambda: vocabulary.backend)
        text = _shortened(" | ".join(map(vocabulary.decode, in_row[part][0])))
        places = places_in_row(output, origins, shard, row)
        file, line = (places[part].file, places[part].line) if places else (None, None)
        values = _carried_values(stored, fields)[part] if fields else ()
        carried = {field: it and _shortened(it) for field, it in zip(fields, values, strict=True)}
        index = output.manifest.first_row(shard) + row
        examples.append(DiffExample(file, line, shards[shard].split, index, text, carried))
    return examples


def _shortened(text: str) -> str:
    """The start and the end of a long text. More of the end, since chats begin alike."""
    if len(text) <= _CHARACTERS_SHOWN:
        return text
    start = _CHARACTERS_SHOWN // 4
    return f"{text[:start]} ... {text[start - _CHARACTERS_SHOWN :]}"
