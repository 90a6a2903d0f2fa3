"""`tokenloom doctor`."""

import argparse
import dataclasses
import json
from typing import Any

from tokenloom.pipeline.doctor import diagnose
from tokenloom.pipeline.options.loading import load_recipe
from tokenloom.transforms.core.errors import UsageError, printable


def main(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    recipe = load_recipe(arguments.recipe, options)
    if not (recipe.output and recipe.tokenizer):
        raise UsageError("Give doctor the options of the run, with --tokenizer and --output.")
    found = diagnose(recipe)
    failed = any(each.status == "failed" for each in found)
    if arguments.json:
        checks = [dataclasses.asdict(each) for each in found]
        print(json.dumps({"status": "failed" if failed else "ok", "checks": checks}))
    else:
        for each in found:
            print(f"{each.status:8}{each.check:11}{printable(each.message)}")
    return int(failed)
