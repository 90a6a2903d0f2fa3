"""How an option is declared: its help, and the traits from which every list of options follows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

T = TypeVar("T")


class Scope(Enum):
    """What an option concerns, which decides where it may be given."""

    # The run as a whole.
    RUN = auto()
    # The files of a source. It may stand in a source.
    SOURCE = auto()
    # One record. It may stand in a source, and `Tokenize` takes it.
    RECORD = auto()
    # Every record alike, so no source can differ. `Tokenize` takes it.
    ALL_RECORDS = auto()
    # The tokenizer. `Tokenize` and `verify` take it.
    TOKENIZER = auto()


@dataclass(frozen=True)
class Declaration:
    help: str
    metavar: str | None = None
    # The heading in --help and the docs, of this option and of those that follow it.
    section: str | None = None
    scope: Scope = Scope.RUN
    # False where only a recipe or Python can give it. A string is a flag that is not its name.
    flag: bool | str = True
    # The lowest number that it takes.
    minimum: int | None = None
    # For a mapping: checks and converts its entries, which flags give as KEY=VALUE.
    entries: Callable[[list[tuple[Any, Any]]], dict[Any, Any]] = dict
    # For a mapping: a value may come with no key, and `entries` then gets the key None.
    takes_bare_value: bool = False
    # Any value but the default asks for the postprocess stage.
    postprocess: bool = False
    # False where a new value is no reason for a new version of the output.
    shapes_output: bool = True
    # Can hold credentials, so it is never written down.
    secret: bool = False

    @property
    def in_source(self) -> bool:
        return self.scope in (Scope.SOURCE, Scope.RECORD)


def option(
    default: T, help: str, metavar: str | None = None, section: str | None = None, **traits: Any
) -> T:
    """A field of a dataclass of options. `traits` are further fields of its `Declaration`."""
    metadata = {"declaration": Declaration(help, metavar, section, **traits)}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)  # type: ignore[return-value]
    return field(default=default, metadata=metadata)
