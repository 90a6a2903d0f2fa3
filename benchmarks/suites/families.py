"""Every family of tokenizer on plain English, beside `datasets.map` scripts written for speed."""

import shutil
import time
from pathlib import Path

from benchmarks.bench import CORES, Bench, print_header, print_row
from benchmarks.corpus import EVERY_WORKLOAD, FAMILIES
from benchmarks.installing import install_mistral_tokenizer, python_with_tokenizers_1
from benchmarks.measuring import Cost, measure, median
from benchmarks.outputs import checksum_of_rows
from benchmarks.suites.speed import require_equal

_MEGABYTES = 100
_RIVAL = Path(__file__).parents[1] / "contenders" / "datasets_map_tokenizers_1.py"
_COLUMNS = ("Baseline s", "tokenloom s", "CPU s", "Peak MB", "Speed")


def families(bench: Bench) -> None:
    print_header(f"On {_MEGABYTES * bench.scale:,.0f} MB", "Workload", "Baseline", *_COLUMNS)
    python = python_with_tokenizers_1()
    install_mistral_tokenizer()
    for workload in *bench.workloads, *FAMILIES:
        # This stages the tokenizer and qualifies its encoder.
        bench.tokenloom(workload, bench.input(workload, 2), bench.fresh())
        source, out = bench.input(workload, _MEGABYTES), bench.fresh()
        usual = bench.contender("datasets_map", workload, source, out)
        expected, ours = checksum_of_rows(out), _tokenloom(bench, workload, times=3)
        require_equal(checksum_of_rows(out) == expected, "tokenloom", workload)
        _report(workload, "datasets.map", usual.seconds, ours)
        if workload == "completion":
            _beside_tokenizers_1(bench, python, ours)
            alone = _tokenloom(bench, workload, times=3, workers=1)
            _report(workload, "tokenloom, one worker", alone.seconds, ours)


def _beside_tokenizers_1(bench: Bench, python: Path, ours: Cost) -> None:
    """`out` holds tokenloom's output."""
    out, name = bench.folder / "out", "datasets.map on tokenizers 1.0"
    expected = checksum_of_rows(out)
    file = shutil.copy(out / "tokenizer" / "tokenizer.json", bench.folder)
    source, limit = bench.input("completion", _MEGABYTES), EVERY_WORKLOAD["completion"].max_length
    rival = median(3, lambda: measure(python, _RIVAL, file, source, bench.fresh(), limit, CORES))
    require_equal(checksum_of_rows(out) == expected, name, "completion")
    _report("completion", name, rival.seconds, ours)
    as_arrow = _tokenloom(bench, "completion", times=3, format="arrow")
    require_equal(checksum_of_rows(out) == expected, "--format arrow", "completion")
    _report("completion, `--format arrow`", name, rival.seconds, as_arrow)


def _tokenloom(bench: Bench, workload: str, times: int, **options: object) -> Cost:
    source = bench.input(workload, _MEGABYTES)
    return median(times, lambda: bench.tokenloom(workload, source, bench.fresh(), **options))


def _report(workload: str, baseline: str, seconds: float, ours: Cost) -> None:
    times = (f"{it:.1f}" for it in (seconds, ours.seconds, ours.cpu_seconds))
    print_row(workload, baseline, *times, f"{ours.peak_mb:,.0f}", f"{seconds / ours.seconds:.1f}x")


def encoders(bench: Bench) -> None:
    """Each encoder alone, on text in which no sentence repeats, and then on the same text again.

    Every fast encoder has a cache of words, so a large input lies between the two.
    """
    from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
    from tokenloom.transforms.encoders.loading import load_encoders
    from tokenloom.transforms.encoders.text_column import TextColumn
    from tokenloom.transforms.storage import Storage

    def speed(encoder, sentences: list[str]) -> str:
        texts = [" ".join(sentences[at : at + 8]) for at in range(0, len(sentences), 8)]
        batches = [texts[at : at + 1000] for at in range(0, len(texts), 1000)]
        columns = [TextColumn.of(batch, [()] * len(batch)) for batch in batches]
        size, started = sum(len(it.utf8.values) for it in columns), time.process_time()
        for column in columns:
            encoder.encode_column(column)
        return f"{size / 1e6 / (time.process_time() - started):.1f}"

    title = "Encoders, MB for a CPU second"
    print_header(title, "Workload", "Encoder", "Reference", "Cold", "Warm")
    install_mistral_tokenizer()
    sentences = bench.sentences[:: max(1, round(1 / bench.scale))]
    for workload in "completion", *FAMILIES:
        staged = stage_tokenizer(EVERY_WORKLOAD[workload].tokenizer, Storage())
        both = load_encoders(staged, Storage())
        cold, warm = speed(both.fast, sentences), speed(both.fast, sentences)
        print_row(workload, both.fast.name, speed(both.reference, sentences[::10]), cold, warm)
