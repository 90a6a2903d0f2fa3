"""The first records of an input, tokenized as a run would, for `preview` and `--dry-run`."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import msgspec

from tokenloom.pipeline.notices.of_fields import notices_of_fields
from tokenloom.pipeline.options.recipe import Recipe, postprocess_steps
from tokenloom.pipeline.plan.inputs import Inputs
from tokenloom.pipeline.plan.plan import RecordPlan, plan_records
from tokenloom.pipeline.plan.rules import label_names
from tokenloom.pipeline.plan.sample import DEEPEST_RECORD, Sampler, up_to_line
from tokenloom.pipeline.plan.surveys import length_at, with_percentiles
from tokenloom.pipeline.preview.images import with_images
from tokenloom.pipeline.preview.rows import (
    PreviewRow,
    RowPart,
    TokenKind,
    common_start,
    gap_start,
    joined,
    label_of,
    parts_of,
    with_cut_tokens,
)
from tokenloom.pipeline.preview.selection import Selection, source_file
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.pipeline.preview.view import View
from tokenloom.pipeline.terminal import counted, listed
from tokenloom.transforms.core.choices import EncoderChoice, Overflow, Role, Task, TruncationMode
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.records import LabelledText, RawRecords, Record, Records
from tokenloom.transforms.core.rejects import Reason, Reject, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.core.unread import Unread
from tokenloom.transforms.encoders.loading import load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.images.files import files_of, with_loaded_images
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.normalize.normalizer import RecordReader
from tokenloom.transforms.shaping import shape
from tokenloom.transforms.storage import Storage, redact
from tokenloom.transforms.tokenize import RecordTokenizer
from tokenloom.transforms.tokenize.unit import tokenize_unit
from tokenloom.transforms.units import Input

# How far to look for a record that gives a row, beyond the rows that were asked for.
_SPARE_RECORDS = 100
# How far to look for rows that were cut, or that hold a text.
_RECORDS_SEARCHED = 2000


@dataclass(frozen=True)
class Piece:
    """Some records of one file: as shaped, and then as their layout reads them."""

    input: Input
    raw: RawRecords
    records: Records


@dataclass(frozen=True)
class SampleRun:
    """The first records of each source and split, and the rules by which a run would read them."""

    plan: RecordPlan
    storage: Storage
    # One list for each source and split.
    groups: list[list[Piece]]
    source_rules: dict[str | None, Rules]
    # What a run would measure on the whole input, and was taken from these records.
    notes: list[str]

    @classmethod
    def of(cls, plan: RecordPlan, inputs: list[Input], storage: Storage, count: int) -> "SampleRun":
        """Reads `count` records of each source and split among `inputs`."""
        sampler = Sampler(storage, plan.recipe)
        # Standard output is the command's own, and a map function may print.
        with contextlib.redirect_stdout(sys.stderr):
            groups = [
                list(_pieces(list(files), sampler, plan.source_rules[source].task, count))
                for (source, _), files in groupby(inputs, lambda it: (it.source, it.split))
            ]
        # A few rows do not repay loading a fast encoder, which may only ever give the same ids.
        reference = EncoderChoice.REFERENCE
        rules = {name: replace(it, encoder=reference) for name, it in plan.source_rules.items()}
        return cls(plan, storage, groups, rules, [])._settled()

    @property
    def pieces(self) -> list[Piece]:
        return [piece for group in self.groups for piece in group]

    def tokenized(self) -> Iterator[tuple[Piece, Statistics, list[Reject]]]:
        for group in filter(None, self.groups):
            rules = self.source_rules[group[0].input.source]
            tokenizer = RecordTokenizer(self.plan.staged, rules, self.storage)
            for piece in group:
                records = with_loaded_images(piece.records, files_of(piece.input, self.storage))
                made, statistics = tokenize_unit(tokenizer, records, piece.input.shaping)
                yield piece, statistics, made.rejects

    def _settled(self) -> "SampleRun":
        """This run with its label ids and any percentile max length taken from these records
        alone."""
        records = [record for piece in self.pieces for record in piece.records.values]
        basis, run = f"the first {counted(len(records), 'record')}", self
        labels = {it.label for it in records if isinstance(it, LabelledText)}
        if not self.source_rules[None].labels and (names := tuple(label_names(labels))):
            rules = {name: replace(it, labels=names) for name, it in self.source_rules.items()}
            note = f"The labels' ids come from {basis}. A run numbers those of the whole input."
            run = replace(self, source_rules=rules, notes=[note])
        measured: dict[str | None, Statistics] = {}
        notes = list(run.notes)

        def length_of(sources: list[str | None], percent: float) -> int:
            for piece, statistics, _ in () if measured else run.tokenized():
                measured.setdefault(piece.input.source, Statistics()).add(statistics)
            notes.append(f"The max length is p{percent:g} of {basis}. A run measures them all.")
            return length_at(percent, sources, measured)

        rules = with_percentiles(replace(self.plan, source_rules=run.source_rules), length_of)
        return replace(run, source_rules=rules, notes=list(dict.fromkeys(notes)))


def preview_input(recipe: Recipe, inputs: Inputs, storage: Storage, selection: Selection) -> View:
    """Shows the selected rows among the first records of each source and each split."""
    if selection.row is not None:
        raise UsageError("--row needs a finished output. In an input, find a row with --grep.")
    plan = plan_records(recipe, inputs, storage)
    count = selection.rows + (_RECORDS_SEARCHED if selection.is_search else _SPARE_RECORDS)
    run = SampleRun.of(plan, _selected(plan.inputs.files, selection), storage, count)
    staged, pieces, notes = plan.staged, run.pieces, list(run.notes)
    rules = run.source_rules[selection.source if selection.source in recipe.sources else None]
    vocabulary = Vocabulary(load_encoders(staged, storage).reference.backend)
    previewers = {
        name: _RowPreviewer(staged, run.source_rules[name], storage, vocabulary)
        for name in {piece.input.source for piece in pieces}
    }
    found = [
        each
        for group in filter(None, run.groups)
        for each in _first(group, previewers[group[0].input.source], selection)
    ]
    if selection.is_search and not found:
        searched = counted(sum(len(piece.raw.values) for piece in pieces), "record")
        notes.append(f"The first {searched} were searched. A finished output is searched whole.")
    rejects = [each for each in found if isinstance(each, Reject)]
    if filtered := sum(it.reason is Reason.FILTERED for it in rejects):
        notes.append(f"Filtered out on the way to these rows: {counted(filtered, 'record')}.")
    if rules.overflow is Overflow.ERROR and any(it.reason is Reason.TOO_LONG for it in rejects):
        notes.append("Under --overflow error, a run fails on a record that is too long.")
    if skipped := postprocess_steps(recipe):
        notes.append(f"Not shown here: {', '.join(skipped)}. Preview the finished output for that.")
    unused = sorted(
        {it for piece in pieces for it in piece.records.unused_fields} - {*recipe.carried}
    )
    unread = Unread()
    for piece in pieces:
        unread.add(piece.records.unread)
    notes += [it.message for it in notices_of_fields(unused, unread, recipe.carried)]
    used_template = any(it.used_template for it in previewers.values())
    own = "built-in" if staged.template_is_built_in else "own"
    return View(
        task=rules.task,
        tokenizer=redact(staged.name),
        vocabulary=vocabulary,
        max_length=rules.max_length,
        rows=[each for each in found if isinstance(each, PreviewRow)],
        layouts=_layouts(pieces, run.source_rules),
        template=redact(recipe.chat_template or own) if used_template else None,
        unused_fields=unused,
        rejects=rejects,
        notes=notes,
        nothing_found=selection.nothing_found if selection.is_search else View.nothing_found,
    )


def _selected(inputs: list[Input], selection: Selection) -> list[Input]:
    """Those of the source or file, and of the split, that the selection names."""
    sources = list(dict.fromkeys(it.source for it in inputs if it.source))
    if selection.source in sources:
        inputs = [it for it in inputs if it.source == selection.source]
    elif selection.source:
        name = source_file(selection.source, sources, {it.names[0] for it in inputs})
        inputs = [it for it in inputs if it.names[0] == name]
    splits = list(dict.fromkeys(it.split for it in inputs))
    if selection.split not in (None, *splits):
        raise UsageError(f'No input is in the split "{selection.split}", but in {listed(splits)}.')
    return [it for it in inputs if selection.split in (None, it.split)]


def _pieces(inputs: list[Input], sampler: Sampler, task: Task, wanted: int) -> Iterator[Piece]:
    """The first `wanted` records, by file.

    Records that are filtered out do not count, so a strict `--where` still shows rows.
    """
    files = islice((input for input in inputs if input.file.size), wanted)
    for head in sampler.onward(files, max(wanted, DEEPEST_RECORD)):
        input, raw = head.input, shape(head.raw, head.input.shaping)
        kept = [it for it in raw.rejects if it.reason is not Reason.FILTERED]
        lines = sorted([*raw.lines, *(it.line for it in kept)])
        if len(lines) >= wanted:
            raw = up_to_line(raw, lines[wanted - 1])
        yield Piece(input, raw, normalize(raw, input.columns, task, input.shaping))
        if (wanted := wanted - len(lines)) <= 0:
            return


def _first(
    pieces: list[Piece], previewer: "_RowPreviewer", selection: Selection
) -> Iterator[PreviewRow | Reject]:
    """The first selected rows. Except in a search, also the rejects before the last of them."""
    count, vocabulary = selection.rows, previewer.vocabulary
    holds = selection.text_test(vocabulary)
    for piece in pieces:
        file, records = piece.input.names[0], piece.records
        entries = [*zip(records.lines, records.values, strict=True)]
        for line, entry in sorted(
            [*entries, *((reject.line, reject) for reject in records.rejects)], key=lambda it: it[0]
        ):
            for each in (
                [entry] if isinstance(entry, Reject) else previewer.show(entry, piece.input, line)
            ):
                if isinstance(each, Reject):
                    if not selection.is_search:
                        yield msgspec.structs.replace(each, file=file)
                    continue
                if selection.cut and not any(it.count(TokenKind.CUT) for it in each.parts):
                    continue
                if selection.grep and not any(
                    holds(vocabulary.decode(it.ids)) for it in each.parts
                ):
                    continue
                yield each
                if not (count := count - 1):
                    return


def _layouts(pieces: list[Piece], rules: dict[str | None, Rules]) -> list[dict[str, str]]:
    layouts = []
    for piece in pieces:
        task = rules[piece.input.source].task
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

    def __init__(
        self, staged: StagedTokenizer, rules: Rules, storage: Storage, vocabulary: Vocabulary
    ) -> None:
        self._rules, self._storage, self._processor = rules, storage, staged.processor
        self._limited = RecordTokenizer(staged, replace(rules, annotates=True), storage)
        unlimited = replace(rules, max_length=None, max_prompt_length=None)
        self._unlimited = RecordTokenizer(staged, unlimited, storage)
        self.vocabulary = vocabulary
        self.used_template = False

    def show(self, record: Record, input: Input, line: int) -> Iterator[PreviewRow | Reject]:
        record, file = files_of(input, self._storage)(line).load(record), input.names[0]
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
            parts, (uncut_row,) = (
                parts_of(row, task),
                uncut.rows.slice(number, 1).to_pylist() or [row],
            )
            if measures["truncated"]:
                whole = parts_of(uncut_row, task)
                parts = [self._restored(*pair, measures) for pair in zip(parts, whole, strict=True)]
            parts = with_images(parts, uncut_row, self._processor)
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
            """Whether a cut may begin here. In a chat, turns and their contents begin on a new
            line."""
            return not is_chat or self.vocabulary.decode(whole[:at][-1:])[-1:] in ("", "\n")

        keeps_end = self._rules.truncation_mode is TruncationMode.KEEP_END
        return with_cut_tokens(kept, whole, gap_start(kept.ids, whole, keeps_end, is_boundary))


def _cut_from_the_right(kept: RowPart, whole: list[int]) -> RowPart:
    return with_cut_tokens(kept, whole, common_start(kept.ids, whole))
