"""`tokenloom.Tokenize`: the same rules as `run`, as a step in a user's own pipeline."""

import zlib
from pathlib import Path
from typing import Any

import apache_beam as beam
import msgspec

from tokenloom.pipeline.options.loading import load_recipe, percentile_of
from tokenloom.pipeline.options.recipe import Source
from tokenloom.pipeline.output.draft import stats_of
from tokenloom.pipeline.output.manifest import to_json
from tokenloom.pipeline.plan.rules import resolve_rules, resolve_tokenizer
from tokenloom.pipeline.plan.shaping import shaping_of
from tokenloom.transforms.beam.tokenize import MergeStatistics
from tokenloom.transforms.beam.tokenize_dicts import TokenizeDicts
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage import Storage, join

# The options that concern one record. The others are about files, or about work across rows.
_OPTIONS = (
    *("tokenizer", "task", "column", "label_names", "max_length", "max_prompt_length"),
    *("truncation_mode", "overflow", "train_on", "special_tokens", "compat", "chat_template"),
    *("template_arguments", "date", "eos_token", "revision", "trust_remote_code", "encoder"),
    *("map", "where", "set", "ignore_field", "system", "prompt_format", "pairs", "min_margin"),
    *("add_token", "carry", "storage_options"),
)


class Tokenize(beam.PTransform):
    """Records, as dicts, to rows, as dicts of lists. The options are those of `tokenloom.run`.

    The result is the collection of rows, and has three attributes: `rows`, which is itself;
    `rejects`, each with `record`, `reason` and `detail`; and `stats`, one dict like stats.json for
    each window.
    """

    def __init__(self, tokenizer: str | Path, **options: Any) -> None:
        super().__init__()
        recipe = load_recipe(None, {"tokenizer": tokenizer, **options})
        if unfit := sorted(set(options) - set(_OPTIONS)):
            raise UsageError(f"Tokenize works record by record. Use tokenloom.run for {unfit[0]}.")
        if percentile_of(recipe.max_length):
            raise UsageError("Give Tokenize a max_length in tokens: a percentile takes two passes.")
        storage = Storage(recipe.storage_options)
        staged = resolve_tokenizer(recipe, storage)
        self._rules = resolve_rules(recipe, recipe.task, staged)
        backend = zlib.compress(storage.read(join(staged.folder, "tokenizer.json")))
        shaping = shaping_of(recipe, Source(), storage)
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
