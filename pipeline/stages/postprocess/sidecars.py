"""Makes the sidecars that the recipe needs, for the units that have none or a damaged one."""

import importlib.metadata
from dataclasses import asdict, replace
from functools import partial

import msgspec

from tokenloom.pipeline import graph
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.notices import Notice, note
from tokenloom.transforms.core.units import TRAIN, UnitStore
from tokenloom.transforms.postprocess.exchange.tables import write_table
from tokenloom.transforms.postprocess.settings import Sidecars
from tokenloom.transforms.postprocess.sidecars.writer import SidecarWriter, is_intact
from tokenloom.transforms.storage import File, join, redact
from tokenloom.transforms.storage.store import changed

# Raise this with any change that gives other sidecars for the same text.
_VERSION = 2
# Beside the unit store: the sidecars as the last run left them, so that only touched ones are read.
_STATES = "sidecars/states"


def needed_sidecars(plan: Plan) -> Sidecars:
    """Each suffix is NAME-FINGERPRINT, of all that the sidecar depends on besides its unit."""
    recipe = plan.recipe
    settings: dict[str, object] = {}
    if recipe.decontaminate:
        settings["overlaps"] = plan.evaluation.fingerprint, recipe.decontaminate_ngram
    if recipe.near_dedup:
        settings["signatures"] = importlib.metadata.version("rensa")
    if recipe.carry:
        settings["carried"] = sorted(set(recipe.carry))
    suffixes = {name: f"{name}-{fingerprint(_VERSION, it)}" for name, it in settings.items()}
    return Sidecars(**suffixes)


def provide_sidecars(
    needed: Sidecars, tokenized: TokenizedUnits, plan: Plan, runner: Runner
) -> list[Notice]:
    """Runs a job if any is missing. Returns a note if any was damaged."""
    suffixes = {name: suffix for name, suffix in asdict(needed).items() if suffix}
    if not suffixes:
        return []
    store = tokenized.store
    # The filters look only at train.
    wanted = {
        f"{unit.id.key}.{suffix}": (unit, name)
        for unit in tokenized.units
        for name, suffix in suffixes.items()
        if unit.shard_url and (unit.input.split == TRAIN or suffix == needed.carried)
    }
    files = _list_sidecars(store, suffixes)
    damaged = _damaged({name: files[name] for name in wanted if name in files}, store)
    if missing := [wanted[name] for name in wanted if name not in files or name in damaged]:
        store.storage.remove([files[name].url for name in damaged])
        to_make = Sidecars(**{name: suffixes[name] for _, name in missing})
        _write_sidecars(to_make, {unit.id.key for unit, _ in missing}, tokenized, plan, runner)
        files = _list_sidecars(store, suffixes)
        for name in wanted.keys() - files.keys():
            raise changed(wanted[name][0].input.file)
    states = {name: _state(files[name]) for name in wanted}
    store.storage.write(_states_url(store), msgspec.msgpack.encode(states))
    if not damaged:
        return []
    others = f" and {len(damaged) - 1:,} more" if len(damaged) > 1 else ""
    place = redact(join(store.folder, damaged[0]))
    return [note("work_redone", f"Kept work was damaged, and was made again: {place}{others}.")]


def _write_sidecars(
    sidecars: Sidecars, keys: set[str], tokenized: TokenizedUnits, plan: Plan, runner: Runner
) -> None:
    index_url = plan.results.url("evaluation")
    if sidecars.overlaps:
        index = plan.evaluation.index(plan.recipe.decontaminate_ngram, plan.reading)
        write_table(index, plan.storage, index_url)
    inputs = {unit.input.position: unit.input for unit in tokenized.units if unit.id.key in keys}
    done = frozenset(unit.id.key for unit in tokenized.units) - keys
    writer = SidecarWriter(plan.store, sidecars, index_url, tuple(dict.fromkeys(plan.recipe.carry)))
    reading = replace(plan.reading, reusable=done)
    job = partial(graph.write_sidecars, inputs=[*inputs.values()], reading=reading, writer=writer)
    runner.run(Job("Scanning the text", job))


def _list_sidecars(store: UnitStore, suffixes: dict[str, str]) -> dict[str, File]:
    """By file name. It removes those of the same kinds that were made with other settings."""
    current, superseded = {}, []
    for file in store.storage.files_under(store.folder):
        name = file.url.rpartition("/")[2]
        suffix = name.partition(".")[2]
        if suffix in suffixes.values():
            current[name] = file
        elif suffix.partition("-")[0] in suffixes:
            superseded.append(file.url)
    store.storage.remove(superseded)
    return current


def _damaged(files: dict[str, File], store: UnitStore) -> list[str]:
    try:
        known = msgspec.msgpack.decode(store.storage.read(_states_url(store)), type=dict[str, str])
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        known = {}
    touched = [
        name for name, it in files.items() if not it.identity or known.get(name) != _state(it)
    ]
    intact = in_parallel(lambda name: is_intact(store.storage.read(files[name].url)), touched)
    return [name for name, is_whole in zip(touched, intact, strict=True) if not is_whole]


def _states_url(store: UnitStore) -> str:
    return join(store.folder.rpartition("/")[0], _STATES)


def _state(file: File) -> str:
    return f"{file.identity}-{file.size}"
