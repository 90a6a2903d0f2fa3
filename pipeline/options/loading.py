"""From a YAML file, flags or keywords to a checked Recipe, and back to plain values."""

import datetime
import difflib
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar, get_origin

import msgspec

from tokenloom.pipeline.options.mappings import Entries, as_list
from tokenloom.pipeline.options.recipe import (
    Gates,
    Recipe,
    Source,
    choices_of,
    declarations,
    flag_of,
    keys_of,
)
from tokenloom.transforms.core.errors import UsageError, naming_source
from tokenloom.transforms.storage import Storage, canonical_url, redact

T = TypeVar("T")
RECIPE_VERSION = 1
# With these values, a source takes the recipe's option.
_NOT_GIVEN: tuple[object, ...] = ("", {}, ())


def load_recipe(file: str | None, options: Mapping[str, Any]) -> Recipe:
    """The recipe in `file`, overridden by those of `options` that are not None."""
    values = _read_yaml(file) if file else {}
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & values.keys() & declarations().keys():
        if get_origin(keys_of()[name].type) is dict and declarations()[name].flag:
            # Flags add to the recipe's entries.
            given[name] = _mapping(name, values[name] or {}) | _mapping(name, given[name])
    if excludes := [it for each in (values, given) for it in _listed(each.get("exclude"))]:
        given["exclude"] = _any_of(excludes)
    if given.get("inputs"):
        values.pop("sources", None)
    place = f"{redact(file)}: " if file else ""
    recipe = _build(Recipe, values | given, place)
    # Beam takes any value of its own flag for true.
    if any(it.partition("=")[0] == "--dry_run" for it in recipe.beam_options):
        recipe = replace(recipe, dry_run=True)
    for problem in _problems(recipe):
        raise UsageError(problem)
    for name, source in recipe.sources.items():
        with naming_source(name):
            for problem in chain(_source_problems(source), _problems(recipe.of_source(name))):
                raise UsageError(problem)
    return recipe


def _listed(value: Any) -> list[Any]:
    return [it for it in (value if isinstance(value, list | tuple) else [value]) if it]


def _any_of(excludes: list[Any]) -> Any:
    """One condition for all. If the last won, it would undo an earlier erasure.

    >>> _any_of(["id == 1", "id == 2", "id == 1"])
    '(id == 1) or (id == 2)'
    """
    if all(it == excludes[0] for it in excludes):
        return excludes[0]
    if not all(isinstance(it, str) for it in excludes):
        raise UsageError("Only expressions can be joined in exclude. Give one function for all.")
    return " or ".join(f"({it})" for it in dict.fromkeys(excludes))


def recorded(recipe: Recipe) -> dict[str, Any]:
    """Every option as plain values, without secrets."""
    values = msgspec.json.decode(msgspec.json.encode(recipe, enc_hook=_name_of))
    for source in values["sources"].values():
        source |= source.pop("options")
        for name, key in keys_of(Source).items():
            source.setdefault(name, {} if get_origin(key.type) is dict else None)
    return {name: _redacted(values[name]) for name, d in declarations().items() if not d.secret}


def shaping_options(recipe: Recipe) -> dict[str, Any]:
    """The options that shape the output, as `recorded` gives them.

    Those at their defaults are left out, so that a release with new ones changes nothing.
    """

    def given(values: dict[str, Any], defaults: dict[str, Any], kind: type) -> dict[str, Any]:
        shaping = (name for name, it in declarations(kind).items() if it.shapes_output)
        return {name: values[name] for name in shaping if values[name] != defaults[name]}

    values, defaults = recorded(recipe), recorded(Recipe(sources={"": Source()}))
    bare = defaults["sources"].pop("")
    values["sources"] = [(name, given(it, bare, Source)) for name, it in values["sources"].items()]
    return given(values, defaults | {"sources": []}, Recipe)


def percentile_of(max_length: int | str | None) -> float | None:
    """
    >>> percentile_of("p99.5"), percentile_of(512)
    (99.5, None)
    """
    match = re.fullmatch(r"[pP](\d+(\.\d+)?)", str(max_length))
    return float(match[1]) if match else None


