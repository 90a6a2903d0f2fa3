"""Runs the benchmark's suites, and prints their tables as Markdown."""

import argparse
import compileall
import importlib
import tempfile
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.corpus import WORKLOADS, sentences_in
from benchmarks.suites import growth, latency, loading, long_chats, records, shaping, speed, targets

SUITES = {
    suite.__name__: suite
    for suite in (
        *(targets.targets, targets.encoders, shaping.shaping),
        *(long_chats.long_chats, records.huge_record, records.rejects),
        *(speed.speed, speed.rivals, speed.small),
        *(growth.scaling, growth.refresh, latency.start, latency.planning, loading.loading),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("text", type=Path, help="A folder of real text: JSON, JSONL or .txt files.")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies every input's size.")
    parser.add_argument("--keep", type=Path, help="Work in this folder, and keep the inputs there.")
    arguments = parser.parse_args()
    if not (sentences := sentences_in(arguments.text)):
        parser.error(f"{arguments.text} holds no text")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, sentences, arguments.scale, arguments.workloads)
        _compile_as_pip_would()
        # No contender should pay for the first download, or for staging a tokenizer.
        for workload in bench.workloads:
            bench.tokenloom(workload, bench.input(workload, 0.1 / bench.scale), bench.fresh())
        for name in arguments.suites:
            SUITES[name](bench)


def _compile_as_pip_would() -> None:
    """Under PYTHONDONTWRITEBYTECODE, a checkout would be compiled anew by every process."""
    for package in ("tokenloom", "tokenloom.pipeline", "tokenloom.transforms"):
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=1)


if __name__ == "__main__":
    main()
