"""The sample: the first records of a few files, read before any worker starts.

It decides the task, and shows a misspelt field or an input that is faulty throughout.
"""

import contextlib
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.transforms import readers
from tokenloom.transforms.core.choices import EncoderChoice, Task
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import RawRecords, Records
from tokenloom.transforms.core.rejects import NOT_FAULTY, Reason, Reject
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.normalize import detect_task, named_fields, normalize
from tokenloom.transforms.normalize.unused import is_media_address
from tokenloom.transforms.readers.settings import MIB
from tokenloom.transforms.shaping import apply_expressions, apply_map, shape
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer

_FILES_SAMPLED_IN_A_SOURCE = 8
_RECORDS_SAMPLED_IN_A_FILE = 100
# How far to read on for a field that is rare, or for a record that passes a strict filter.
DEEPEST_RECORD = 100_000
_PLACES_IN_A_FILE, _RECORDS_AT_A_PLACE = 32, 20
# To look all over a compressed file means to unpack it, which an error should not wait for.
_LARGEST_FILE_TO_SEARCH = 256 * MIB
# Below this a whole run takes seconds, and then tells of every reject.
_SMALLEST_INPUT_TO_REFUSE = 8 * MIB
# Records are tried with the reference encoder, which takes a second or more for a longer one.
_LARGEST_RECORD_TO_TRY = MIB


@dataclass(frozen=True)
class Head:
    """Some records of one file, after `--map`, `--where` and `--set`."""

    input: Input
    raw: RawRecords

    def records(self, task: Task) -> Records:
        return normalize(self.raw, self.input.columns, task, self.input.shaping)

    @property
    def is_filtered_out(self) -> bool:
        return not self.raw.values and any(it.reason is Reason.FILTERED for it in self.raw.rejects)


@dataclass(frozen=True)
class Sample:
    task: Task
    records: Records
    heads: list[Head]

    @cached_property
    def media_fields(self) -> list[str]:
        """Those that hold a picture's or a sound's address, whatever their names."""
        items = (item for head in self.heads for it in head.raw.values for item in it.items())
        return sorted({str(name) for name, value in items if is_media_address(value)})


@dataclass(frozen=True)
class Sampler:
    storage: Storage
    limits: readers.Limits

    def first(self, input: Input, count: int = _RECORDS_SAMPLED_IN_A_FILE) -> RawRecords:
        """As they are in the file."""
        return readers.head(input.file, self.storage, self.limits, count)

    def onward(self, inputs: Iterable[Input], most: float = DEEPEST_RECORD) -> Iterator[Head]:
        """The files from their start, piece by piece and not yet shaped, up to `most` records."""
        for input in inputs:
            for raw in readers.stream(input.file, self.storage, self.limits):
                yield Head(input, raw)
                if (most := most - len(raw.values) - len(raw.rejects)) <= 0:
                    return

    def all_over(self, input: Input) -> Iterator[Head]:
        """Shaped pieces from the file's start to its end. Their lines are not the file's."""
        for raw in readers.spread(input.file, self.storage, self.limits, _PLACES_IN_A_FILE):
            lines = sorted([*raw.lines, *(reject.line for reject in raw.rejects)])
            last = max(lines[:_RECORDS_AT_A_PLACE], default=0)
            yield Head(input, shape(up_to_line(raw, last), input.shaping))


def up_to_line(raw: RawRecords, last: int) -> RawRecords:
    count, rejects = bisect_right(raw.lines, last), [it for it in raw.rejects if it.line <= last]
    return replace(raw, values=raw.values[:count], lines=raw.lines[:count], rejects=rejects)


def limits_of(recipe: Recipe) -> readers.Limits:
    stated = {field.name: getattr(recipe, field.name, None) for field in fields(readers.Limits)}
    return readers.Limits(**{name: value for name, value in stated.items() if value is not None})


