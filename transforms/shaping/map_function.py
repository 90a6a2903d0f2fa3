"""The user's functions, such as that of `--map`: packed by the driver, and called by any worker.

A function travels inside the job, so a worker needs no file. Installed libraries do not travel.
"""

import ast
import builtins
import contextlib
import datetime
import functools
import io
import pickle
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import cloudpickle

from tokenloom.transforms.core.errors import TokenloomError, UsageError, printable
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.nesting import MAX_NESTING
from tokenloom.transforms.core.numbers import SpelledFloat, parse_float
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.storage import Storage, canonical_url, redact

Function = Callable[[dict[str, Any]], Any]
_CACHED_FUNCTION = type(functools.cache(len))


class Failed(Rejected):
    """The user's function failed on a record. `unquoted` is a detail without the record's text."""

    def __init__(self, reason: Reason, detail: str, unquoted: str | None = None) -> None:
        super().__init__(reason, detail)
        self.unquoted = unquoted or detail

    @classmethod
    def of(cls, error: BaseException, reason: Reason, option: str) -> "Failed":
        start = f"{option} failed on it:"
        why = "Its message is left out, since it may quote a record that is filtered out."
        return cls(reason, f"{start} {_located(error)}", f"{start} {_located(error, False)} {why}")


@dataclass(frozen=True)
class _SourceFiles:
    """A map file and the modules beside it that it imports, each by its module's name."""

    folder: str
    sources: dict[str, bytes]
    main: str
    function: str

    def load(self) -> Any:
        """Runs the file and returns its function. Two sources can each have their own `helper`."""
        prefix, modules = f"tokenloom_map_{fingerprint(self.sources)[:12]}_", {}

        def module(name: str) -> types.ModuleType:
            if name not in modules:
                made = modules[name] = sys.modules[prefix + name] = types.ModuleType(prefix + name)
                made.__file__ = f"{self.folder}/{name}.py"
                vars(made)["__builtins__"] = vars(builtins) | {"__import__": import_}
                exec(compile(self.sources[name], made.__file__, "exec"), vars(made))
            return modules[name]

        def import_(name: str, *arguments: Any, **keywords: Any) -> Any:
            if name in self.sources and name != self.main:
                return module(name)
            return __import__(name, *arguments, **keywords)

        main = module(self.main)
        if not callable(function := getattr(main, self.function, None)):
            own = [
                name
                for name, value in vars(main).items()
                if isinstance(value, types.FunctionType) and value.__module__ == main.__name__
            ]
            raise UsageError(
                f"--map: {main.__file__} has no function {self.function}. "
                f"It has: {', '.join(own) or 'none'}."
            )
        return function


def pack_file(name: str, storage: Storage) -> bytes:
    """Packs FILE.py:FUNCTION, with the modules beside that file which it imports."""
    file, _, function = name.rpartition(":")
    if not (file.endswith(".py") and function.isidentifier()):
        raise UsageError(f'--map takes FILE.py:FUNCTION, as in fix.py:clean, not "{redact(name)}".')
    folder, _, main = canonical_url(file).removesuffix(".py").rpartition("/")
    try:
        sources = {main: storage.read(f"{folder}/{main}.py")}
    except OSError as error:
        raise UsageError(f"--map cannot read {redact(file)}: {error.strerror or error}.") from None
    wanted, seen = _imports(sources[main]), {main}
    while wanted := wanted - seen:
        seen.add(sibling := wanted.pop())
        try:
            sources[sibling] = storage.read(f"{folder}/{sibling}.py")
        except FileNotFoundError:
            continue
        wanted |= _imports(sources[sibling])
    return pickle.dumps(_SourceFiles(redact(folder), dict(sorted(sources.items())), main, function))


