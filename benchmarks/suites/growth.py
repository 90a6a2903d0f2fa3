"""How time and memory follow the size of the input, and of what changed in it."""

import gzip
import itertools
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from benchmarks.bench import Bench, megabytes, print_header, print_row
from benchmarks.measuring import Cost, median

_WORKLOAD = "completion"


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
