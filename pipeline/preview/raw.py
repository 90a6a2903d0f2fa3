"""Previews raw input: its first records, shaped and tokenized as a run would, with what is cut."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import msgspec

from tokenloom.pipeline.notices.of_records import notices_of_unused_fields
from tokenloom.pipeline.options.loading import percentile_of
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.plan.rules import (
    label_names,
    resolve_rules,
    resolve_tokenizer,
    with_max_length,
)
from tokenloom.pipeline.plan.sample import (
    DEEPEST_RECORD,
    Sampler,
    limits_of,
    take_sample,
    up_to_line,
)
from tokenloom.pipeline.preview.rows import (
    PreviewRow,
    RowPart,
    common_start,
    gap_start,
    joined,
    label_of,
    parts_of,
    with_cut_tokens,
)
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.pipeline.preview.view import View
from tokenloom.pipeline.report.terminal import counted
from tokenloom.transforms.core.choices import EncoderChoice, Overflow, Role, Task, TruncationMode
from tokenloom.transforms.core.records import LabelledText, RawRecords, Record, Records
from tokenloom.transforms.core.rejects import Reason, Reject, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Statistics, percentile
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.encoders.loading import load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.normalize.normalizer import RecordReader
from tokenloom.transforms.shaping import shape
from tokenloom.transforms.storage import Storage, redact
from tokenloom.transforms.tokenize import RecordTokenizer
from tokenloom.transforms.tokenize.tasks.prompt import with_prompt_column

# How far to look for a record that gives a row, beyond the rows that were asked for.
_SPARE_RECORDS = 100
_MOST_FILES = 50
_ACROSS_ROWS = (
    *("pack", "pad_to_max_length", "validation_fraction", "dedup", "near_dedup"),
    *("decontaminate", "shuffle", "limit"),
)


@dataclass(frozen=True)
class _Piece:
    """Some records of one file: as shaped, and then as their layout reads them."""

    input: Input
    raw: RawRecords
    records: Records


def preview_input(recipe: Recipe, inputs: list[Input], storage: Storage, count: int) -> View:
    """Shows `count` rows of each source and each split."""
    sample = take_sample(recipe, inputs, storage)
    staged = resolve_tokenizer(recipe, storage)
    # A few rows do not repay loading a fast encoder, which may only ever give the same ids.
    rules = replace(resolve_rules(recipe, sample.task, staged), encoder=EncoderChoice.REFERENCE)
    rules = with_prompt_column(rules, sample.records)
    sampler = Sampler(storage, limits_of(recipe))
    # Standard output is the command's own, and a map function may print.
    with contextlib.redirect_stdout(sys.stderr):
        sources = [
            list(_pieces(list(files), sampler, rules.task, count))
            for _, files in groupby(inputs, lambda input: (input.source, input.split))
        ]
    pieces = [piece for source in sources for piece in source]
    rules, notes = _settled(rules, recipe, staged, storage, pieces)
    previewer = _RowPreviewer(staged, rules, storage)
    found = [each for source in sources for each in _first(source, previewer, count)]
    rejects = [each for each in found if isinstance(each, Reject)]
    if filtered := sum(it.reason is Reason.FILTERED for it in rejects):
        notes.append(f"Filtered out on the way to these rows: {counted(filtered, 'record')}.")
    if rules.overflow is Overflow.ERROR and any(it.reason is Reason.TOO_LONG for it in rejects):
        notes.append("Under --overflow error, a run fails on a record that is too long.")
    if skipped := [name for name in _ACROSS_ROWS if getattr(recipe, name)]:
        notes.append(f"Not shown here: {', '.join(skipped)}. Preview the finished output for that.")
    unused = sorted(
        {it for piece in pieces for it in piece.records.unused_fields} - {*recipe.carry}
    )
    notes += [it.message for it in notices_of_unused_fields(unused, rules.task)]
    own = "built-in" if staged.template_is_built_in else "own"
    return View(
        task=rules.task,
        tokenizer=redact(staged.name),
        vocabulary=previewer.vocabulary,
        max_length=rules.max_length,
        rows=[each for each in found if isinstance(each, PreviewRow)],
        layouts=_layouts(pieces, rules.task),
        template=redact(recipe.chat_template or own) if previewer.used_template else None,
        unused_fields=unused,
        rejects=rejects,
        notes=notes,
    )


def _pieces(inputs: list[Input], sampler: Sampler, task: Task, count: int) -> Iterator[_Piece]:
    """Records that are filtered out do not count, so a strict `--where` still shows rows."""
    wanted = count + _SPARE_RECORDS
    files = islice((input for input in inputs if input.file.size), max(count, _MOST_FILES))
    for head in sampler.onward(files, max(wanted, DEEPEST_RECORD)):
        input, raw = head.input, shape(head.raw, head.input.shaping)
        kept = [it for it in raw.rejects if it.reason is not Reason.FILTERED]
        lines = sorted([*raw.lines, *(it.line for it in kept)])
        if len(lines) >= wanted:
            raw = up_to_line(raw, lines[wanted - 1])
        yield _Piece(input, raw, normalize(raw, input.columns, task, input.shaping))
        if (wanted := wanted - len(lines)) <= 0:
            return


def _first(
    pieces: list[_Piece], previewer: "_RowPreviewer", count: int
) -> Iterator[PreviewRow | Reject]:
    """The first `count` rows, and the rejects that come before the last of them."""
    for piece in pieces:
        file, records = piece.input.names[0], piece.records
        entries = [*zip(records.lines, records.values, strict=True)]
        for line, entry in sorted(
            [*entries, *((reject.line, reject) for reject in records.rejects)], key=lambda it: it[0]
        ):
            for each in [entry] if isinstance(entry, Reject) else previewer.show(entry, file, line):
                if isinstance(each, Reject):
                    yield msgspec.structs.replace(each, file=file)
                    continue
                yield each
                if not (count := count - 1):
                    return


def _settled(
    rules: Rules, recipe: Recipe, staged: StagedTokenizer, storage: Storage, pieces: list[_Piece]
) -> tuple[Rules, list[str]]:
    """Settles label ids and a max length by percentile from these pieces, not the whole input."""
    records = [record for piece in pieces for record in piece.records.values]
    basis, notes = f"the first {counted(len(records), 'record')}", []
    labels = {it.label for it in records if isinstance(it, LabelledText)}
    if not rules.labels and (names := label_names(labels)):
        rules = replace(rules, labels=tuple(names))
        notes.append(f"The labels' ids come from {basis}. A run numbers those of the whole input.")
    if percent := percentile_of(recipe.max_length):
        every = Records(records, list(range(len(records))))
        metadata = RecordTokenizer(staged, rules, storage).tokenize(every).metadata
        length = max(2, percentile(Statistics.of(metadata, ()).lengths["before"], percent))
        rules = with_max_length(rules, recipe, length)
        notes.append(f"The max length is {recipe.max_length} of {basis}. A run measures them all.")
    return rules, notes


def _layouts(pieces: list[_Piece], task: Task) -> list[dict[str, str]]:
    layouts = []
    for piece in pieces:
        reader = RecordReader(piece.input.columns, task, piece.input.shaping)
        for record in piece.raw.values:
            with contextlib.suppress(Rejected):
                fields = reader.read(record)[1].fields
                roles = {role.value: getattr(fields, role) for role in Role}
                layout = {role: name for role, name in roles.items() if name}
                if layout not in layouts:
                    layouts.append(layout)
    return layouts


class _RowPreviewer:
    """Tokenizes a record with and without the max length, to put back the tokens that were cut."""

    def __init__(self, staged: StagedTokenizer, rules: Rules, storage: Storage) -> None:
        self._rules = rules
        self._limited = RecordTokenizer(staged, rules, storage)
        unlimited = replace(rules, max_length=None, max_prompt_length=None)
        self._unlimited = RecordTokenizer(staged, unlimited, storage)
        self.vocabulary = Vocabulary(load_encoders(staged, storage).reference.backend)
        self.used_template = False

    def show(self, record: Record, file: str, line: int) -> Iterator[PreviewRow | Reject]:
        records, task = Records([record], [line]), self._rules.task
        made = self._limited.tokenize(records)
        yield from made.rejects
        metadata = made.metadata.to_pylist()
        uncut = (
            self._unlimited.tokenize(records) if any(it["truncated"] for it in metadata) else made
        )
        for number, measures in enumerate(metadata):
            self.used_template |= measures["templated"]
            (row,) = made.rows.slice(number, 1).to_pylist()
            parts = parts_of(row, task)
            if measures["truncated"]:
                whole = parts_of(uncut.rows.slice(number, 1).to_pylist()[0], task)
                parts = [self._restored(*pair, measures) for pair in zip(parts, whole, strict=True)]
            yield PreviewRow(file, line, parts, label_of(row, task, list(self._rules.labels)))

    def _restored(self, kept: RowPart, whole: RowPart, measures: dict[str, Any]) -> RowPart:
        if kept.name in ("prompt", "source"):
            return self._prompt(kept, whole.ids, measures["templated"])
        if self._rules.task not in (Task.SFT, Task.KTO):
            return _cut_from_the_right(kept, whole.ids)
        after, before = measures["prompt_after"], measures["prompt_before"]
        prompt = self._prompt(kept[:after], whole.ids[:before], measures["templated"])
        return joined([prompt, _cut_from_the_right(kept[after:], whole.ids[before:])])

    def _prompt(self, kept: RowPart, whole: list[int], is_chat: bool) -> RowPart:
        def is_boundary(at: int) -> bool:
            """In a chat, turns and their contents begin on a new line."""
            return not is_chat or self.vocabulary.decode(whole[:at][-1:])[-1:] in ("", "\n")

        keeps_end = self._rules.truncation_mode is TruncationMode.KEEP_END
        return with_cut_tokens(kept, whole, gap_start(kept.ids, whole, keeps_end, is_boundary))


def _cut_from_the_right(kept: RowPart, whole: list[int]) -> RowPart:
    return with_cut_tokens(kept, whole, common_start(kept.ids, whole))
