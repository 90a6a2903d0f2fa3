"""Whole commands on real kinds of work: beside TRL's way, and beside another checkout."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.bench import CORES, TOKENLOOM, Bench, print_header, print_row
from benchmarks.corpus import GPT2
from benchmarks.measuring import Cost, measure, median_of
from benchmarks.outputs import checksum_of_rows
from benchmarks.real_inputs import BERT, Work, Writer, save_tokenizer, write_input
from benchmarks.suites.speed import require_equal

_MEGABYTES = 50
_TEMPLATES = {"Qwen3": "qwen3", "Llama 3.1": "llama3_1", "gpt-oss": "gptoss"}
_TOOL_CHATS = {f"Tool chats, {k}": Work(Writer.tool_chat, it) for k, it in _TEMPLATES.items()}
_INDIC = Work(Writer.indic_chat, "qwen3")
_WORKS = {
    **_TOOL_CHATS,
    **{f"Agent traces, {k}": Work(Writer.agent_trace, it) for k, it in _TEMPLATES.items()},
    "Reasoning chats, Qwen3": Work(Writer.reasoning_chat, "qwen3"),
    "Plain chats from Parquet, Llama 3.1": Work(Writer.plain_chat, suffix=".parquet"),
    "Completions": Work(Writer.completion),
    "Chinese chats, Qwen3": Work(Writer.chinese_chat, "qwen3"),
    "Hindi and Bengali letters, not NFC, Qwen3": _INDIC,
}


def real_work(bench: Bench) -> None:
    """Both get the `_training` variant of the template, which TRL needs for its masks."""
    columns = "TRL's way, s", "tokenloom s", "CPU s", "Peak MB", "Speed"
    print_header(f"Real work, {_MEGABYTES * bench.scale:g} MB", "Work", *columns)
    for name, work in _WORKS.items():
        source = _input(bench, work, _MEGABYTES * bench.scale)
        tokenizer, out = _tokenizer(bench, f"{work.template}_training"), bench.fresh()
        script = sys.executable, "-m", "benchmarks.contenders.trl_map"
        usual = measure(*script, tokenizer, source, out, CORES)
        expected = checksum_of_rows(out)
        ours = _run(bench, None, source, tokenizer)
        require_equal(checksum_of_rows(out) == expected, "tokenloom", name)
        _report(name, usual, ours)


def beside(bench: Bench) -> None:
    """Needs --beside. The templates are the models' own."""
    if not bench.other_checkout:
        return
    print_header(
        "Beside the other checkout", "Work", "Other s", "This s", "CPU s", "Peak MB", "Speed"
    )

    def compare(name: str, source: Path, tokenizer: str, times: int = 1, **options: object) -> None:
        costs: dict[Path | None, list[Cost]] = {bench.other_checkout: [], None: []}
        checksums = []
        # In turns, since the speed of a shared machine drifts.
        for checkout in [*costs] * times:
            costs[checkout].append(_run(bench, checkout, source, tokenizer, **options))
            if len(checksums) < len(costs):
                checksums.append(checksum_of_rows(bench.folder / "out"))
        require_equal(checksums[0] == checksums[1], "The other checkout", name)
        _report(name, *map(median_of, costs.values()))

    size = _MEGABYTES * bench.scale
    for name, work in (_TOOL_CHATS | {"Not NFC, Qwen3": _INDIC}).items():
        compare(name, _input(bench, work, size), _tokenizer(bench, work.template))
    few_chats, llama = bench.folder / "few.jsonl", _tokenizer(bench, "llama3_1")
    lines = _input(bench, Work(Writer.plain_chat), 1).read_bytes().splitlines(keepends=True)
    few_chats.write_bytes(b"".join(lines[:50]))
    compare("50 chats", few_chats, llama, times=3)
    compare("50 chats, with a new tokenizer", few_chats, llama, is_first=True)
    compare("Labelled text, BERT", _input(bench, Work(Writer.labelled_text), size), BERT, times=3)
    completions = _input(bench, Work(Writer.completion), 2 * size)
    compare("Completions, GPT-2", completions, GPT2, times=3)
    compare("Completions, GPT-2, dedup", completions, GPT2, times=3, dedup=True)
    compare("Completions, GPT-2, near_dedup", completions, GPT2, times=3, near_dedup=0.8)


def _input(bench: Bench, work: Work, megabytes: float) -> Path:
    path = bench.folder / f"{work.record.__name__}-{megabytes:g}{work.suffix}"
    if not path.exists():
        writer = Writer(bench.sentences, bench.data, bench.samples)
        write_input(path, partial(work.record, writer), megabytes * 1e6)
    return path


def _tokenizer(bench: Bench, template: str) -> str:
    if not (folder := bench.folder / f"smollm3-{template}").exists():
        save_tokenizer(template, folder)
    return str(folder)


def _run(
    bench: Bench,
    checkout: Path | None,
    source: Path,
    tokenizer: str,
    is_first: bool = False,
    **options: object,
) -> Cost:
    """A run on an input that tokenloom has never seen. Unless `is_first`, it has seen the
    tokenizer."""
    cache = bench.folder / ("other-cache" if checkout else "cache")
    recipe, seen = bench.folder / "recipe.yaml", cache / f"seen-{Path(tokenizer).name}"
    command = (
        *(
            shutil.which("env"),
            f"TOKENLOOM_CACHE={bench.fresh('new-cache') if is_first else cache}",
        ),
        *(f"PYTHONPATH={checkout or Path(__file__).parents[2]}", sys.executable, "-P"),
        *(*TOKENLOOM[1:], "run", "--recipe", recipe, "--json"),
    )

    def run(source: Path) -> Cost:
        given = {"inputs": str(source), "output": str(bench.fresh()), "tokenizer": tokenizer}
        recipe.write_text(json.dumps(given | options))
        return measure(*command)

    if not seen.exists():
        # Large enough for the fast encoder to be tested.
        run(_input(bench, Work(Writer.labelled_text), 2))
        seen.touch()
    verdicts = set(cache.glob("verdicts/*"))
    cost = run(source)
    for verdict in set(cache.glob("verdicts/*")) - verdicts:
        verdict.unlink()
    return cost


def _report(name: str, other: Cost, ours: Cost) -> None:
    times = (f"{it:.1f}" for it in (other.seconds, ours.seconds, ours.cpu_seconds))
    print_row(name, *times, f"{ours.peak_mb:,.0f}", f"{other.seconds / ours.seconds:.1f}x")