def _imports(source: bytes) -> set[str]:
    """The modules that a file imports anywhere. A syntax error is reported when it is loaded."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return set()
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name for name in names if "." not in name} - sys.stdlib_module_names


def pack_callable(function: Function, option: str = "map") -> bytes:
    """Pickles a function, with the values that it uses and its code in the user's modules."""
    by_value = cloudpickle.list_registry_pickle_by_value()
    own = [module for module in _own_modules() if module.__name__ not in by_value]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(buffer := io.BytesIO()).dump(function)
        return buffer.getvalue()
    except Exception as error:  # An object can refuse to be pickled in any way.
        raise UsageError(
            f"The {option} function cannot be sent to the workers: {printable(str(error))}. "
            "Open files and connections inside the function."
        ) from None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _own_modules() -> Iterator[types.ModuleType]:
    """The loaded modules that are not installed, which a worker may therefore lack."""
    for name, module in list(sys.modules.items()):
        attributes = vars(module) if type(module) is types.ModuleType else {}
        file = attributes.get("__file__") or ""
        if (
            file.endswith(".py")
            and attributes.get("__name__") == name
            and name.partition(".")[0] != "tokenloom"
            and not file.startswith(sysconfig.get_path("stdlib"))
            and {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
        ):
            yield module


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that also sends a function under `lru_cache` by value, and not only by name."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED_FUNCTION) and not _is_installed(value.__module__):
            return _cached, (value.__wrapped__, *value.cache_parameters().values())
        return super().reducer_override(value)


def _is_installed(module: str) -> bool:
    return module != "__main__" and module not in cloudpickle.list_registry_pickle_by_value()


def _cached(function: Function, maxsize: int | None, typed: bool) -> Callable[..., Any]:
    return functools.lru_cache(maxsize, typed)(function)


@functools.lru_cache(maxsize=64)
def unpack(data: bytes) -> Function:
    try:
        packed = pickle.loads(data)
        function: Function = packed.load() if isinstance(packed, _SourceFiles) else packed
    except TokenloomError:
        raise
    except (Exception, SystemExit) as error:  # Importing runs the user's code.
        remedy = ""
        if isinstance(error, ImportError):
            remedy = (
                " It can import what is installed on the driver and on the workers, and single "
                ".py files in its own folder."
            )
        raise UsageError(f"--map cannot be loaded: {_located(error)}{remedy}") from None
    return function


def call(function: Function, record: dict[str, Any]) -> list[dict[str, Any]]:
    """The records that the function makes of one. Raises Failed.

    >>> call(lambda record: [record, {"ids": (1, 2)}], {"a": 1}), call(lambda record: None, {})
    ([{'a': 1}, {'ids': [1, 2]}], [])
    """
    try:
        result = function(dict(record))
        several = isinstance(result, list | tuple | Iterator)
        results = list(result) if several else [] if result is None else [result]
    except (Exception, SystemExit) as error:
        raise Failed.of(error, Reason.MAP_ERROR, "--map") from None
    for each in results:
        if not isinstance(each, Mapping):
            detail = f"--map gave a value of type {type(each).__name__} in place of a dict."
            raise Failed(Reason.MAP_ERROR, f"{detail} Return a dict, a list of dicts or None.")
    try:
        return [as_read(each) for each in results]
    except (TypeError, ValueError) as error:
        detail = f"--map gave a record that cannot be used: {printable(str(error)[:200])}."
        raise Failed(Reason.MAP_ERROR, detail) from None


def condition(data: bytes, option: str, quotes_errors: bool = True) -> Function:
    """A packed `where` or `exclude` as a test of a record, which raises Rejected."""
    function = unpack(data)

    def holds(record: dict[str, Any]) -> bool:
        try:
            return bool(function(dict(record)))
        except (Exception, SystemExit) as error:
            failed = Failed.of(error, Reason.EXPRESSION_ERROR, option)
            raise (failed if quotes_errors else Rejected(failed.reason, failed.unquoted)) from None

    return holds


def as_read(value: Any, depth: int = 0) -> Any:
    """A Python value as a reader would give it. Raises TypeError or ValueError.

    >>> as_read({1: (b"a", float("nan"), datetime.date(2026, 1, 31))})
    {'1': ['a', None, '2026-01-31']}
    """
    if isinstance(value, str):
        if not value.isascii():
            value.encode()  # Half of a surrogate pair is no text.
        return str.__str__(value)
    if value is None or type(value) in (int, bool, SpelledFloat):
        return value
    if depth > MAX_NESTING:
        raise ValueError("it is nested too deeply")
    if isinstance(value, Mapping):
        return {str(as_read(key)): as_read(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_read(item, depth + 1) for item in value]
    # NaN, NaT and NA are how data frames say null.
    if isinstance(value, float | Decimal):
        return parse_float(str(value)) if value == value else None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat() if value == value else None
    if type(value).__name__ == "NAType":
        return None
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, PurePath | UUID):
        return str(value)
    # The arrays and numbers of NumPy and torch.
    if hasattr(value, "tolist"):
        return as_read(value.tolist(), depth + 1)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _located(error: BaseException, with_message: bool = True) -> str:
    """An error with its last line in the user's code, as in `fix.py, line 3: KeyError: 'a'.`"""
    cause, places = str(error) if with_message else "", []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals is not globals():
            places.append((frame.f_code.co_filename, frame.f_code.co_name, line))
    if with_message and isinstance(error, SyntaxError) and str(error.filename).endswith(".py"):
        cause, places = error.msg, [(str(error.filename), "", error.lineno or 1)]
    # A function that was pickled has lost the name of its file.
    own = [
        f"{Path(file).name if file.endswith('.py') else function}, line {line}: "
        for file, function, line in places
        if file == places[0][0]
    ]
    what = ": ".join(filter(None, [type(error).__name__, cause[:300].rstrip(".")]))
    return printable(f"{''.join(own[-1:])}{what}.")
