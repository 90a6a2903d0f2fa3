"""Beam's own flags, told apart from ours and from mistakes. Importing Beam is slow: ask late."""

import argparse
import functools
import logging
from collections.abc import Sequence
from typing import NoReturn

from tokenloom.pipeline.options.loading import suggestion
from tokenloom.pipeline.options.recipe import declarations, flag_of
from tokenloom.transforms.core.errors import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.")


def separate(arguments: Sequence[str], ours: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our arguments and Beam's, each in their order."""
    kept, beams = [], []
    remaining = iter(arguments)
    for argument in remaining:
        flag, has_value, _ = argument.partition("=")
        if argument == "--":
            kept += [argument, *remaining]
        elif not flag.startswith("--") or flag in ours or " " in flag:
            kept.append(argument)
        elif action := _parser()._option_string_actions.get(flag):
            beams.append(argument)
            if action.nargs != 0 and not has_value and (value := next(remaining, None)):
                beams.append(value)
        else:
            raise _unknown(flag, ours)
    return kept, beams


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    options, unknown = _parser().parse_known_args(arguments)
    if unknown:
        raise _unknown(unknown[0].partition("=")[0], ())
    return options


def _unknown(flag: str, ours: Sequence[str]) -> UsageError:
    for name, declaration in declarations().items():
        if flag_of(name) == flag.replace("_", "-") and not declaration.flag:
            return UsageError(f"{flag} is not a flag. Set {name} in a file given as --recipe.")
        if flag_of(name) == flag:
            return UsageError(f"{flag} is an option of another command. {declaration.help}")
    nearest = suggestion(flag, [*ours, *_parser()._option_string_actions])
    return UsageError(f"Neither tokenloom nor Beam knows the option {flag}.{nearest}")


@functools.cache
def _parser() -> argparse.ArgumentParser:
    # Beam warns on import of connectors that are not installed.
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        from apache_beam.options import pipeline_options
    finally:
        logging.disable(disabled)

    class Parser(_Parser, pipeline_options._BeamArgumentParser):
        pass

    parser = Parser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    for kind in pipeline_options.PipelineOptions.__subclasses__():
        if kind.__module__.startswith("apache_beam.options"):
            kind._add_argparse_args(parser)
    return parser
