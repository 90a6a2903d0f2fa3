"""`tokenloom.Tokenize`: the same rules as `run`, as a step in a user's own pipeline."""

import zlib
from dataclasses import replace
from typing import Any

import apache_beam as beam
import msgspec

from tokenloom.pipeline.options.declaration import Scope
from tokenloom.pipeline.options.loading import load_recipe, percentile_of
from tokenloom.pipeline.options.recipe import declarations
from tokenloom.pipeline.output.draft import stats_of
from tokenloom.pipeline.output.manifest import to_json
from tokenloom.pipeline.plan.inputs import Inputs
from tokenloom.pipeline.plan.plan import plan_records
from tokenloom.pipeline.plan.shaping import shaping_of
from tokenloom.pipeline.plan.template import traits_of
from tokenloom.pipeline.plan.tokenizer.in_memory import with_saved_tokenizer
from tokenloom.transforms.beam.tokenize import MergeStatistics
from tokenloom.transforms.beam.tokenize_dicts import TokenizeDicts
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage import Storage, join


class Tokenize(beam.PTransform):
    """Records, as dicts, to rows, as dicts of lists. The options are those of `tokenloom.run`.

    The result is the collection of rows, and has three attributes: `rows`, which is itself;
    `rejects`, each with `record`, `reason` and `detail`; and `stats`, one dict like stats.json for
    each window.
    """

    def __init__(self, tokenizer: Any, **options: Any) -> None:
        super().__init__()
        recipe = load_recipe(None, with_saved_tokenizer({"tokenizer": tokenizer, **options}))
        scopes = {name: declarations()[name].scope for name in options}
        if unfit := sorted(it for it in scopes if scopes[it] in (Scope.RUN, Scope.SOURCE)):
            raise UsageError(f"Tokenize works record by record. Use tokenloom.run for {unfit[0]}.")
        if percentile_of(recipe.max_length):
            raise UsageError("Give Tokenize a max_length in tokens: a percentile takes two passes.")
        storage = Storage(recipe.storage_options)
        plan = plan_records(recipe, Inputs([], [], []), storage)
        staged, self._rules = plan.staged, plan.source_rules[None]
        if staged.processor and not (staged.processor.family or staged.processor.fault):
            fault = f"Tokenize cannot give its workers {staged.processor.name}. Use tokenloom.run."
            processor = msgspec.structs.replace(staged.processor, fault=fault)
            staged = msgspec.structs.replace(staged, processor=processor)
        backend = zlib.compress(storage.read(join(staged.folder, "tokenizer.json")))
        traits = traits_of(recipe, recipe.task, staged)
        shaping = replace(shaping_of(recipe, storage), template=traits)
        self._tokenize = TokenizeDicts(
            staged, backend, self._rules, recipe.column, shaping, recipe.carry
        )

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        rules = self._rules
        outputs = (
            records
            | beam.BatchElements(min_batch_size=256, max_batch_size=1024)
            | beam.ParDo(self._tokenize).with_outputs("rejects", "statistics", main="rows")
        )
        merge = beam.CombineGlobally(MergeStatistics())
        rows = outputs.rows
        rows.rows = rows
        rows.rejects = outputs.rejects
        rows.stats = (
            outputs.statistics
            | (merge if records.windowing.is_default() else merge.without_defaults())
            | beam.Map(
                lambda statistics: msgspec.json.decode(to_json(stats_of(statistics, rules, [], {})))
            )
        )
        return rows
