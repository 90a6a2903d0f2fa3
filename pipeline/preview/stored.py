"""Rows of a finished output: its first, or those of a source, an index, a cut or a text."""

import fnmatch
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from tokenloom.pipeline.output.folder import ORIGINS, TOKENIZER, Output
from tokenloom.pipeline.output.manifest import Manifest, Shard
from tokenloom.pipeline.output.origins import Origins
from tokenloom.pipeline.preview.images import with_images
from tokenloom.pipeline.preview.records import NO_TEMPLATE, default_rows
from tokenloom.pipeline.preview.rows import PreviewRow, label_of, parts_of
from tokenloom.pipeline.preview.selection import Selection, source_file
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.pipeline.preview.view import View
from tokenloom.transforms.core.choices import Kind, Task
from tokenloom.transforms.core.columns import IMAGES
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.ragged import Flags, Ints
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.core.statistics import OTHER_KIND
from tokenloom.transforms.core.strings import strings_in
from tokenloom.transforms.storage import Storage, redact
from tokenloom.transforms.units import FILE_SHIFT, TRAIN
from tokenloom.transforms.writers import WRITERS

_ROWS_DECODED_AT_ONCE = 256


def preview_output(output: Output, selection: Selection, notes: list[str]) -> View:
    """The selected rows of an output, and under --grep the rejects that hold the text."""
    manifest, vocabulary = output.manifest, Vocabulary(stored_backend(output))
    search = _Search(output, selection, vocabulary)
    rows = list(islice(search.rows(), selection.rows))
    rejects = (it for it in output.rejects() if search.holds(it.detail)) if selection.grep else ()
    if manifest.holds_records:
        notes = [*notes, NO_TEMPLATE]
    elif rows:
        stats = output.stats()
        lacks = ["cut-off tokens"] * bool(stats.truncated)
        kinds = {*stats.trained_by_kind, *stats.masked_by_kind}
        lacks += ["kinds of tokens"] * bool(kinds - {Kind.ANSWER, OTHER_KIND})
        if lacks:
            held = " and no ".join(lacks)
            notes = [*notes, f"An output holds no {held}. Preview its input to see them."]
    return View(
        task=manifest.task,
        tokenizer=manifest.tokenizer.name,
        vocabulary=vocabulary,
        max_length=manifest.recipe["max_length"],
        rows=rows,
        from_output=True,
        rejects=list(rejects),
        notes=[*notes, *sorted(search.notes)],
        nothing_found=selection.nothing_found,
    )


def stored_backend(output: Output) -> Any:
    url = output.url(f"{TOKENIZER}/tokenizer.json")
    content = output.storage.read(url)
    try:
        return Tokenizer.from_buffer(content)
    except ValueError as error:
        raise _damaged(url, error) from None


def first_rows(
    manifest: Manifest, shard: Shard, storage: Storage, url: str, count: int, vocabulary: Vocabulary
) -> list[PreviewRow]:
    """The first `count` rows of a shard, without reading the rest of it."""
    with storage.open(url) as file:
        head: list[pa.RecordBatch] = []
        for batch in WRITERS[manifest.format].batches(file, count):
            head.append(batch)
            if sum(map(len, head)) >= count:
                break
    table = pa.Table.from_batches(head).slice(0, count)
    return _preview_rows(manifest, shard, table, list(range(len(table))), vocabulary)


def _preview_rows(
    manifest: Manifest, shard: Shard, stored: pa.Table, positions: list[int], vocabulary: Vocabulary
) -> list[PreviewRow]:
    """Stored rows as a preview shows them.

    `positions` are those of the rows of `stored` within their shard.
    """
    stored.validate(full=True)
    task, names = manifest.task, list(manifest.labels)
    rows = default_rows(manifest, stored, lambda: vocabulary.backend).to_pylist()
    parts = (with_images(parts_of(row, task), row, manifest.tokenizer.processor) for row in rows)
    return [
        PreviewRow(shard.path, position + 1, of_row, label_of(row, task, names))
        for position, row, of_row in zip(positions, rows, parts, strict=True)
    ]


