"""What unusual records cost: one that is huge, and many that are rejected."""

import json
import random
from pathlib import Path

from benchmarks.bench import Bench, megabytes, print_header, print_row

# Just under the default of --max-record-size.
_LARGEST = 64 * 2**20 - 2**16
_HUGE = {
    "completion": lambda text: {"prompt": text, "completion": " The end."},
    "text": lambda text: {"text": text},
    "chat": lambda text: {"instruction": text, "output": "The end."},
    "wordpiece": lambda text: {"text": text, "label": 1},
    "unigram": lambda text: {"prompt": text, "completion": "The end."},
}
_FAULTS = {
    "none": lambda line: line,
    "an empty answer": lambda line: line.replace(b'"completion"', b'"completion": "", "note"'),
    "cut-off JSON": lambda line: line[:-9],
}


def huge_record(bench: Bench) -> None:
    """The largest record that is allowed should take at most 15 times as long as a tenth of it."""
    columns = ("Small s", "Large s", "Time", "Small MB", "Large MB", "Under 1.5 GB")
    print_header("One huge record", "Workload", "Size", *columns)
    source = bench.folder / "huge.jsonl"
    for workload, record in _HUGE.items():
        costs = []
        for size in _LARGEST * bench.scale / 10, _LARGEST * bench.scale:
            text = _text_of(bench.sentences, size)
            source.write_text(json.dumps(record(text), ensure_ascii=False) + "\n")
            costs.append(bench.tokenloom(workload, source, bench.fresh()))
        small, large = costs
        print_row(
            workload,
            megabytes(source),
            *(f"{cost.seconds:.1f}" for cost in costs),
            f"{large.seconds / small.seconds:.1f}x",
            *(f"{cost.peak_mb:,.0f}" for cost in costs),
            "yes" if large.peak_mb < 1500 else "NO",
        )


def _text_of(sentences: list[str], size: float) -> str:
    """Of at most `size` bytes as JSON."""
    chance, chosen = random.Random(0), []
    while True:
        sentence = chance.choice(sentences)
        if (size := size - len(json.dumps(sentence, ensure_ascii=False).encode()) + 1) < 0:
            return " ".join(chosen)
        chosen.append(sentence)


def rejects(bench: Bench) -> None:
    """Nine records in ten are faulty. Such a file should cost no more than a sound one."""
    print_header("Rejects", "Fault", "CPU s", "Of a sound file's")
    lines = bench.input("completion", 100).read_bytes().splitlines()
    source: Path = bench.folder / "faulty.jsonl"
    sound = None
    for name, spoil in _FAULTS.items():
        spoiled = (spoil(line) if at % 10 else line for at, line in enumerate(lines))
        source.write_bytes(b"\n".join(spoiled))
        cost = bench.tokenloom("completion", source, bench.fresh(), max_reject_rate=1)
        sound = sound or cost
        print_row(name, f"{cost.cpu_seconds:.1f}", f"{cost.cpu_seconds / sound.cpu_seconds:.2f}x")
