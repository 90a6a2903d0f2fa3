"""What every suite works with: inputs, fresh output folders, and the commands to time."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.corpus import EVERY_WORKLOAD, write_input
from benchmarks.measuring import Cost, measure
from tokenloom.pipeline.runners.cores import usable_cores

TOKENLOOM = (sys.executable, "-m", "tokenloom")
CORES = usable_cores()


@dataclass(frozen=True)
class Bench:
    folder: Path
    sentences: list[str]
    # Every size is multiplied by this.
    scale: float
    workloads: list[str]
    # The folders of real files.
    data: Path
    samples: Path
    other_checkout: Path | None

    def input(self, workload: str, megabytes: float, seed: int = 0) -> Path:
        workload = _same_records(workload)
        size = int(megabytes * self.scale * 1e6)
        path = self.folder / f"{workload}-{size}-{seed}.jsonl"
        return path if path.exists() else write_input(path, workload, self.sentences, size, seed)

    def fresh(self, name: str = "out") -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        # Or the last contender's writes would slow the next one down.
        os.sync()
        return self.folder / name

    def tokenloom(
        self, workload: str, source: Path, output: Path, verb: str = "run", **options: Any
    ) -> Cost:
        kind = EVERY_WORKLOAD[workload]
        recipe = self.folder / "recipe.yaml"
        given = {"inputs": str(source), "output": str(output), "tokenizer": kind.tokenizer}
        recipe.write_text(
            json.dumps(given | {"max_length": kind.max_length, "task": kind.task} | options)
        )
        return measure(*TOKENLOOM, verb, *["--recipe"] * (verb == "run"), recipe, "--json")

    def contender(
        self,
        script: str,
        workload: str,
        source: Path,
        output: Path,
        processes: int = CORES,
        max_length: int | None = None,
    ) -> Cost:
        arguments = (
            workload,
            source,
            output,
            max_length or EVERY_WORKLOAD[workload].max_length,
            processes,
        )
        return measure(sys.executable, "-m", f"benchmarks.contenders.{script}", *arguments)


def _same_records(workload: str) -> str:
    """The first workload that has the same records, so that they share an input."""
    record = EVERY_WORKLOAD[workload].record
    return next(name for name, it in EVERY_WORKLOAD.items() if it.record is record)


def print_header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def megabytes(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:,.0f} MB"