class _Search:
    """Finds the selected rows, shard by shard. It reads no shard that origins/ rules out."""

    def __init__(self, output: Output, selection: Selection, vocabulary: Vocabulary) -> None:
        self._output, self._selection, self._vocabulary = output, selection, vocabulary
        self._origins = Origins.of_output(output)
        self._files = None if selection.source is None else self._files_of(selection.source)
        self.holds = selection.text_test(vocabulary)
        self.notes: set[str] = set()

    def rows(self) -> Iterator[PreviewRow]:
        output, selection = self._output, self._selection
        shards, only = list(range(len(output.manifest.shards))), None
        if selection.row is not None:
            number, only = output.find_row(selection.row, selection.split or TRAIN)
            shards = [number]
        elif selection.split:
            shards = output.shards_of(selection.split)
        for number in shards:
            try:
                yield from self._rows_in(number, only)
            except (pa.ArrowException, OSError, KeyError, ValueError) as error:
                raise _damaged(output.url(output.manifest.shards[number].path), error) from None

    def _rows_in(self, number: int, only: int | None) -> Iterator[PreviewRow]:
        output, selection, origins = self._output, self._selection, self._origins
        manifest, shard = output.manifest, output.manifest.shards[number]
        examples = origins.examples(number) if origins else None
        positions = np.arange(shard.rows) if only is None else np.array([only])
        if examples is not None:
            positions = np.intersect1d(positions, examples["row"].to_numpy()[self._fit(examples)])
        by_length = selection.cut and (examples is None or "truncated" not in examples.column_names)
        if not len(positions):
            return
        if selection.grep or by_length or positions[0] or positions[-1] >= len(positions):
            found = self._scan(number, positions, by_length)
        else:
            url, count = output.url(shard.path), min(selection.rows, len(positions))
            found = iter(first_rows(manifest, shard, output.storage, url, count, self._vocabulary))
        for row in found:
            records = []
            if origins and examples is not None:
                records = origins.places(examples, row.line - 1)
            index = manifest.first_row(number) + row.line - 1
            yield replace(row, split=shard.split, index=index, records=records)

    def _fit(self, examples: pa.Table) -> Flags:
        """Which examples are of the source, and were cut, as far as that is asked for."""
        fit = np.ones(len(examples), bool)
        if self._files is not None:
            inputs = examples["input"].to_numpy().astype(np.int64)
            files = inputs << FILE_SHIFT | examples["line"].to_numpy() >> FILE_SHIFT
            fit &= np.isin(files, self._files)
        if self._selection.cut and "truncated" in examples.column_names:
            fit &= examples["truncated"].to_numpy()
        return fit

    def _scan(self, number: int, positions: Ints, by_length: bool) -> Iterator[PreviewRow]:
        manifest, stored = self._output.manifest, self._output.read_shard(number)
        if by_length:
            self.notes.add(
                "An earlier release did not note which rows it cut, so these are the rows that "
                "fill the max length."
            )
        for start in range(0, len(positions), _ROWS_DECODED_AT_ONCE):
            chosen = positions[start : start + _ROWS_DECODED_AT_ONCE]
            if self._selection.grep:
                chosen = chosen[self._hold_the_text(stored.take(chosen))]
            for position in chosen.tolist():
                one = stored.slice(position, 1)
                [row] = _preview_rows(
                    manifest, manifest.shards[number], one, [position], self._vocabulary
                )
                if not by_length or _fills(row, manifest.recipe["max_length"]):
                    yield row

    def _hold_the_text(self, stored: pa.Table) -> Flags:
        """Which rows hold the searched text, in their tokens or in a column such as a carried
        field."""
        manifest = self._output.manifest
        rows = default_rows(manifest, stored, lambda: self._vocabulary.backend)
        columns = [rows[it].to_pylist() for it in rows.column_names if it.endswith("input_ids")]
        if manifest.task is Task.SEQ2SEQ:
            columns.append(
                [[id for id in it if id != IGNORED] for it in rows["labels"].to_pylist()]
            )
        texts = list(map(self._vocabulary.decode_all, columns))
        for field, column in zip(stored.schema, stored.columns, strict=True):
            if field.name != IMAGES.name and _may_hold_text(field.type):
                texts.append([" ".join(strings_in(it)) for it in column.to_pylist()])
        return np.array([any(map(self.holds, of_row)) for of_row in zip(*texts, strict=True)])

    def _files_of(self, source: str) -> list[int]:
        """The files of a source, or the one file of this name, each as its input and its place."""
        if not self._origins:
            raise TokenloomError(
                f"{redact(self._output.folder)} has no {ORIGINS}/ folder, so nothing says which "
                "source a row is from: an earlier release wrote it. Run the job again."
            )
        index, sources = self._origins.index, self._output.manifest.recipe.get("sources", {})
        files = {
            input << FILE_SHIFT | place: name
            for input, names in index.inputs.items()
            for place, name in enumerate(names)
        }
        if source in sources and index.sources:
            return [it for it in files if index.sources.get(it >> FILE_SHIFT) == source]
        if source in sources:
            # Release 0.2 noted no source beside a file, so the recipe's paths have to tell.
            paths = [it.strip("./") for it in sources[source]["inputs"]]
            patterns = [f"*{path}{end}" for path in paths for end in ("", "/*")]
            return [it for it in files if any(fnmatch.fnmatch(files[it], p) for p in patterns)]
        name = source_file(source, list(sources), set(files.values()))
        return [it for it in files if files[it] == name]


def _may_hold_text(kind: pa.DataType) -> bool:
    while pa.types.is_list(kind):
        kind = kind.value_type
    return not pa.types.is_primitive(kind)


def _fills(row: PreviewRow, max_length: int | None) -> bool:
    return bool(max_length) and any(len(it.context) + it.length == max_length for it in row.parts)


def _damaged(url: str, error: Exception) -> TokenloomError:
    cause = str(error).partition("\n")[0]
    return TokenloomError(
        f"Cannot read {redact(url)} ({cause}). `tokenloom verify` says what is wrong with it."
    )
