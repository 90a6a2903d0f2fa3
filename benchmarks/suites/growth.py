"""How time and memory follow the size of the input, and of what changed in it."""

import gzip
import itertools
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.bench import Bench, megabytes, print_header, print_row
from benchmarks.corpus import EVERY_WORKLOAD
from benchmarks.measuring import Cost, measure, median

_WORKLOAD = "completion"
_TINY_UNIT = 1024
_DRIVER = f"""
import resource, sys, tokenloom
source, output, tokenizer = sys.argv[1:]
options = dict(output=output, tokenizer=tokenizer, unit_size={_TINY_UNIT}, encoder="reference")
print(tokenloom.refresh(inputs=source, **options).units)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def scaling(bench: Bench) -> None:
    print_header(
        "Ten times the size",
        "Input",
        "Small s",
        "Large s",
        "Time",
        "Small MB",
        "Large MB",
        "Memory",
    )
    sources = [bench.input(_WORKLOAD, size) for size in (200, 2000)]
    plain: list[Cost] = []
    for name, convert, options in (
        ("JSONL", None, {}),
        ("gzip", _as_gzip, {}),
        ("JSON array", _as_array, {}),
        ("JSONL, --dedup --shuffle", None, {"dedup": True, "shuffle": True}),
    ):
        costs = []
        for source in sources:
            path = convert(source, bench.folder / "converted") if convert else source
            costs.append(bench.tokenloom(_WORKLOAD, path, bench.fresh(), **options))
        plain = plain or costs
        small, large = costs
        print_row(
            name,
            *(f"{cost.seconds:.1f}" for cost in costs),
            f"{large.seconds / small.seconds:.1f}x",
            *(f"{cost.peak_mb:,.0f}" for cost in costs),
            f"{large.peak_mb / small.peak_mb:.2f}x",
        )
    shares = " and ".join(
        f"{a.seconds / b.seconds:.2f}x" for a, b in zip(costs, plain, strict=True)
    )
    sizes = " and ".join(map(megabytes, sources))
    print(f"\nThe sizes are {sizes}. With dedup and shuffle a run takes {shares} the plain time.")


def refresh(bench: Bench) -> None:
    source = Path(shutil.copy(bench.input(_WORKLOAD, 1000), bench.folder / "nightly.jsonl"))
    print_header(
        f"Refreshing {megabytes(source)}",
        "Change",
        "Units redone",
        "Wall s",
        "CPU s",
        "Of a full run's CPU",
    )
    out, full, nights = bench.fresh(), None, itertools.count(1)

    def after(change: Callable[[int], object]) -> Cost:
        change(next(nights))
        # A nightly job does not meet its input still on the way to the disk.
        os.sync()
        return bench.tokenloom(_WORKLOAD, source, out, "refresh")

    for name, change in (
        ("everything is new", lambda _: bench.fresh()),
        ("none", lambda _: None),
        ("1% appended", lambda night: _append(source, bench.input(_WORKLOAD, 10, seed=night))),
        ("1% rewritten", lambda night: _rewrite(source, percent=5 * night)),
    ):
        cost = median(3, lambda: after(change))
        full = full or cost
        result = json.loads(cost.printed)
        redone = f"{result['units'] - result['units_reused']} of {result['units']}"
        print_row(
            name,
            redone,
            f"{cost.seconds:.1f}",
            f"{cost.cpu_seconds:.1f}",
            f"{cost.cpu_seconds / full.cpu_seconds:.0%}",
        )


def units(bench: Bench) -> None:
    """The driver's own memory for units of one record each, and what 600,000 would take."""
    counts = [int(count * bench.scale) for count in (10_000, 100_000)]
    print_header("The driver's MB", "Refresh", *(f"{it:,} units" for it in counts), "For 600,000")
    peaks: dict[str, list[float]] = {"first": [], "one unit added": []}
    for count in counts:
        source, out = bench.folder / "tiny.jsonl", bench.fresh()
        for added, found in enumerate(peaks.values()):
            with source.open("w") as file:
                for number in range(count + added):
                    record = {"prompt": f"{number} and 1?", "completion": f" {number + 1}"}
                    print(json.dumps(record).ljust(_TINY_UNIT), file=file)
            tokenizer = EVERY_WORKLOAD[_WORKLOAD].tokenizer
            printed = measure(sys.executable, "-c", _DRIVER, source, out, tokenizer).printed
            made, kilobytes = map(int, printed.split())
            assert made == count + added, made
            found.append(kilobytes / 1024)
    for name, (few, many) in peaks.items():
        estimate = many + (many - few) / (counts[1] - counts[0]) * (600_000 - counts[1])
        print_row(name, *(f"{it:,.0f}" for it in (few, many, estimate)))


def _as_gzip(source: Path, stem: Path) -> Path:
    with source.open("rb") as plain, gzip.open(stem.with_suffix(".gz"), "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    return stem.with_suffix(".gz")


def _as_array(source: Path, stem: Path) -> Path:
    with source.open("rb") as lines, stem.with_suffix(".json").open("wb") as array:
        for number, line in enumerate(lines):
            array.write((b"," if number else b"[") + line)
        array.write(b"]")
    return stem.with_suffix(".json")


def _append(source: Path, more: Path) -> None:
    with source.open("ab") as file:
        file.write(more.read_bytes())


def _rewrite(source: Path, percent: int) -> None:
    size = source.stat().st_size
    start = size * percent // 100
    with source.open("r+b") as file:
        file.seek(start)
        changed = file.read(size // 100).replace(b" the ", b" one ")
        file.seek(start)
        file.write(changed)