def suggestion(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def _read_yaml(file: str) -> dict[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            # PyYAML would keep the last value, and a source or an input would vanish.
            keys = [key for key, _ in node.value]
            for position, key in enumerate(keys):
                if any(key.value == earlier.value for earlier in keys[:position]):
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is given twice", key.start_mark
                    )
            return super().construct_mapping(node, deep)

    name = redact(file)
    try:
        values = yaml.load(Storage().read(canonical_url(file)), Loader)
    except OSError as error:
        raise UsageError(f"Cannot read the recipe {name}: {error.strerror or error}.") from None
    except (yaml.YAMLError, ValueError) as error:
        # PyYAML's own message quotes the line, which can hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f"{name}, line {mark.line + 1}" if mark else name
        cause = getattr(error, "problem", None) or getattr(error, "reason", None) or error
        raise UsageError(f"{place}: not valid YAML ({cause}).") from None
    if not isinstance(values, dict):
        raise UsageError(f"{name}: a recipe maps options to values, as in max_length: 1024.")
    if (version := values.pop("version", RECIPE_VERSION)) != RECIPE_VERSION:
        raise UsageError(f"{name} states version {version}; this tokenloom reads {RECIPE_VERSION}.")
    return values


def _build(kind: type[T], values: Any, place: str) -> T:
    if isinstance(values, kind):
        return values
    if not isinstance(values, Mapping):
        raise UsageError(f"{place}expected options, such as {next(iter(declarations(kind)))}.")
    types = {name: key.type for name, key in keys_of(kind).items()}
    for name in values:
        if name in types:
            continue
        if kind is Source and name in declarations():
            raise UsageError(
                f"{place}{name} is the same for all sources. Move it to the top of the recipe."
            )
        nearest = suggestion(str(name), types) or f" Known: {', '.join(types)}."
        raise UsageError(f'{place}unknown option "{name}".{nearest}')
    given = {name: value for name, value in values.items() if value is not None}
    built = {name: _convert(name, given[name], types[name], place) for name in given}
    if kind is Source:
        options = {name: built.pop(name) for name in given if name not in vars(Source())}
        built["options"] = {name: it for name, it in options.items() if it not in _NOT_GIVEN}
    return kind(**built)


def _convert(name: str, value: Any, kind: Any, place: str) -> Any:
    if kind is Gates:
        return _build(Gates, value, f"{place}gates: ")
    if name == "sources" and isinstance(value, Mapping):
        return {str(key): _build(Source, value[key], f"{place}source {key}: ") for key in value}
    if get_origin(kind) is dict and declarations()[name].flag:
        value = _mapping(name, value)
    if name == "map":
        if not isinstance(value, str | os.PathLike) and not callable(value):
            raise UsageError(f"{place}map takes FILE.py:FUNCTION, or in Python a function.")
        return _plain(value)
    if name in ("where", "exclude"):
        if not isinstance(value, str) and not callable(value):
            raise UsageError(f"{place}{name} takes an expression, or in Python a function.")
        return value
    if name == "max_length" and isinstance(value, str) and value.isdecimal():
        return int(value)
    if get_origin(kind) is tuple:
        value = list(map(_plain, as_list(value)))
    try:
        return msgspec.convert(_plain(value), kind, strict=False)
    except msgspec.ValidationError as error:
        if choices := ", ".join(choices_of(kind)):
            raise UsageError(f'{place}{name} is "{value}"; choose from {choices}.') from None
        raise UsageError(f"{place}{name} has a value of the wrong kind. {error}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.isoformat() if isinstance(value, datetime.date) else value


def _mapping(name: str, value: Any) -> dict[Any, Any]:
    """The entries of a mapping, or those of flags that each give KEY=VALUE."""
    declaration = declarations()[name]
    if isinstance(value, Mapping):
        return declaration.entries(list(value.items()))
    entries: Entries = []
    for item in value if isinstance(value, list | tuple) else [value]:
        key, equals, rest = str(item).partition("=")
        if declaration.takes_bare_value and not equals:
            entries.append((None, item))
            continue
        if not (key and equals):
            form = f'{flag_of(name)} takes {declaration.metavar}, not "{item}".'
            raise UsageError(f"{form} {declaration.help}")
        entries.append((key, rest))
    return declaration.entries(entries)


def _below_minimum(options: Recipe | Source) -> Iterator[str]:
    for name, declaration in declarations(type(options)).items():
        value, least = getattr(options, name, None), declaration.minimum
        if isinstance(value, int | float) and least is not None and not least <= value < math.inf:
            spelled = flag_of(name) if isinstance(options, Recipe) and declaration.flag else name
            yield f"{spelled} must be {least} or more, not {value}."


def _problems(recipe: Recipe) -> Iterator[str]:
    yield from _below_minimum(recipe)
    if not 0 <= recipe.max_reject_rate <= 1:
        yield "--max-reject-rate is a share from 0 to 1, such as 0.05."
    if not 0 <= recipe.validation_fraction < 1:
        yield "--validation-fraction is a share below 1, such as 0.05."
    if recipe.near_dedup is not None and not 0 < recipe.near_dedup <= 1:
        yield "--near-dedup is a similarity above 0 and up to 1, such as 0.8."
    if (
        isinstance(recipe.max_length, str)
        and not 0 < (percentile_of(recipe.max_length) or 0) <= 100
    ):
        yield f'--max-length takes a number or a percentile such as p95, not "{recipe.max_length}".'
    if recipe.date:
        try:
            datetime.date.fromisoformat(recipe.date)
        except ValueError:
            yield f'--date takes a date such as 2026-01-31, not "{recipe.date}".'
    if len(set(recipe.label_names)) < len(recipe.label_names):
        yield "label_names lists a label twice."
    if not all(map(str.strip, recipe.add_token)):
        yield "--add-token takes the text of a token, which cannot be blank."
    yield from _gate_problems(recipe.gates)
    if recipe.sources and (recipe.inputs or "train" in recipe.splits):
        yield "Give either inputs or sources, not both."


def _gate_problems(gates: Gates) -> Iterator[str]:
    if gates.max_left_out_share is not None and gates.max_reject_rate is not None:
        yield "gates: max_reject_rate is the former name of max_left_out_share. Give only one."
    for name, declaration in declarations(Gates).items():
        limit, least = getattr(gates, name), declaration.minimum or 0
        if limit is not None and not limit >= least:
            yield f"gates: {name} must be {least} or more."


def _source_problems(source: Source) -> Iterator[str]:
    yield from _below_minimum(source)
    if not source.inputs:
        yield "name its files under inputs."
    if source.weight is not None and source.budget is not None:
        yield "give a weight or a budget, not both."
    if source.repeat and (source.weight, source.budget) != (None, None):
        yield "repeat fixes how much of it is taken. Give repeat, a weight or a budget, not two."
    yield from _gate_problems(source.gates)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _name_of(value: Any) -> str:
    """Text for a value that JSON cannot hold. A function's `str` would hold its address."""
    return str(getattr(value, "__qualname__", type(value).__name__) if callable(value) else value)
