"""What `--where` and `--set` cost, beside a plain run and beside `datasets`."""

import json
import random

from benchmarks.bench import Bench, megabytes, print_header, print_row
from benchmarks.measuring import median
from benchmarks.outputs import checksum_of_rows

_WORKLOAD = "completion"
# It keeps nine records in ten, so that the filter itself saves little work.
_SHAPING = {
    "where": 'score >= 1 and lang == "en"',
    "set": {"prompt": "Question: {{ question }}\nAnswer:"},
}


def shaping(bench: Bench) -> None:
    """The plain run has the same texts, ready-made and without the fields to filter by."""
    plain, scored = bench.input(_WORKLOAD, 500), bench.folder / "scored.jsonl"
    rng = random.Random(0)
    with plain.open("rb") as lines, scored.open("w", encoding="utf-8") as file:
        for record in map(json.loads, lines):
            fields = {"question": record.pop("prompt"), "score": rng.randrange(10), "lang": "en"}
            print(json.dumps(fields | record, ensure_ascii=False), file=file)

    out = bench.fresh()
    usual = bench.contender("datasets_filter", _WORKLOAD, scored, out)
    expected = checksum_of_rows(out)
    shaped = median(3, lambda: bench.tokenloom(_WORKLOAD, scored, bench.fresh(), **_SHAPING))
    if checksum_of_rows(out) != expected:
        raise SystemExit("--where and --set gave other rows, so the times mean nothing.")
    unshaped = median(3, lambda: bench.tokenloom(_WORKLOAD, plain, bench.fresh()))

    columns = ("Contender", "Wall s", "CPU s", "Of a plain run's speed", "Beside datasets")
    print_header(f"Filtering and building a prompt, {megabytes(scored)}", *columns)
    for name, cost in {
        "datasets: filter, map": usual,
        "tokenloom, plain": unshaped,
        "tokenloom, --where and --set": shaped,
    }.items():
        speeds = f"{unshaped.seconds / cost.seconds:.0%}", f"{usual.seconds / cost.seconds:.1f}x"
        print_row(name, f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.1f}", *speeds)
