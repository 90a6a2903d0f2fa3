"""`tokenloom versions`, `rollback`, `pin`, `diff`, `trace` and `purge`."""

import argparse
import json
from collections.abc import Callable
from typing import Any

import msgspec

from tokenloom.pipeline.operate import history
from tokenloom.pipeline.operate.diff import DiffExample, diff
from tokenloom.pipeline.operate.purge import purge
from tokenloom.pipeline.operate.trace import trace, trace_line
from tokenloom.pipeline.options.loading import load_recipe
from tokenloom.pipeline.output.folder import Output
from tokenloom.pipeline.terminal import Line, counted, listed, open_console, table
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage import Storage

# What a command found: the value for --json, and the text for people.
Answer = tuple[object, str]
_MOST_LISTED = 20


def main(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    storage = Storage(load_recipe(arguments.recipe, {}).storage_options)
    value, text = _COMMANDS[arguments.command](arguments, storage)
    if arguments.json:
        print(json.dumps({"status": "ok"} | msgspec.to_builtins(value)))
    else:
        open_console().file.write(f"{text}\n")
    return 0


def _versions(arguments: argparse.Namespace, storage: Storage) -> Answer:
    versions = history.list_versions(arguments.folder, storage)
    lines = [("Version", f"{'Date (UTC)':<16}  {'Rows':>11}  {'Tokens':>15}  State")]
    for it in versions:
        rows, tokens = ("?" if count is None else f"{count:,}" for count in (it.rows, it.tokens))
        state = it.state.replace("_", " ") + (", pinned" if it.pinned else "")
        lines.append((it.version, f"{it.date:%Y-%m-%d %H:%M}  {rows:>11}  {tokens:>15}  {state}"))
    return {"versions": versions}, table(lines)


def _rollback(arguments: argparse.Namespace, storage: Storage) -> Answer:
    done = history.rollback(arguments.folder, arguments.version, storage)
    lines = [("Rolled back", listed(done.rolled_back))] if done.rolled_back else []
    return done, table([*lines, *_warned(done.warnings)], f"LATEST is {done.current}.")


def _pin(arguments: argparse.Namespace, storage: Storage) -> Answer:
    pinned = history.pin(arguments.folder, arguments.version, storage, arguments.undo)
    return {"pinned": pinned}, table([("Pinned", ", ".join(pinned) or "no version")])


def _diff(arguments: argparse.Namespace, storage: Storage) -> Answer:
    if arguments.examples < 0:
        raise UsageError(f"--examples must be 0 or more, not {arguments.examples}.")
    first, second = Output.open(arguments.folder, storage), Output.open(arguments.other, storage)
    found = diff(first, second, arguments.examples)
    lines = [("First", found.first), ("Second", found.second)]
    for name, count in ("added", found.added), ("removed", found.removed):
        lines.append((name.capitalize(), counted(count, "record")))
        lines += [("", _described(example)) for example in found.examples[name]]
    lines.append(("Unchanged", counted(found.unchanged, "record")))
    files = [
        f"{name}: {it.added:,} added, {it.removed:,} removed" for name, it in found.files.items()
    ]
    lines += [("File", text) for text in files[:_MOST_LISTED]]
    if len(files) > _MOST_LISTED:
        lines.append(("File", f"{len(files) - _MOST_LISTED:,} more, which --json lists"))
    return found, table([*lines, *(("Note", note) for note in found.notes)])


def _trace(arguments: argparse.Namespace, storage: Storage) -> Answer:
    given = [name for name in ("row", "file", "line") if getattr(arguments, name) is not None]
    if given not in (["row"], ["file", "line"]):
        raise UsageError("Give trace either --row N, or --file FILE and --line N.")
    output = Output.open(arguments.folder, storage)
    if given != ["row"]:
        return _trace_line(output, arguments.file, arguments.line)
    found = trace(output, arguments.row, arguments.split)
    lines = [("Record", f"{record.file}, line {record.line}") for record in found.records]
    heading = f"Row {found.row} of {found.split} in {found.output}"
    return found, table([("Shard", found.shard), *lines], heading)


def _trace_line(output: Output, file: str, line: int) -> Answer:
    found = trace_line(output, file, line)
    rows = listed((f"{it.split} row {it.row}" for it in found.rows), _MOST_LISTED)
    lines = [("Rows", rows or "none")]
    if found.reason:
        lines.append(("Rejected", f"{found.detail} ({found.reason})"))
    return found, table(lines, f"{found.file}, line {found.line} in {found.output}")


def _purge(arguments: argparse.Namespace, storage: Storage) -> Answer:
    done = purge(arguments.folder, storage, arguments.keep_pinned)
    lines = [("Versions", listed(done.removed_versions))] if done.removed_versions else []
    heading = f"Removed {counted(done.removed_files, 'file')}."
    return done, table([*lines, *_warned(done.warnings)], heading)


def _described(example: DiffExample) -> str:
    row = f"{example.split} row {example.row}"
    place = f"{example.file}, line {example.line} ({row})" if example.file else row
    carried = "".join(f" [{field}: {value}]" for field, value in example.carried.items())
    return f"{place}: {example.text}{carried}"


def _warned(warnings: list[str]) -> list[Line]:
    return [("Warning", warning) for warning in warnings]


_COMMANDS: dict[str, Callable[[argparse.Namespace, Storage], Answer]] = {
    "versions": _versions,
    "rollback": _rollback,
    "pin": _pin,
    "diff": _diff,
    "trace": _trace,
    "purge": _purge,
}
