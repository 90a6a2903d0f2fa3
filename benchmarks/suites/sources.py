"""What many sources cost, beside the same records as one file."""

import json
from typing import Any

from benchmarks.bench import Bench, megabytes, print_header, print_row
from benchmarks.measuring import Cost

_WORKLOAD = "chat"
_SOURCES = 50
_STEPS = {"dedup": True, "shuffle": True}


def sources(bench: Bench) -> None:
    """The best of three runs each, taken in turn."""
    whole = bench.input(_WORKLOAD, 200)
    lines = whole.read_bytes().splitlines(keepends=True)
    files = [bench.folder / f"source-{number}.jsonl" for number in range(_SOURCES)]
    for number, file in enumerate(files):
        file.write_bytes(b"".join(lines[number::_SOURCES]))

    bare = {file.stem: {"inputs": str(file)} for file in files}
    # No row is that short, so the sources have ten different sets of rules and lose no row.
    own = {name: it | {"min_length": 1 + at % 10} for at, (name, it) in enumerate(bare.items())}
    weighted = {name: it | {"weight": 1} for name, it in own.items()}

    def run(**options: Any) -> Cost:
        return bench.tokenloom(_WORKLOAD, whole, bench.fresh(), **options)

    columns = ("Run", "One: CPU s", f"{_SOURCES}: CPU s", "CPU", "Wall time")
    print_header(f"{megabytes(whole)} of chats as one file and as {_SOURCES} sources", *columns)
    for name, entries, options in (
        ("plain", bare, {}),
        ("each with an option of its own", own, {}),
        ("also weighted; both with --dedup --shuffle", weighted, _STEPS),
    ):
        pairs = [(run(**options), run(inputs=None, sources=entries, **options)) for _ in range(3)]
        if len({json.loads(it.printed)["stats"]["records_read"] for it in pairs[0]}) > 1:
            raise SystemExit("The sources hold other records, so the times mean nothing.")
        one, many = (min(it.cpu_seconds for it in costs) for costs in zip(*pairs, strict=True))
        first, second = (min(it.seconds for it in costs) for costs in zip(*pairs, strict=True))
        print_row(name, f"{one:.1f}", f"{many:.1f}", f"{many / one:.2f}x", f"{second / first:.2f}x")
