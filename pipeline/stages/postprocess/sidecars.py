"""Makes the sidecars that the recipe needs, for the units that have none or a damaged one."""

import importlib.metadata
from dataclasses import asdict
from functools import partial

import msgspec

from tokenloom.pipeline import graph
from tokenloom.pipeline.parallel import in_parallel
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.runners.long_lists import keys_for_workers
from tokenloom.pipeline.spilled import SpilledDict
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.notices import Notice, note
from tokenloom.transforms.postprocess.exchange.tables import write_table
from tokenloom.transforms.postprocess.settings import Sidecars
from tokenloom.transforms.postprocess.sidecars.writer import SidecarWriter, is_intact
from tokenloom.transforms.storage import File, join, redact
from tokenloom.transforms.storage.store import changed
from tokenloom.transforms.units import TRAIN, UnitStore

# Raise this with any change that gives other sidecars for the same text.
_VERSION = 4
# Beside the unit store: the sidecars as the last run left them, so that only touched ones are read.
_STATES = "sidecars/states"


def needed_sidecars(plan: Plan) -> Sidecars:
    """The suffix of each sidecar that the recipe needs: its name and a hash of its settings."""
    recipe = plan.recipe
    settings: dict[str, object] = {}
    if recipe.decontaminate:
        settings["overlaps"] = plan.evaluation.fingerprint, recipe.decontaminate_ngram
    if recipe.near_dedup:
        settings["signatures"] = importlib.metadata.version("rensa")
    if recipe.carried:
        settings["carried"] = sorted(recipe.carried)
    suffixes = {name: f"{name}-{fingerprint(_VERSION, it)}" for name, it in settings.items()}
    return Sidecars(**suffixes)


def provide_sidecars(
    needed: Sidecars, tokenized: TokenizedUnits, plan: Plan, runner: Runner
) -> list[Notice]:
    """Makes the missing sidecars in one job, and returns a note if any was damaged."""
    suffixes = {name: suffix for name, suffix in asdict(needed).items() if suffix}
    if not suffixes:
        return []
    store = tokenized.store
    # The filters look only at train.
    wanted = SpilledDict(
        (f"{unit.id.key}.{suffix}", (unit.id, name))
        for unit in tokenized.units
        for name, suffix in suffixes.items()
        if unit.shard_url and (unit.input.split == TRAIN or suffix == needed.carried)
    )
    files = _list_sidecars(store, suffixes)
    damaged = _damaged(SpilledDict(it for it in files.items() if it[0] in wanted), store)
    redone = set(damaged)
    if missing := [it for name, it in wanted.items() if name not in files or name in redone]:
        store.storage.remove([files[name].url for name in damaged])
        to_make = Sidecars(**{name: suffixes[name] for _, name in missing})
        _write_sidecars(to_make, {unit.key for unit, _ in missing}, tokenized, plan, runner)
        files = _list_sidecars(store, suffixes)
        for name in (it for it in wanted if it not in files):
            input = plan.inputs.grouped[wanted[name][0].input]
            if input.shaping.runs_code:
                raise TokenloomError(
                    f"{input.names[0]} gave other records when it was read again. A function for "
                    "--map, where or exclude must always give the same result for a record: "
                    "leave out times and random ids, and seed by the record."
                )
            raise changed(input.file)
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
    writer = SidecarWriter(plan.store, sidecars, index_url, plan.recipe.carried)
    readings = plan.readings(keys_for_workers(done, plan.results))
    job = partial(graph.write_sidecars, inputs=[*inputs.values()], readings=readings, writer=writer)
    runner.run(Job("Scanning the text", job))


def _list_sidecars(store: UnitStore, suffixes: dict[str, str]) -> SpilledDict[File]:
    """The stored sidecars by file name. Those that were made with other settings are removed."""
    current: SpilledDict[File] = SpilledDict()
    superseded = []
    for file in store.storage.each_file_under(store.folder):
        name = file.url.rpartition("/")[2]
        suffix = name.partition(".")[2]
        if suffix in suffixes.values():
            current[name] = file
        elif suffix.partition("-")[0] in suffixes:
            superseded.append(file.url)
    store.storage.remove(superseded)
    return current


def _damaged(files: SpilledDict[File], store: UnitStore) -> list[str]:
    try:
        known = msgspec.msgpack.decode(store.storage.read(_states_url(store)), type=dict[str, str])
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        known = {}
    touched = [
        name for name, it in files.items() if not it.identity or known.get(name) != _state(it)
    ]
    intact = in_parallel(lambda name: is_intact(store.storage.read(files[name].url)), touched)
    return sorted(name for name, is_whole in zip(touched, intact, strict=True) if not is_whole)


def _states_url(store: UnitStore) -> str:
    return join(store.folder.rpartition("/")[0], _STATES)


def _state(file: File) -> str:
    return f"{file.identity}-{file.size}"
