"""Data in memory as an input. It is written to a temporary file, which the run reads as any other.

Units are keyed by their content, so a second run on the same data reuses the first one's work.
"""

import contextlib
import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.output.workspace import PRIVATE
from tokenloom.pipeline.plan.inputs import Inputs, list_recipe_inputs
from tokenloom.transforms.core.errors import TokenloomError, UsageError, printable
from tokenloom.transforms.core.media import data_url, media_type
from tokenloom.transforms.storage import Storage, canonical_url, join
from tokenloom.transforms.units import TRAIN

# A Dataset, a DatasetDict, a DataFrame, an Arrow table or an iterable of dicts. Their libraries
# are optional, and so cannot be named.
InMemory = Any

_ROWS_IN_A_BATCH = 1000


def take_data(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, InMemory]]:
    """The options with a name in place of each input that is in memory, and the data by name.

    >>> take_data({"inputs": [{"text": "a"}], "splits": {"test": "test.csv"}})
    ({'inputs': '<list>', 'splits': {'test': 'test.csv'}}, {'<list>': [{'text': 'a'}]})
    """
    data: dict[str, InMemory] = {}

    def named(value: Any, part: str = "") -> Any:
        if value is None or isinstance(value, str | os.PathLike):
            return value
        name = f"<{type(value).__name__}{part}>"
        if not _is_table(value):
            if isinstance(value, Mapping | bytes) or not isinstance(value, Iterable):
                raise _unknown(value)
            first = list(islice(items := iter(value), 1))
            value = chain(first, items) if items is value else value
            if all(isinstance(it, str | os.PathLike) for it in first):
                return list(value)
        data[name] = value
        return name

    options = dict(options)
    if isinstance(whole := options.get("inputs"), Mapping):
        splits = {str(split): named(value, f" {split}") for split, value in whole.items()}
        if not splits or len(data) < len(splits):
            raise _unknown(whole)
        options["inputs"] = splits.pop(TRAIN, None)
        options["splits"] = splits | dict(options.get("splits") or {})
    elif whole is not None:
        options["inputs"] = named(whole)
    if isinstance(given := options.get("splits"), Mapping):
        options["splits"] = {split: named(value, f" {split}") for split, value in given.items()}
    if isinstance(sources := options.get("sources"), Mapping):
        options["sources"] = {
            name: {**it, "inputs": named(it.get("inputs"), f" of {name}")}
            if isinstance(it, Mapping)
            else it
            for name, it in sources.items()
        }
    return options, data


@contextlib.contextmanager
def listed_inputs(recipe: Recipe, data: dict[str, InMemory], storage: Storage) -> Iterator[Inputs]:
    """The recipe's inputs. The files of those in `data` are removed afterwards."""
    if not data:
        yield list_recipe_inputs(recipe, storage)
        return
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tokenloom-"))
        urls = {name: _write(data[name], name, f"{folder}/{at}") for at, name in enumerate(data)}
        if recipe.beam_options:
            # The output is the one place that remote workers are sure to reach.
            shared = join(canonical_url(recipe.output), PRIVATE, "in-memory")
            stack.callback(storage.remove_tree, own := join(shared, uuid.uuid4().hex))
            urls = {name: _upload(path, own, storage) for name, path in urls.items()}
            recipe = replace(recipe, output="")

        def located(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(urls.get(name, name) for name in names)

        recipe = replace(
            recipe,
            inputs=located(recipe.inputs),
            splits={split: located(names) for split, names in recipe.splits.items()},
            sources={k: replace(v, inputs=located(v.inputs)) for k, v in recipe.sources.items()},
        )
        inputs = list_recipe_inputs(recipe, storage)
        names = {canonical_url(url): name for name, url in urls.items()}
        files, grouped = (
            [replace(input, name=names.get(input.file.url)) for input in each]
            for each in (inputs.files, inputs.grouped)
        )
        yield replace(inputs, files=files, grouped=grouped)


def _is_table(value: Any) -> bool:
    library = type(value).__module__.partition(".")[0]
    return library in ("pandas", "polars", "pyarrow", "datasets") and any(
        hasattr(type(value), name) for name in ("columns", "schema", "num_rows")
    )


def _unknown(value: Any) -> UsageError:
    return UsageError(
        f"This {type(value).__name__} is no input. Give files, a Dataset or DatasetDict, a "
        "DataFrame, an Arrow table or an iterable of dicts, one for each record."
    )


def _write(data: InMemory, name: str, stem: str) -> str:
    """A table as Arrow, with its metadata, which holds the names of a ClassLabel. Else JSONL."""
    import pyarrow as pa

    batches = _as_arrow(data, name) if _is_table(data) else None
    if batches is None:
        with open(path := f"{stem}.jsonl", "w") as file:
            _write_lines(data.to_dict("records") if hasattr(data, "iloc") else data, name, file)
        return path
    with pa.ipc.new_stream(path := f"{stem}.arrow", batches.schema) as writer:
        for batch in batches:
            writer.write_table(pa.Table.from_batches([batch]), _ROWS_IN_A_BATCH)
    return path


def _as_arrow(table: InMemory, name: str) -> Any:
    """A reader of record batches, or None where the rows have to be taken one by one."""
    import pyarrow as pa

    if hasattr(table, "features"):
        # A transform is applied as rows are taken.
        if table.format["type"] == "custom":
            return None
        parts = table.with_format("arrow").iter(_ROWS_IN_A_BATCH)
        batches = (batch for part in parts for batch in part.to_batches())
        return pa.RecordBatchReader.from_batches(table.features.arrow_schema, batches)
    if hasattr(table, "iloc"):
        if table.columns.has_duplicates:
            twice = table.columns[table.columns.duplicated()][0]
            raise TokenloomError(f'{name} has two columns named "{twice}". Rename one.')
        try:
            table = pa.Table.from_pandas(table, preserve_index=any(table.index.names))
        except (pa.ArrowException, OverflowError, UnicodeError):
            # Such as a column with both numbers and text.
            return None
    return pa.RecordBatchReader.from_stream(table.collect() if hasattr(table, "collect") else table)


def _write_lines(records: Iterable[Any], name: str, file: IO[str]) -> None:
    from tokenloom.transforms.shaping.map_function import as_read

    def plain(value: Any) -> Any:
        if type(value).__module__.startswith("PIL."):
            value.save(file := io.BytesIO(), "PNG", exif=value.getexif())
            value = file.getvalue()
        if isinstance(value, bytes) and media_type(value):
            return data_url(value)
        if isinstance(read := as_read(value), bytes):
            raise TypeError("it holds binary data")
        return read

    encode = json.JSONEncoder(default=plain).encode
    for number, record in enumerate(records, 1):
        try:
            line = encode(record._asdict() if hasattr(record, "_asdict") else record)
        except (TypeError, ValueError, RecursionError) as error:
            raise TokenloomError(
                f"{name}, record {number}: {printable(str(error)[:200])}. Leave that field out."
            ) from None
        file.write(f"{line}\n")


def _upload(path: str, folder: str, storage: Storage) -> str:
    url = join(folder, os.path.basename(path))
    with open(path, "rb") as source, storage.create(url) as target:
        shutil.copyfileobj(source, target)
    return url
