"""The sample: the first records of a few files, read before any worker starts.

It decides the task, and shows a misspelt field or an input that is faulty throughout.
"""

import contextlib
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import chain, groupby
from typing import Any

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.plan.task import is_replay, task_of
from tokenloom.transforms import readers
from tokenloom.transforms.core.choices import EncoderChoice, Task
from tokenloom.transforms.core.errors import TokenloomError, naming_source, sentences
from tokenloom.transforms.core.records import RawRecords, Records
from tokenloom.transforms.core.rejects import NOT_FAULTY, Reason, Reject
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.images.files import files_of, with_loaded_images
from tokenloom.transforms.normalize import named_fields, normalize
from tokenloom.transforms.readers.settings import MIB
from tokenloom.transforms.shaping import apply_expressions, apply_map, shape
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer
from tokenloom.transforms.units import Input

_FILES_SAMPLED_IN_A_SOURCE = 8
_RECORDS_SAMPLED_IN_A_FILE = 100
# With more sources than this, each gives fewer records, down to a third.
_SOURCES_SAMPLED_IN_FULL = 16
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
    def start(self) -> "Head":
        """Its first record alone, which mostly shows at a glance that the file is sound."""
        first = replace(self.raw, values=self.raw.values[:1], lines=self.raw.lines[:1], rejects=[])
        return Head(self.input, first)

    @property
    def is_filtered_out(self) -> bool:
        return not self.raw.values and any(it.reason is Reason.FILTERED for it in self.raw.rejects)


@dataclass(frozen=True)
class Sample:
    task: Task
    # Those of the output's task, which leaves out plain text in an sft output.
    records: Records
    heads: list[Head]

    def of_source(self, name: str | None) -> "Sample":
        """The sample with only the heads of this source."""
        return replace(self, heads=[head for head in self.heads if head.input.source == name])


@dataclass(frozen=True)
class Sampler:
    storage: Storage
    recipe: Recipe

    def limits(self, input: Input) -> readers.Limits:
        return limits_of(self.recipe.of_source(input.source))

    @property
    def count(self) -> int:
        """How many records of a file are sampled."""
        part = _SOURCES_SAMPLED_IN_FULL / max(len(self.recipe.sources), _SOURCES_SAMPLED_IN_FULL)
        return int(_RECORDS_SAMPLED_IN_A_FILE * max(part, 1 / 3))

    def first(self, input: Input) -> RawRecords:
        """The first records of a file, not yet shaped."""
        return readers.head(input.file, self.storage, self.limits(input), self.count)

    def onward(self, inputs: Iterable[Input], most: float = DEEPEST_RECORD) -> Iterator[Head]:
        """The files from their start, piece by piece and not yet shaped, up to `most` records."""
        for input in inputs:
            for raw in readers.stream(input.file, self.storage, self.limits(input)):
                yield Head(input, raw)
                if (most := most - len(raw.values) - len(raw.rejects)) <= 0:
                    return

    def all_over(self, input: Input) -> Iterator[Head]:
        """Shaped pieces from the file's start to its end. Their lines are not the file's."""
        for raw in readers.spread(input.file, self.storage, self.limits(input), _PLACES_IN_A_FILE):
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
    sampler = Sampler(storage, recipe)
    filled = [input for input in inputs if input.file.size]
    # Standard output is the command's own, and a map function may print.
    with contextlib.redirect_stdout(sys.stderr):
        heads = []
        for (source, _), files in groupby(filled, lambda input: (input.source, input.split)):
            with naming_source(source):
                heads += _heads(list(files), sampler)
        if not (heads := [head for head in heads if head.raw.values or head.raw.rejects]):
            raise TokenloomError(f"{inputs[0].names[0]} holds no record. Check the input.")
        passing = [head for head in heads if not head.is_filtered_out]
        telling = passing or [_first_to_pass(filled, heads, sampler)]
        telling = [_past_a_bad_start(head, sampler) for head in telling]
        task = task_of(
            ((it.input, it.raw) for it in telling), recipe, _named_fields(telling, sampler)
        )
    main = [it for it in telling if task is Task.TEXT or not is_replay(it.input.source, recipe)]
    records = [record for head in main for record in head.records(task).values]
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
    """A later piece that has a record, for when every sampled record is filtered out.

    Far into the input it does without `--where`: the records that it would drop show the task as
    well, and that saves reading the whole input here.
    """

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


