"""Runs the benchmark's suites, and prints their tables as Markdown."""

import argparse
import compileall
import importlib
import tempfile
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.corpus import WORKLOADS, sentences_in
from benchmarks.suites import (
    families,
    growth,
    images,
    latency,
    loading,
    long_chats,
    real_work,
    records,
    shaping,
    sources,
    speed,
)

SUITES = {
    suite.__name__: suite
    for suite in (
        *(real_work.real_work, real_work.beside),
        *(families.families, families.encoders, shaping.shaping, sources.sources),
        *(long_chats.long_chats, records.huge_record, records.rejects, images.images),
        *(speed.speed, speed.rivals, speed.small),
        *(growth.scaling, growth.refresh, growth.units),
        *(latency.start, latency.planning, loading.loading),
    )
}
# These stage their own tokenizers.
_SELF_WARMING = {"units", "real_work", "beside", "images"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("text", type=Path, help="The folder of real text records.")
    parser.add_argument("samples", type=Path, help="The folder of real agent traces and images.")
    parser.add_argument("--beside", type=Path, help="Another checkout, for the suite `beside`.")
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
        bench = Bench(
            folder,
            sentences,
            arguments.scale,
            arguments.workloads,
            arguments.text,
            arguments.samples,
            arguments.beside and arguments.beside.resolve(),
        )
        _compile_as_pip_would()
        # No contender should pay for the first download, or for staging a tokenizer.
        for workload in bench.workloads if set(arguments.suites) - _SELF_WARMING else ():
            bench.tokenloom(workload, bench.input(workload, 0.1 / bench.scale), bench.fresh())
        for name in arguments.suites:
            SUITES[name](bench)


def _compile_as_pip_would() -> None:
    """Under PYTHONDONTWRITEBYTECODE, a checkout would be compiled anew by every process."""
    for package in ("tokenloom", "tokenloom.pipeline", "tokenloom.transforms"):
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=1)


if __name__ == "__main__":
    main()
