"""The commands and their arguments. Imports are late here, so that --help is instant."""

import argparse
from collections.abc import Callable, Collection
from typing import Any, NoReturn, get_origin

from tokenloom.transforms.core.errors import UsageError

_BEAM = "Beam's own options, such as --runner, pass through."
_EXAMPLES = """\
examples:
  tokenloom run chats.jsonl --tokenizer Qwen/Qwen3-8B --output out/chats --max-length 4096
  tokenloom run faq.csv --column instruction=Frage --column output=Antwort \\
      --tokenizer ./model --output out/faq
  tokenloom run 'gs://my-bucket/rated/*.parquet' --where 'score >= 4' --dedup --pack \\
      --tokenizer ./model --output gs://my-bucket/tokens
  tokenloom run recipe.yaml
"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


class _ShowVersion(argparse.Action):
    """Prints the version. argparse's action would look it up for every command, which is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        from importlib.metadata import version

        print(f"tokenloom {version('tokenloom')}")
        parser.exit()


def build_parsers(
    wanted: Collection[str] | None = None,
) -> tuple[Parser, dict[str, argparse.ArgumentParser]]:
    """The parser of the whole line, and that of each command. Only those `wanted` get options."""
    parser = Parser(
        prog="tokenloom",
        description="Instruction, chat and preference records to training-ready token shards.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="Show the version.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, module: str, declare: Callable[[Parser], None], help: str) -> None:
        added = commands.add_parser(
            name,
            help=help,
            description=help,
            add_help=False,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        added.set_defaults(command=name, module=module)
        if wanted is None or name in wanted:
            declare(added)
            general = added.add_argument_group("General")
            general.add_argument("--json", action="store_true", help="Print the result as JSON.")
            general.add_argument("-h", "--help", action="help", help="Show this help.")

    command("run", "run", _run, "Tokenize files into shards.")
    command("refresh", "run", _refresh, "Make a new dated version, if anything changed.")
    command("preview", "preview", _preview, "Show rows of an input or an output, by token.")
    command("stats", "stats", _stats, "Show an output's lengths and counts, or compare two.")
    command("verify", "verify", _verify, "Check that an output is whole, and made for a model.")
    command("doctor", "doctor", _doctor, "Check that a run could start, before a job is paid for.")
    command("versions", "operate", _folder, "List the versions that refresh has made.")
    command("rollback", "operate", _rollback, "Point LATEST back at an earlier version.")
    command("pin", "operate", _pin, "Keep a version, whatever --keep says.")
    command("diff", "operate", _diff, "Show the records that two outputs do not share.")
    command("trace", "operate", _trace, "Show the records in a row, or the rows of a record.")
    command("purge", "operate", _purge, "Remove all that the current version does not need.")
    return parser, dict(commands.choices)


def _run(parser: Parser) -> None:
    parser.usage = "%(prog)s (INPUT... --tokenizer NAME_OR_PATH --output DIR | RECIPE) [options]"
    parser.epilog = f"{_BEAM}\n\n{_EXAMPLES}"
    _add_recipe_options(parser, without={"keep"})


def _doctor(parser: Parser) -> None:
    _run(parser)
    parser.epilog = f"It takes the options of run. {_BEAM}"


def _refresh(parser: Parser) -> None:
    parser.usage = "%(prog)s RECIPE [options]"
    parser.epilog = _BEAM
    parser.add_argument("recipe_file", metavar="RECIPE", nargs="?", help="A YAML file of options.")
    _add_recipe_options(parser, without={"inputs"})


def _preview(parser: Parser) -> None:
    parser.usage = "%(prog)s (INPUT... | --text TEXT) --tokenizer NAME_OR_PATH [options] | DIR"
    parser.add_argument(
        "--tokenizer",
        dest="tokenizers",
        action="append",
        metavar="NAME_OR_PATH",
        help="A Hub name, a folder or a tokenizer.json. Repeat it to compare several.",
    )
    parser.add_argument("--rows", type=int, default=3, metavar="N", help="How many. Default: 3.")
    parser.add_argument("--source", metavar="NAME", help="Only rows of this source, or this file.")
    help = "The row of an output with this index, from 0, in train or in --split NAME."
    parser.add_argument("--row", type=int, metavar="N", help=help)
    parser.add_argument("--cut", action="store_true", help="Only rows that were cut.")
    help = "Only rows that hold this text, whatever its case and spacing."
    parser.add_argument("--grep", metavar="TEXT", help=help)
    parser.add_argument(
        "--ids", action="store_true", help="List each token's id, string and character offsets."
    )
    parser.add_argument("--text", help="Show one string, and whether it survives decoding.")
    _add_recipe_options(parser, without={"tokenizer", "keep"})


def _stats(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="A finished output.")
    parser.add_argument("other", metavar="OTHER", nargs="?", help="Another, to compare it with.")


def _verify(parser: Parser) -> None:
    from tokenloom.pipeline.options.declaration import Scope
    from tokenloom.pipeline.options.recipe import declarations

    parser.add_argument("folder", metavar="DIR", help="A finished output.")
    others = {name for name, it in declarations().items() if it.scope is not Scope.TOKENIZER}
    _add_recipe_options(parser, without={"recipe", *others})


def _folder(parser: Parser, metavar: str = "DIR") -> None:
    parser.add_argument("folder", metavar=metavar, help="An output, or one of its versions.")
    parser.add_argument("--recipe", metavar="FILE", help="A recipe, for its storage options.")


def _rollback(parser: Parser) -> None:
    _folder(parser)
    parser.add_argument(
        "version", metavar="VERSION", nargs="?", help="Default: the one before the current one."
    )


def _pin(parser: Parser) -> None:
    _folder(parser)
    parser.add_argument("version", metavar="VERSION", help="As `tokenloom versions` lists it.")
    parser.add_argument("--undo", action="store_true", help="Let --keep remove it again.")


def _diff(parser: Parser) -> None:
    _folder(parser, "DIR_A")
    parser.add_argument("other", metavar="DIR_B", help="The later output or version.")
    help = "How many added and removed records to show. Default: 5 of each."
    parser.add_argument("--examples", type=int, default=5, metavar="N", help=help)


def _trace(parser: Parser) -> None:
    _folder(parser)
    parser.add_argument("--row", type=int, metavar="N", help="A row's index, from 0.")
    parser.add_argument(
        "--split", default="train", metavar="NAME", help="Of --row. Default: train."
    )
    parser.add_argument("--file", help="Instead of --row: an input, or the end of its path.")
    parser.add_argument("--line", type=int, metavar="N", help="A record's line in --file.")


def _purge(parser: Parser) -> None:
    _folder(parser)
    help = "Leave the pinned versions, instead of failing."
    parser.add_argument("--keep-pinned", action="store_true", help=help)


def _add_recipe_options(parser: Parser, without: Collection[str] = ()) -> None:
    import dataclasses

    from tokenloom.pipeline.options.recipe import Recipe, choices_of, declarations, flag_of

    group = parser.add_argument_group()
    for field in dataclasses.fields(Recipe):
        declaration = declarations()[field.name]
        if declaration.section:
            group = parser.add_argument_group(declaration.section)
        if not declaration.flag or field.name in without:
            continue
        settings: dict[str, Any] = {"help": declaration.help, "default": None}
        if field.name == "inputs":
            group.add_argument("inputs", nargs="*", metavar=declaration.metavar, **settings)
            continue
        if field.type is bool:
            settings["action"] = argparse.BooleanOptionalAction
        else:
            settings["metavar"] = declaration.metavar or f"{{{','.join(choices_of(field.type))}}}"
            if get_origin(field.type) in (tuple, dict) or field.name == "exclude":
                settings["action"] = "append"
            elif field.default not in (None, ""):
                settings["help"] += f" Default: {field.default}."
        group.add_argument(flag_of(field.name), dest=field.name, **settings)
    if "recipe" not in without:
        help = "Any of these options, and some more, in YAML. A flag wins over it."
        group.add_argument("--recipe", metavar="FILE", help=help)