def _past_a_bad_start(head: Head, sampler: Sampler) -> Head:
    """The head, or if it has no sound record, a later piece of its file that has one."""
    is_whole_file = len(head.raw.values) + len(head.raw.rejects) < sampler.count
    if is_whole_file or head.input.file.size > _LARGEST_FILE_TO_SEARCH:
        return head
    task = sampler.recipe.of_source(head.input.source).task
    if head.start.records(task).values:
        return head
    candidates = chain([head], sampler.all_over(head.input))

    def is_telling(records: Records) -> bool:
        """Whether any record is sound. One with images counts: the tokenizer may take them."""
        return bool(records.values) or any(
            it.reason is Reason.UNSUPPORTED_MEDIA for it in records.rejects
        )

    return next((each for each in candidates if is_telling(each.records(task))), head)


def _named_fields(heads: list[Head], sampler: Sampler) -> set[str]:
    """The fields that `--column` names and some record has, in any of the files."""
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


def refuse_faulty_input(
    heads: list[Head],
    recipe: Recipe,
    inputs: list[Input],
    staged: StagedTokenizer,
    source_rules: Mapping[str | None, Rules],
    storage: Storage,
) -> None:
    """Fails at once where a run over a large input would end by failing `--max-reject-rate`.

    A file counts only if neither its head nor any place all over it gives a row.
    """
    if sum(input.file.size for input in inputs) < _SMALLEST_INPUT_TO_REFUSE:
        return
    sampler = Sampler(storage, recipe)
    tokenizers: dict[str, RecordTokenizer] = {}

    def tokenizer_of(rules: Rules) -> RecordTokenizer:
        if (key := repr(rules)) not in tokenizers:
            rules = replace(rules, encoder=EncoderChoice.REFERENCE)
            tokenizers[key] = RecordTokenizer(staged, rules, storage)
        return tokenizers[key]

    def rejects_of(pieces: Iterable[Head]) -> list[Reject] | None:
        """Their rejects, or None as soon as a record gives a row or is too long to try."""
        rejects = []
        for piece in pieces:
            rules = source_rules[piece.input.source]
            records, tokenizer = piece.records(rules.task), tokenizer_of(rules)
            rejects += records.rejects
            if records.values and rules.task is Task.CLASSIFY and not rules.labels:
                return None  # String labels have no ids yet.
            for part in slice(1), slice(1, None):
                if any(len(repr(it)) > _LARGEST_RECORD_TO_TRY for it in records.values[part]):
                    return None
                tried = Records(
                    records.values[part], records.lines[part], counters=records.counters
                )
                made = tokenizer.tokenize(with_loaded_images(tried, files_of(piece.input, storage)))
                if len(made.rows):
                    return None
                rejects += made.rejects
        return rejects

    def faulty_share(head: Head) -> float:
        # The estimate is of the whole input, which says nothing about a source's own rate.
        has_own_rate = recipe.of_source(head.input.source).max_reject_rate != recipe.max_reject_rate
        if has_own_rate or not _faulty(rejects_of([head.start, head]) or []):
            return 0
        rejects = rejects_of(sampler.all_over(head.input))
        # A tenth less, since sound records can lie between the places.
        return max(len(_faulty(rejects)) / len(rejects) - 0.1, 0) if rejects else 0

    with contextlib.redirect_stdout(sys.stderr):
        shares, sound = [], 0
        for head in heads:
            # Once several files are sound, a small one is not worth the time.
            is_small = head.input.file.size < _SMALLEST_INPUT_TO_REFUSE
            share = 0 if is_small and sound >= _FILES_SAMPLED_IN_A_SOURCE else faulty_share(head)
            shares.append((head, share))
            sound += not share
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
        with naming_source(head.input.source):
            raise TokenloomError(
                sentences(
                    f"No record sampled from all over {head.input.names[0]} gives a row, and "
                    f"--max-reject-rate allows {recipe.max_reject_rate:.1%} to be faulty. "
                    "Mend them or raise it.",
                    f"The first: {head.input.names[0]}, line {first.line}: {first.detail}",
                    "Nothing was published.",
                )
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
