"""`tokenloom run` and `tokenloom refresh`."""

import argparse
import json
import sys
from typing import Any

from tokenloom.pipeline.api import run_recipe
from tokenloom.pipeline.cli import discard_standard_output
from tokenloom.pipeline.options.loading import load_recipe
from tokenloom.pipeline.report.summary import summarize_run
from tokenloom.pipeline.runners.progress import on_standard_error
from tokenloom.transforms.core.errors import describe


def main(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    recipe = load_recipe(arguments.recipe, options)
    result = run_recipe(recipe, on_standard_error(), versioned=arguments.command == "refresh")
    status = "dry_run" if result.dry_run else "published" if result.changed else "unchanged"
    summary = {"status": status} | vars(result)
    try:
        print(json.dumps(summary) if arguments.json else summarize_run(result), flush=True)
    except OSError as error:
        discard_standard_output()
        print(f"tokenloom: Done, but the summary is lost: {describe(error)}", file=sys.stderr)
    return 0
