"""`tokenloom verify`."""

import argparse
import dataclasses
import json
from typing import Any

from tokenloom.pipeline.options.loading import load_recipe
from tokenloom.pipeline.options.recipe import flag_of
from tokenloom.pipeline.output.folder import Output
from tokenloom.pipeline.plan.rules import resolve_tokenizer
from tokenloom.pipeline.terminal import counted, table
from tokenloom.pipeline.verify.checking import verify
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage import redact

_MOST_PROBLEMS = 20


def main(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    if options and not options.get("tokenizer"):
        flag = flag_of(next(iter(options)))
        raise UsageError(f"{flag} describes a model. Name it with --tokenizer NAME_OR_PATH.")
    output = Output.open(arguments.folder)
    model = resolve_tokenizer(load_recipe(None, options), output.storage) if options else None
    verdict = verify(output, model)
    problems, shards, folder = verdict.problems, output.manifest.shards, redact(output.folder)
    rows = sum(shard.rows for shard in shards)
    if arguments.json:
        summary = {"status": "failed" if problems else "ok", "shards": len(shards), "rows": rows}
        print(json.dumps(summary | dataclasses.asdict(verdict)))
        return 1 if problems else 0
    lines = [("Problem", str(problem)) for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(("Problem", f"{len(problems) - _MOST_PROBLEMS:,} more, which --json lists."))
    lines += [("Note", note) for note in verdict.notes]
    if problems:
        print(table(lines, f"{folder} has {counted(len(problems), 'problem')}."))
        return 1
    fit = f", and made for {redact(model.name)}" if model else ""
    size = f"{counted(rows, 'row')} in {counted(len(shards), 'shard')}"
    print(table(lines, f"{folder} is whole{fit}: {size}."))
    return 0
