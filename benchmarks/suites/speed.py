"""tokenloom beside the other ways to do the job, on the same input and cores."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, megabytes, print_header, print_row
from benchmarks.measuring import Cost, median
from benchmarks.outputs import checksum_of_ids, checksum_of_rows, files_of

_COLUMNS = ("Workload", "Contender", "Wall s", "CPU s", "Peak MB", "Output MB", "Speed")
_UNCUT = 10**6


def speed(bench: Bench) -> None:
    """Every id, mask and label must equal those of `datasets.map`, whose speed is 1."""
    print_header(f"Beside datasets.map, {500 * bench.scale:,.0f} MB", *_COLUMNS)
    variants = {
        "tokenloom": ({}, 3),
        "tokenloom, Arrow": ({"format": "arrow"}, 1),
        "tokenloom, one worker": ({"workers": 1}, 3),
    }
    for workload in bench.workloads:
        source, out = bench.input(workload, 500), bench.fresh()
        usual = bench.contender("datasets_map", workload, source, out)
        expected = checksum_of_rows(out)
        _report(workload, "datasets.map", usual, usual, out)
        for name, (options, times) in variants.items():
            cost = median(
                times, lambda: bench.tokenloom(workload, source, bench.fresh(), **options)
            )
            require_equal(checksum_of_rows(out) == expected, name, workload)
            _report(workload, name, cost, usual, out)
        bare = bench.contender("bare_encoder", workload, source, out)
        seconds, cpu_seconds = json.loads(bare.printed)
        limit = replace(bare, seconds=seconds, cpu_seconds=cpu_seconds)
        _report(workload, "the limit: encoding alone", limit, usual, None)


def rivals(bench: Bench) -> None:
    """The slow ways, on less input. Nothing is cut, since each cuts in its own way."""
    print_header(f"The slower ways, {50 * bench.scale:,.0f} MB", *_COLUMNS)
    for workload in bench.workloads:
        source, out = bench.input(workload, 50), bench.fresh()
        ours = partial(bench.tokenloom, workload, source, out, max_length=_UNCUT)
        other = partial(
            bench.contender, workload=workload, source=source, output=out, max_length=_UNCUT
        )
        contenders = {"TRL": partial(other, "trl_prepare")}
        if workload == "text":
            contenders["datatrove"] = partial(other, "datatrove_tokenizer")
        contenders |= {
            "tokenloom, reference": partial(ours, encoder="reference"),
            "tokenloom": ours,
        }
        usual = other("datasets_map")
        expected = checksum_of_ids(out)
        _report(workload, "datasets.map", usual, usual, out)
        for name, contender in contenders.items():
            bench.fresh()
            cost = contender()
            require_equal(checksum_of_ids(out) == expected, name, workload)
            _report(workload, name, cost, usual, out)


def small(bench: Bench) -> None:
    print_header("On 1,000 rows", "Workload", "Input", "datasets.map s", "tokenloom s", "Speed")
    for workload in bench.workloads:
        source = bench.folder / "small.jsonl"
        lines = bench.input(workload, 10 / bench.scale).read_bytes().splitlines(keepends=True)
        source.write_bytes(b"".join(lines[:1000]))
        usual = median(
            3, lambda: bench.contender("datasets_map", workload, source, bench.fresh(), 1)
        )
        ours = median(3, lambda: bench.tokenloom(workload, source, bench.fresh()))
        times = (f"{usual.seconds:.1f}", f"{ours.seconds:.1f}")
        print_row(workload, megabytes(source), *times, f"{usual.seconds / ours.seconds:.1f}x")


def require_equal(same: bool, contender: str, workload: str) -> None:
    if not same:
        raise SystemExit(f"{contender} gave other ids on {workload}, so the times mean nothing.")


def _report(workload: str, name: str, cost: Cost, usual: Cost, output: Path | None) -> None:
    sizes = ("", "")
    if output:
        written = sum(file.stat().st_size for file in files_of(output))
        sizes = (f"{cost.peak_mb:,.0f}", f"{written / 1e6:,.0f}")
    times = (f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.1f}")
    print_row(workload, name, *times, *sizes, f"{usual.seconds / cost.seconds:.1f}x")
