"""The `tokenloom` command. Exit status: 0 done, 1 failed, 2 wrong usage.

Each command is a module here, with a `main(arguments, options)` that gives the exit status.
`options` holds the recipe's options that were given as flags. `arguments.py` lists the commands.
"""

import argparse
import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tokenloom.pipeline.cli.arguments import build_parsers
from tokenloom.transforms.core.errors import UsageError, debugging, describe, printable


def main(argv: Sequence[str] | None = None) -> int:
    line = list(sys.argv[1:] if argv is None else argv)
    with _sigterm_as_interrupt():
        return _run_command(line)


def _run_command(line: list[str]) -> int:
    try:
        arguments = _parse(line)
        command = importlib.import_module(f"tokenloom.pipeline.cli.{arguments.module}")
        status: int = command.main(arguments, _recipe_options(arguments))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has left, as `head` does.
        discard_standard_output()
        # `verify` fails then, since it may not have printed all its problems.
        return int(line[:1] == ["verify"])
    except KeyboardInterrupt:
        return _fail("Interrupted. Run it again to go on from the finished units.", 1, line)
    except Exception as error:
        if debugging():
            raise
        return _fail(describe(error), 2 if isinstance(error, UsageError) else 1, line)


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """A scheduler ends a job with SIGTERM, which deserves the same clearing up as Ctrl-C."""
    with contextlib.ExitStack() as restore:
        # Python allows it only in the main thread.
        with contextlib.suppress(ValueError):
            handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            restore.callback(signal.signal, signal.SIGTERM, handler)
        yield


def _parse(line: list[str]) -> argparse.Namespace:
    parser, commands = build_parsers(line[:1])
    if not line or line[0] not in commands:
        return parser.parse_args(line or ["--help"])
    command, words = commands[line[0]], line[1:]
    beams: list[str] = []
    ours = list(command._option_string_actions)
    if any(word.startswith("--") and word.partition("=")[0] not in ours for word in words):
        from tokenloom.pipeline.runners.beam_flags import separate

        words, beams = separate(words, ours)
    arguments = command.parse_intermixed_args(words)
    if beams and arguments.module not in ("run", "doctor"):
        command.error(f"{beams[0].partition('=')[0]} is an option of Beam, which this does not use")
    arguments.beam_options = beams
    _take_recipe(arguments, command)
    return arguments


def _take_recipe(arguments: argparse.Namespace, command: argparse.ArgumentParser) -> None:
    """Moves a recipe that stands alone, as in `tokenloom run mix.yaml`, to `--recipe`."""
    inputs = getattr(arguments, "inputs", None) or []
    files = [name for name in inputs if name.lower().endswith((".yaml", ".yml"))]
    if files:
        arguments.inputs = [name for name in inputs if name not in files]
    files += filter(None, (getattr(arguments, name, None) for name in ("recipe_file", "recipe")))
    if len(files) > 1:
        command.error(f"give one recipe, not both {files[0]} and {files[1]}")
    if not files and arguments.command == "refresh":
        command.error("name a recipe, as in tokenloom refresh nightly.yaml")
    arguments.recipe = files[0] if files else None


def _recipe_options(arguments: argparse.Namespace) -> dict[str, Any]:
    from tokenloom.pipeline.options.recipe import declarations

    given = {name: getattr(arguments, name, None) for name in declarations()}
    return {name: value for name, value in given.items() if value not in (None, [])}


def _fail(message: str, status: int, line: list[str]) -> int:
    print(f"tokenloom: {printable(message)}", file=sys.stderr)
    if "--json" in line:
        import json

        print(json.dumps({"status": "failed", "error": message}))
    return status


def discard_standard_output() -> None:
    """Sends standard output to the null device after a failed write. Python would flush it again at
    exit, and change the status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