def take_sample(recipe: Recipe, inputs: list[Input], storage: Storage) -> Sample:
    """Reads the heads of a few files from all over each source and each split."""
    sampler = Sampler(storage, limits_of(recipe))
    filled = [input for input in inputs if input.file.size]
    # Standard output is the command's own, and a map function may print.
    with contextlib.redirect_stdout(sys.stderr):
        heads = [
            head
            for _, files in groupby(filled, lambda input: (input.source, input.split))
            for head in _heads(list(files), sampler)
        ]
        if not (heads := [head for head in heads if head.raw.values or head.raw.rejects]):
            raise TokenloomError(f"{inputs[0].names[0]} holds no record. Check the input.")
        passing = [head for head in heads if not head.is_filtered_out]
        telling = passing or [_first_to_pass(filled, heads, sampler)]
        telling = [_past_a_bad_start(head, recipe.task, sampler) for head in telling]
        task = _task_of(telling, recipe.task, _named_fields(telling, sampler))
    records = [record for head in telling for record in head.records(task).values]
    return Sample(task, Records(records, list(range(1, len(records) + 1))), heads)


def _heads(files: list[Input], sampler: Sampler) -> list[Head]:
    chosen = files[:: -(-len(files) // _FILES_SAMPLED_IN_A_SOURCE)]
    shaping = files[0].shaping
    mapped = [apply_map(sampler.first(input), shaping) for input in chosen]
    if shaping.where or shaping.set:
        from tokenloom.transforms.shaping.fields import check_fields

        further = (apply_map(head.raw, shaping) for head in sampler.onward(files))
        records = (record for raw in chain(mapped, further) for record in raw.values)
        check_fields(shaping, records, files[0].names[0])
    return [
        Head(it, apply_expressions(raw, shaping)) for it, raw in zip(chosen, mapped, strict=True)
    ]


def _first_to_pass(inputs: list[Input], heads: list[Head], sampler: Sampler) -> Head:
    """Where every sampled record is filtered out. Further on, `--where` is left aside: those that
    it drops tell the task as well, and that saves reading the whole input here."""

    def shaped(pieces: Iterable[Head], **changes: Any) -> Iterator[Head]:
        for piece in pieces:
            yield Head(piece.input, shape(piece.raw, replace(piece.input.shaping, **changes)))

    candidates = chain(
        shaped(sampler.onward(inputs)),
        shaped((Head(it.input, sampler.first(it.input)) for it in heads), where=None),
        shaped(sampler.onward(inputs, float("inf"))),
    )
    if found := next((head for head in candidates if head.raw.values), None):
        return found
    rejects = heads[0].raw.rejects
    first = next((it for it in rejects if it.reason is not Reason.FILTERED), rejects[0])
    raise TokenloomError(
        f"No record is left. {heads[0].input.names[0]}, line {first.line}: {first.detail}"
    )


def _past_a_bad_start(head: Head, task: Task, sampler: Sampler) -> Head:
    """A head without a sound record gives way to a later piece of its file that has one."""
    is_whole_file = len(head.raw.values) + len(head.raw.rejects) < _RECORDS_SAMPLED_IN_A_FILE
    if is_whole_file or head.input.file.size > _LARGEST_FILE_TO_SEARCH:
        return head
    candidates = chain([head], sampler.all_over(head.input))
    return next((each for each in candidates if each.records(task).values), head)


def _named_fields(heads: list[Head], sampler: Sampler) -> set[str]:
    """Those that `--column` names and some record has. One may serve only some of the files."""
    inputs = [head.input for head in heads]
    wanted = {field for input in inputs for field in input.columns.values() if field}
    further = (Head(it.input, shape(it.raw, it.input.shaping)) for it in sampler.onward(inputs))
    found: set[str] = set()
    for head in chain(heads, further):
        records = head.raw.values
        if not any("." in field for field in wanted):
            records = list({tuple(record): record for record in records}.values())
        found |= named_fields(
            replace(head.raw, values=records), head.input.columns, head.input.shaping
        )
        if found >= wanted:
            break
    return found


def _task_of(heads: list[Head], asked: Task, named: set[str]) -> Task:
    tasks: dict[Task, str] = {}
    for head in heads:
        input, name = head.input, head.input.names[0]
        tasks.setdefault(
            detect_task(head.raw, input.columns, asked, name, named, input.shaping), name
        )
    if len(tasks) > 1:
        found = ", and ".join(f"{name} holds {task} records" for task, name in tasks.items())
        raise TokenloomError(f"{found}. An output has one task: run them apart.")
    return next(iter(tasks))


def refuse_faulty_input(
    heads: list[Head],
    recipe: Recipe,
    inputs: list[Input],
    staged: StagedTokenizer,
    rules: Rules,
    storage: Storage,
) -> None:
    """Fails at once where a run over a large input would end by failing `--max-reject-rate`.

    A file counts only if neither its head nor any place all over it gives a row.
    """
    if sum(input.file.size for input in inputs) < _SMALLEST_INPUT_TO_REFUSE:
        return
    sampler = Sampler(storage, limits_of(recipe))
    tokenizer = RecordTokenizer(staged, replace(rules, encoder=EncoderChoice.REFERENCE), storage)

    def rejects_of(pieces: Iterable[Head]) -> list[Reject] | None:
        """None as soon as a record gives a row, or is too long to try."""
        rejects = []
        for piece in pieces:
            records = piece.records(rules.task)
            rejects += records.rejects
            if records.values and rules.task is Task.CLASSIFY and not rules.labels:
                return None  # String labels have no ids yet.
            for part in slice(1), slice(1, None):
                if any(len(repr(it)) > _LARGEST_RECORD_TO_TRY for it in records.values[part]):
                    return None
                made = tokenizer.tokenize(Records(records.values[part], records.lines[part]))
                if len(made.rows):
                    return None
                rejects += made.rejects
        return rejects

    def faulty_share(head: Head) -> float:
        if not _faulty(rejects_of([head]) or []):
            return 0
        rejects = rejects_of(sampler.all_over(head.input))
        # A tenth less, since sound records can lie between the places.
        return max(len(_faulty(rejects)) / len(rejects) - 0.1, 0) if rejects else 0

    with contextlib.redirect_stdout(sys.stderr):
        shares = [(head, faulty_share(head)) for head in heads]
        if not (faulty := [(head, share) for head, share in shares if share]):
            return
        largest = max(inputs, key=lambda input: input.file.size)
        is_throughout = len(faulty) == len(heads) and (
            any(head.input is largest for head in heads)
            or rejects_of(sampler.all_over(largest)) is not None
        )
    estimate = min(it for _, it in faulty) if is_throughout else _share(shares, inputs, sampler)
    if estimate > recipe.max_reject_rate:
        head = max(faulty, key=lambda pair: pair[0].input.file.size)[0]
        first = min(_faulty(rejects_of([head]) or []), key=lambda reject: reject.line)
        raise TokenloomError(
            f"No record sampled from all over {head.input.names[0]} gives a row, and "
            f"--max-reject-rate allows {recipe.max_reject_rate:.1%} to be faulty. Mend them or "
            f"raise it. The first: {head.input.names[0]}, line {first.line}: {first.detail} "
            "Nothing was published."
        )


def _faulty(rejects: list[Reject]) -> list[Reject]:
    return [reject for reject in rejects if reject.reason not in NOT_FAULTY]


def _share(shares: list[tuple[Head, float]], inputs: list[Input], sampler: Sampler) -> float:
    """A low estimate of the share of all records that is faulty, from each file's own share.

    Records are counted by a file's size and by how many its first piece holds. The other files
    count ten times, since they may be compressed.
    """
    pieces = [[*sampler.onward([head.input], 1)][-1].raw for head, _ in shares]
    in_a_piece = [len(raw.values) + len(raw.rejects) for raw in pieces]
    faulty = [
        (head.input.file.size, count, share)
        for (head, share), count in zip(shares, in_a_piece, strict=True)
        if share
    ]
    others = sum(input.file.size for input in inputs) - sum(size for size, _, _ in faulty)
    total = sum(size * count for size, count, _ in faulty) + 10 * others * max(in_a_piece)
    return sum(size * count * share for size, count, share in faulty) / total
