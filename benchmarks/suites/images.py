"""Chats with an image each, beside `datasets.map` with the model's processor."""

import json
import random
import sys
from importlib.resources import files
from pathlib import Path

from benchmarks.bench import CORES, TOKENLOOM, Bench, print_header, print_row
from benchmarks.measuring import Cost, measure, median
from benchmarks.outputs import checksum_of_ids

_IMAGES = 5000
# How many of them the baseline is timed on. Its time for the rest is extrapolated.
_TIMED = {"SmolVLM": 330, "Qwen2.5-VL": 1100}
_FEW = 2 * CORES


def images(bench: Bench) -> None:
    count = int(_IMAGES * bench.scale)
    lines = _write_images(bench, 10 * count)
    processors = {"SmolVLM": "HuggingFaceTB/SmolVLM-256M-Instruct", "Qwen2.5-VL": _qwen(bench)}

    def records(count: int) -> Path:
        (path := bench.folder / f"images-{count}.jsonl").write_text("".join(lines[:count]))
        return path

    def ours(processor: str, count: int) -> Cost:
        flags = "--tokenizer", processor, "--output", bench.fresh(), "--max-length", 8192
        return measure(*TOKENLOOM, "run", records(count), *flags)

    def theirs(processor: str, count: int) -> Cost:
        script = sys.executable, "-m", "benchmarks.contenders.datasets_map_images"
        return measure(*script, processor, records(count), bench.fresh(), CORES)

    columns = ("Processor", "Contender", "Images", "Wall s", "CPU s", "Peak MB", "Beside datasets")
    print_header("Chats with an image each", *columns)
    for name, processor in processors.items():
        timed = max(int(_TIMED[name] * bench.scale), 2 * _FEW)
        start, part = theirs(processor, _FEW), theirs(processor, timed)
        expected = checksum_of_ids(bench.folder / "out")
        ours(processor, timed)
        if checksum_of_ids(bench.folder / "out") != expected:
            raise SystemExit(f"The ids under {name} differ, so the times mean nothing.")
        rest = (count - timed) / (timed - _FEW)
        seconds = part.seconds + rest * (part.seconds - start.seconds)
        cpu_seconds = part.cpu_seconds + rest * (part.cpu_seconds - start.cpu_seconds)
        usual = Cost(seconds, cpu_seconds, part.peak_mb, "")
        rows = [(f"datasets.map, from {timed:,}", count, usual)]
        rows.append(("tokenloom", count, median(3, lambda: ours(processor, count))))
        if name == "SmolVLM":
            rows.append(("tokenloom", 10 * count, ours(processor, 10 * count)))
        for contender, number, cost in rows:
            figures = f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.1f}", f"{cost.peak_mb:,.0f}"
            ratio = f"{seconds / cost.seconds:.1f}x" if number == count else ""
            print_row(name, contender, f"{number:,}", *figures, ratio)


def _write_images(bench: Bench, count: int) -> list[str]:
    """The real sample files in turn, each made distinct by a number after its end. Gives lines."""
    paths = sorted((bench.samples / "images").rglob("*"))
    real = [path.read_bytes() for path in paths if path.suffix in (".jpg", ".png")]
    (bench.folder / "images").mkdir(exist_ok=True)
    choose, lines = random.Random(0).choice, []
    for number in range(count):
        name = f"images/{number}"
        if not (bench.folder / name).exists():
            (bench.folder / name).write_bytes(real[number % len(real)] + b"%d" % number)
        question, answer = (choose(bench.sentences).strip().replace("<", "") for _ in range(2))
        lines.append(json.dumps({"image": name, "question": question, "answer": answer}) + "\n")
    return lines


def _qwen(bench: Bench) -> str:
    """Qwen2.5-VL's processor from its classes, with its template, over SmolLM2's vocabulary."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    own = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    tokenizer.add_tokens(own, special_tokens=True)
    tokenizer.chat_template = (files("trl") / "chat_templates/qwen2_5_vl.jinja").read_text()
    transformers.Qwen2_5_VLProcessor(
        transformers.Qwen2VLImageProcessor(),
        tokenizer,
        transformers.Qwen2VLVideoProcessor(),
        chat_template=tokenizer.chat_template,
    ).save_pretrained(bench.folder / "qwen")
    return str(bench.folder / "qwen")
