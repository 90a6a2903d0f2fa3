"""What a user waits for before any real work: the command line, a preview, and planning."""

import statistics
import sys
import time

from benchmarks.bench import TOKENLOOM, Bench, megabytes, print_header, print_row
from benchmarks.corpus import GPT2
from benchmarks.measuring import measure


def start(bench: Bench) -> None:
    print_header("Starting", "Command", "Seconds", "Beside", "Seconds", "Ratio")
    small, large = bench.input("completion", 1), bench.input("completion", 1000)
    preview = (*TOKENLOOM, "preview", "--tokenizer", GPT2)
    for commands in (
        {"--help": (*TOKENLOOM, "--help"), "bare Python": (sys.executable, "-c", "pass")},
        {f"preview, {megabytes(path)}": (*preview, path) for path in (large, small)},
    ):
        # In turns, so that a slow spell of the machine meets both.
        rounds = [[measure(*line).seconds for line in commands.values()] for _ in range(9)]
        seconds = list(map(statistics.median, zip(*rounds, strict=True)))
        cells = [
            cell for name, s in zip(commands, seconds, strict=True) for cell in (name, f"{s:.3f}")
        ]
        print_row(*cells, f"{seconds[0] / seconds[-1]:.1f}x")


def planning(bench: Bench) -> None:
    """Many files of one record each, so that all of the cost is the cost of a file."""
    from tokenloom.pipeline.options.recipe import Recipe
    from tokenloom.pipeline.plan.inputs import list_recipe_inputs
    from tokenloom.pipeline.plan.sample import take_sample
    from tokenloom.transforms.storage import Storage

    print_header("Many files", "Files", "Planning s", "Run s", "Peak MB", "Unchanged s", "Peak MB")
    for count in (1000, 10_000, 100_000):
        folder = bench.fresh("many")
        for number in range(count):
            path = folder / f"{number // 1000}" / f"{number}.jsonl"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f'{{"prompt": "After {number}:", "completion": " {number + 1}"}}\n')
        recipe, started = Recipe(inputs=(str(folder),)), time.perf_counter()
        take_sample(recipe, list_recipe_inputs(recipe, Storage()).files, Storage())
        cells = [f"{time.perf_counter() - started:.1f}"]
        out = bench.fresh()
        for _ in "first", "unchanged":
            cost = bench.tokenloom("completion", folder, out)
            cells += [f"{cost.seconds:.1f}", f"{cost.peak_mb:,.0f}"]
        print_row(f"{count:,}", *cells)
