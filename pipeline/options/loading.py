"""From a YAML file, flags or keywords to a checked Recipe, and back to plain values."""

import dataclasses
import datetime
import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, get_origin

import msgspec

from tokenloom.pipeline.cli.arguments import choices_of
from tokenloom.pipeline.options.recipe import Gates, Recipe, Source, declarations, flag_of
from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage import Storage, canonical_url, redact

T = TypeVar("T")
RECIPE_VERSION = 1
_SIZES = (
    *("max_prompt_length", "workers", "keep", "mix_total", "decontaminate_ngram"),
    *("limit", "pad_to_multiple"),
    *("unit_size", "max_record_size", "max_decompressed_size"),
)


def load_recipe(file: str | None, options: Mapping[str, Any]) -> Recipe:
    """The recipe in `file`, overridden by those of `options` that are not None."""
    values = _read_yaml(file) if file else {}
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & _MAPPINGS.keys():
        given[name] = _MAPPINGS[name](values.get(name) or {}) | _MAPPINGS[name](given[name])
    if given.get("inputs"):
        values.pop("sources", None)
    place = f"{redact(file)}: " if file else ""
    recipe = _build(Recipe, values | given, place)
    for problem in _problems(recipe):
        raise UsageError(problem)
    return recipe


def recorded(recipe: Recipe) -> dict[str, Any]:
    """Every option as plain values, without secrets."""
    values = msgspec.json.decode(msgspec.json.encode(recipe, enc_hook=_name_of))
    return {name: _redacted(values[name]) for name, d in declarations().items() if not d.secret}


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
    types = {f.name: f.type for f in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for name in values:
        if name not in types:
            nearest = suggestion(str(name), types) or f" Known: {', '.join(types)}."
            raise UsageError(f'{place}unknown option "{name}".{nearest}')
    given = {name: value for name, value in values.items() if value is not None}
    return kind(**{name: _convert(name, given[name], types[name], place) for name in given})


def _convert(name: str, value: Any, kind: Any, place: str) -> Any:
    if kind is Gates:
        return _build(Gates, value, f"{place}gates: ")
    if name == "sources" and isinstance(value, Mapping):
        return {str(key): _build(Source, value[key], f"{place}source {key}: ") for key in value}
    if name in _MAPPINGS:
        return _MAPPINGS[name](value)
    if name == "map":
        if not isinstance(value, str | os.PathLike) and not callable(value):
            raise UsageError(f"{place}map takes FILE.py:FUNCTION, or in Python a function.")
        return _plain(value)
    if name == "max_length" and isinstance(value, str) and value.isdecimal():
        return int(value)
    if get_origin(kind) is tuple:
        several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        value = [_plain(item) for item in (value if several else [value])]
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


def _columns(value: Any) -> dict[Role, str]:
    """The field of each role. An empty field switches its role off."""
    value = dict(_items(value, "--column", "ROLE=FIELD, as in instruction=Frage"))
    roles = [role.value for role in Role]
    for role in value:
        if role not in roles:
            raise UsageError(f'--column has no role "{role}". The roles: {", ".join(roles)}.')
    return {Role(role): "" if name is None else str(name) for role, name in value.items()}


def _templates(value: Any) -> dict[str, str]:
    items = _items(value, "--set", "FIELD=TEMPLATE, as in 'prompt=Q: {{ question }}'")
    for field, template in items:
        if template is None or isinstance(template, Mapping | list):
            raise UsageError(f'set: the template of "{field}" must be text. In YAML, quote it.')
    return {str(field).strip(): str(template) for field, template in items}


def _splits(value: Any) -> dict[str, tuple[str, ...]]:
    """The inputs of each split. A name that is given again gets further inputs."""
    splits: dict[str, tuple[str, ...]] = {}
    for name, inputs in _items(value, "--split", "NAME=INPUT, as in test=test.csv"):
        # What `datasets` allows, and it becomes part of file names.
        if not re.fullmatch(r"\w+", str(name), re.ASCII) or str(name).lower() == "all":
            raise UsageError(f'A split cannot be named "{name}". Use letters, digits and _.')
        listed = _convert(f"split {name}", inputs, tuple[str, ...], "")
        splits[str(name)] = (*splits.get(str(name), ()), *listed)
    return splits


def _items(value: Any, flag: str, form: str) -> list[tuple[Any, Any]]:
    """A mapping's items, or those of flags that each give KEY=VALUE."""
    if isinstance(value, Mapping):
        return list(value.items())
    items = []
    for item in value if isinstance(value, list | tuple) else [value]:
        key, equals, rest = str(item).partition("=")
        if not (key and equals):
            raise UsageError(f'{flag} takes {form}, not "{item}".')
        items.append((key, rest))
    return items


# The options that are mappings. Flags add to the recipe's entries.
_MAPPINGS: dict[str, Callable[[Any], dict[Any, Any]]] = {
    "column": _columns,
    "set": _templates,
    "splits": _splits,
}


def _problems(recipe: Recipe) -> Iterator[str]:
    for name in _SIZES:
        if (value := getattr(recipe, name)) is not None and value < 1:
            yield f"{_spelled(name)} must be 1 or more, not {value}."
    if not 0 <= recipe.max_reject_rate <= 1:
        yield "--max-reject-rate is a share from 0 to 1, such as 0.05."
    if not 0 <= recipe.validation_fraction < 1:
        yield "--validation-fraction is a share below 1, such as 0.05."
    if recipe.near_dedup is not None and not 0 < recipe.near_dedup <= 1:
        yield "near_dedup is a similarity above 0 and up to 1, such as 0.8."
    if isinstance(recipe.max_length, int):
        if recipe.max_length < 2:
            yield "--max-length must be 2 or more."
    elif recipe.max_length is not None and not 0 < (percentile_of(recipe.max_length) or 0) <= 100:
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
    if not 0 <= recipe.min_margin < float("inf"):
        yield "--min-margin must be 0 or more."
    if recipe.gates.max_left_out_share is not None and recipe.gates.max_reject_rate is not None:
        yield "gates: max_reject_rate is the former name of max_left_out_share. Give only one."
    if recipe.sources and (recipe.inputs or "train" in recipe.splits):
        yield "Give either inputs or sources, not both."
    for name, limit in dataclasses.asdict(recipe.gates).items():
        if limit is not None and not limit >= 0:
            yield f"gates: {name} must be 0 or more."
    for name, source in recipe.sources.items():
        if not source.inputs:
            yield f"source {name}: name its files under inputs."
        if source.weight is not None and source.budget is not None:
            yield f"source {name}: give a weight or a budget, not both."
        if not 0 <= (source.weight or source.budget or 0) < float("inf"):
            yield f"source {name}: a weight or budget must be 0 or more."


def _spelled(name: str) -> str:
    return flag_of(name) if declarations()[name].flag else name


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _name_of(value: Any) -> str:
    """Text for a value that JSON cannot hold. A function's `str` would hold its address."""
    return str(getattr(value, "__qualname__", type(value).__name__) if callable(value) else value)
