"""The first rows of a finished output."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
from tokenizers import Tokenizer

from tokenloom.pipeline.output.folder import TOKENIZER, Output
from tokenloom.pipeline.output.manifest import Manifest, Shard
from tokenloom.pipeline.preview.rows import PreviewRow, label_of, parts_of
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.pipeline.preview.view import View
from tokenloom.transforms.core.choices import Profile
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.profiles import from_profile
from tokenloom.transforms.storage import Storage, redact
from tokenloom.transforms.writers import WRITERS


def preview_output(output: Output, count: int, notes: list[str]) -> View:
    manifest = output.manifest
    if output.stats().truncated:
        notes = [*notes, "An output holds no cut-off tokens. Preview its input to see them."]
    return View(
        task=manifest.task,
        tokenizer=manifest.tokenizer.name,
        vocabulary=Vocabulary(stored_backend(output)),
        max_length=manifest.recipe["max_length"],
        rows=list(islice(_rows_of_shards(output, count), count)),
        from_output=True,
        notes=notes,
    )


def stored_backend(output: Output) -> Any:
    url = output.url(f"{TOKENIZER}/tokenizer.json")
    content = output.storage.read(url)
    try:
        return Tokenizer.from_buffer(content)
    except ValueError as error:
        raise _damaged(url, error) from None


def first_rows(
    manifest: Manifest, shard: Shard, storage: Storage, url: str, count: int
) -> list[PreviewRow]:
    """Reads no more of the shard than those rows take."""
    with storage.open(url) as file:
        head: list[pa.RecordBatch] = []
        for batch in WRITERS[manifest.format].batches(file, count):
            head.append(batch)
            if sum(map(len, head)) >= count:
                break
    table = pa.Table.from_batches(head).slice(0, count)
    table.validate(full=True)
    task, names = manifest.task, list(manifest.labels)
    rows = from_profile(table, Profile(manifest.recipe["profile"]), task).to_pylist()
    return [
        PreviewRow(shard.path, number, parts_of(row, task), label_of(row, task, names))
        for number, row in enumerate(rows, start=1)
    ]


def _rows_of_shards(output: Output, count: int) -> Iterator[PreviewRow]:
    for shard in output.manifest.shards:
        url = output.url(shard.path)
        try:
            yield from first_rows(output.manifest, shard, output.storage, url, count)
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise _damaged(url, error) from None


def _damaged(url: str, error: Exception) -> TokenloomError:
    cause = str(error).partition("\n")[0]
    return TokenloomError(
        f"Cannot read {redact(url)} ({cause}). `tokenloom verify` says what is wrong with it."
    )
