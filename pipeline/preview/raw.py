"""The first records of an input, tokenized by the rules of a run.

One record to its rows, with the tokens that the max length cut off put back in their places.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import msgspec

from tokenloom.pipeline.options.loading import percentile_of
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.plan.rules import (
    label_names,
    resolve_rules,
    resolve_tokenizer,
    with_max_length,
)
from tokenloom.pipeline.plan.sample import limits_of, take_sample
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
from tokenloom.transforms import readers
from tokenloom.transforms.core.choices import EncoderChoice, Overflow, Role, Task, TruncationMode
from tokenloom.transforms.core.records import LabelledText, RawRecords, Record, Records
from tokenloom.transforms.core.rejects import Reason, Reject
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.core.statistics import Statistics, percentile
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.encoders.loading import load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.normalize.normalizer import RecordReader
from tokenloom.transforms.storage import Storage, redact
from tokenloom.transforms.tokenize import RecordTokenizer

# How far to look for a record that gives a row, beyond the rows that were asked for.
_SPARE_RECORDS = 100
_MOST_FILES = 50
_ACROSS_ROWS = (
    *("pack", "pad_to_max_length", "validation_fraction", "dedup", "near_dedup"),
    *("decontaminate", "shuffle"),
)


@dataclass(frozen=True)
class Head:
    input: Input
    raw: RawRecords
    records: Records


def preview_input(recipe: Recipe, inputs: list[Input], storage: Storage, count: int) -> View:
    """Shows `count` rows of each source."""
    sample = take_sample(recipe, inputs, storage)
    staged = resolve_tokenizer(recipe, storage)
    # A few rows do not repay loading a fast encoder, which may only ever give the same ids.
    rules = replace(resolve_rules(recipe, sample.task, staged), encoder=EncoderChoice.REFERENCE)
    sources = [
        list(_heads(recipe, [it for it in inputs if it.source == name], storage, rules.task, count))
        for name in dict.fromkeys(input.source for input in inputs)
    ]
    heads = [head for source in sources for head in source]
    rules, notes = _settled(rules, recipe, staged, storage, heads)
    shower = RowShower(staged, rules, storage)
    found = [each for source in sources for each in _first(source, shower, count)]
    rejects = [each for each in found if isinstance(each, Reject)]
    if rules.overflow is Overflow.ERROR and any(it.reason is Reason.TOO_LONG for it in rejects):
        notes.append("Under --overflow error, a run fails on a record that is too long.")
    if skipped := [name for name in _ACROSS_ROWS if getattr(recipe, name)]:
        notes.append(f"Not shown here: {', '.join(skipped)}. Preview the finished output for that.")
    own = "built-in" if staged.template_is_built_in else "own"
    return View(
        task=rules.task,
        tokenizer=redact(staged.name),
        vocabulary=shower.vocabulary,
        max_length=rules.max_length,
        rows=[each for each in found if isinstance(each, PreviewRow)],
        layouts=_layouts(heads, rules.task),
        template=redact(recipe.chat_template or own) if shower.used_template else None,
        unused_fields=sorted({name for head in heads for name in head.records.unused_fields}),
        rejects=rejects,
        notes=notes,
    )


def _heads(
    recipe: Recipe, inputs: list[Input], storage: Storage, task: Task, count: int
) -> Iterator[Head]:
    wanted = count + _SPARE_RECORDS
    for input in islice((input for input in inputs if input.file.size), max(count, _MOST_FILES)):
        raw = readers.head(input.file, storage, limits_of(recipe), wanted)
        yield Head(input, raw, normalize(raw, input.columns, task))
        wanted -= len(raw.values) + len(raw.rejects)
        if wanted <= 0:
            return


def _first(heads: list[Head], shower: "RowShower", count: int) -> Iterator[PreviewRow | Reject]:
    """The first `count` rows, and the rejects that come before the last of them."""
    for head in heads:
        file, records = redact(head.input.file.url), head.records
        entries = [*zip(records.lines, records.values, strict=True)]
        for line, entry in sorted(
            [*entries, *((reject.line, reject) for reject in records.rejects)], key=lambda it: it[0]
        ):
            for each in [entry] if isinstance(entry, Reject) else shower.show(entry, file, line):
                if isinstance(each, Reject):
                    yield msgspec.structs.replace(each, file=file)
                    continue
                yield each
                if not (count := count - 1):
                    return


def _settled(
    rules: Rules, recipe: Recipe, staged: StagedTokenizer, storage: Storage, heads: list[Head]
) -> tuple[Rules, list[str]]:
    """What a run finds from the whole input, found from the heads."""
    records = [record for head in heads for record in head.records.values]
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


def _layouts(heads: list[Head], task: Task) -> list[dict[str, str]]:
    layouts = []
    for head in heads:
        reader, sound = RecordReader(head.input.columns, task), set(head.records.lines)
        for record, line in zip(head.raw.values, head.raw.lines, strict=True):
            if line in sound:
                fields = reader.read(record)[1].fields
                roles = {role.value: getattr(fields, role) for role in Role}
                layout = {role: name for role, name in roles.items() if name}
                if layout not in layouts:
                    layouts.append(layout)
    return layouts


class RowShower:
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
        for number, fact in enumerate(metadata):
            self.used_template |= fact["templated"]
            (row,) = made.rows.slice(number, 1).to_pylist()
            parts = parts_of(row, task)
            if fact["truncated"]:
                whole = parts_of(uncut.rows.slice(number, 1).to_pylist()[0], task)
                parts = [self._restored(*pair, fact) for pair in zip(parts, whole, strict=True)]
            yield PreviewRow(file, line, parts, label_of(row, task, list(self._rules.labels)))

    def _restored(self, kept: RowPart, whole: RowPart, fact: dict[str, Any]) -> RowPart:
        if kept.name in ("prompt", "source"):
            return self._prompt(kept, whole.ids, fact["templated"])
        if self._rules.task not in (Task.SFT, Task.KTO):
            return _cut_from_the_right(kept, whole.ids)
        after, before = fact["prompt_after"], fact["prompt_before"]
        prompt = self._prompt(kept[:after], whole.ids[:before], fact["templated"])
        return joined([prompt, _cut_from_the_right(kept[after:], whole.ids[before:])])

    def _prompt(self, kept: RowPart, whole: list[int], is_chat: bool) -> RowPart:
        def is_boundary(at: int) -> bool:
            """In a chat, turns and their contents begin on a new line."""
            return not is_chat or self.vocabulary.decode(whole[:at][-1:])[-1:] in ("", "\n")

        keeps_end = self._rules.truncation_mode is TruncationMode.KEEP_END
        return with_cut_tokens(kept, whole, gap_start(kept.ids, whole, keeps_end, is_boundary))


def _cut_from_the_right(kept: RowPart, whole: list[int]) -> RowPart:
    return with_cut_tokens(kept, whole, common_start(kept.ids, whole))
