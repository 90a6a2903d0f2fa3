"""Sees to it that every unit has the sidecars that the recipe needs. A later run reuses them."""

import importlib.metadata
from dataclasses import asdict, replace
from functools import partial

from tokenloom.pipeline import graph
from tokenloom.pipeline.options.recipe import Recipe
from tokenloom.pipeline.plan.evaluation import EvaluationSet
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.runners.job import Job, Runner
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.postprocess.exchange.tables import write_table
from tokenloom.transforms.postprocess.settings import Sidecars
from tokenloom.transforms.postprocess.sidecars import Annotator
from tokenloom.transforms.storage.store import changed

# Raise this with any change that gives other sidecars for the same text.
_VERSION = 1


def provide_sidecars(tokenized: TokenizedUnits, plan: Plan, runner: Runner) -> Sidecars:
    recipe, evaluation = plan.recipe, plan.evaluation
    wanted = _kinds(recipe, evaluation)
    lacking = _lacking(tokenized, wanted)
    if not (keys := set().union(*lacking.values())):
        return wanted
    needed = Sidecars(**{name: getattr(wanted, name) for name in lacking if lacking[name]})
    index_url = plan.results.url("evaluation")
    if needed.overlaps:
        index = evaluation.index(recipe.decontaminate_ngram, plan.reading)
        write_table(index, tokenized.store.storage, index_url)
    inputs = {unit.input.position: unit.input for unit in tokenized.units if unit.id.key in keys}
    done = frozenset(unit.id.key for unit in tokenized.units) - keys
    annotator = Annotator(tokenized.store, needed, index_url, carried_fields(recipe))
    reading = replace(plan.reading, reusable=done)
    job = partial(
        graph.write_sidecars, inputs=[*inputs.values()], reading=reading, annotator=annotator
    )
    runner.run(Job("Reading the text", job))
    if keys := set().union(*_lacking(tokenized, wanted).values()):
        raise changed(next(unit.input.file for unit in tokenized.units if unit.id.key in keys))
    return wanted


def carried_fields(recipe: Recipe) -> tuple[str, ...]:
    return tuple(dict.fromkeys(recipe.carry))


def _kinds(recipe: Recipe, evaluation: EvaluationSet) -> Sidecars:
    """NAME-FINGERPRINT, of all that the sidecar depends on besides its unit."""
    shaping: dict[str, object] = {}
    if recipe.decontaminate:
        shaping["overlaps"] = evaluation.fingerprint, recipe.decontaminate_ngram
    if recipe.near_dedup:
        shaping["signatures"] = importlib.metadata.version("rensa")
    if recipe.carry:
        shaping["carried"] = sorted(carried_fields(recipe))
    return Sidecars(**{name: f"{name}-{fingerprint(_VERSION, shaping[name])}" for name in shaping})


def _lacking(tokenized: TokenizedUnits, wanted: Sidecars) -> dict[str, set[str]]:
    """For each sidecar, the keys of the units without it. Removes any that it supersedes."""
    kinds = {name: kind for name, kind in asdict(wanted).items() if kind}
    if not kinds:
        return {}
    store = tokenized.store
    lacking = {name: {u.id.key for u in tokenized.units if u.shard_url} for name in kinds}
    superseded = []
    for file in store.storage.files_under(store.folder):
        key, _, kind = file.url.rpartition("/")[2].partition(".")
        if (name := kind.partition("-")[0]) in kinds:
            if kind == kinds[name]:
                lacking[name].discard(key)
            else:
                superseded.append(file.url)
    store.storage.remove(superseded)
    return lacking
