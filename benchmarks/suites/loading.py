"""Batches a second from TokenDataset and Collator, beside `datasets` with `with_format("torch")`.

Both read the same shuffled batches in one process, and must give equal tensors. `datasets` gets the
leanest collator that does the job: `pad_sequence` on each column.
"""

import functools
import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import datasets
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from benchmarks.bench import Bench, print_header, print_row
from tokenloom.torch import Collator, TokenDataset


@dataclass(frozen=True)
class Rates:
    """Batches a second, and the seconds that opening takes with an empty cache."""

    ours: float
    theirs: float
    our_opening: float
    their_opening: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def compare(output: Path, batch_size: int = 32, batches: int = 300, rounds: int = 3) -> Rates:
    """For a local output in the default profile. The two take turns, and the best round counts."""
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        ours = TokenDataset(output, cache_dir=cache)
        between = time.perf_counter()
        theirs = _open_with_datasets(ours.folder, cache)
        openings = between - started, time.perf_counter() - between

        collate = Collator.from_output(ours.folder)
        shared = [name for name in collate([ours[0]]) if name in theirs.column_names]
        picks = _shuffled_batches(len(ours), batch_size, batches)
        loaders = (
            DataLoader(ours, batch_sampler=picks, collate_fn=collate),
            DataLoader(
                theirs.select_columns(shared).with_format("torch"),
                batch_sampler=picks,
                collate_fn=functools.partial(_pad, pad_id=collate.pad_id),
            ),
        )
        for our, their in zip(*loaders, strict=True):
            if wrong := [name for name in shared if not torch.equal(our[name], their[name])]:
                raise SystemExit(f"{output}: the two differ in {', '.join(wrong)}")
        timings = [[_seconds(loader) for loader in loaders] for _ in range(rounds)]
    return Rates(*(batches / min(seconds) for seconds in zip(*timings, strict=True)), *openings)


def _open_with_datasets(folder: str, cache: str) -> datasets.Dataset:
    if Path(folder, "dataset_dict.json").exists():
        return datasets.load_from_disk(folder)["train"]
    return datasets.load_dataset(folder, split="train", cache_dir=cache)


def _shuffled_batches(rows: int, batch_size: int, batches: int) -> list[list[int]]:
    generator = torch.Generator().manual_seed(0)
    epochs = math.ceil(batch_size * batches / rows)
    order = torch.cat([torch.randperm(rows, generator=generator) for _ in range(epochs)])
    return order[: batch_size * batches].view(batches, batch_size).tolist()


def _pad(rows: list[dict[str, torch.Tensor]], pad_id: int) -> dict[str, torch.Tensor]:
    batch = {}
    for name, first in rows[0].items():
        values = [row[name] for row in rows]
        filler = pad_id if name.endswith("input_ids") else -100 if name.endswith("labels") else 0
        side = "left" if name.startswith("prompt_") else "right"
        batch[name] = (
            pad_sequence(values, True, filler, side) if first.ndim else torch.stack(values)
        )
    return batch


def _seconds(loader: DataLoader[object]) -> float:
    started = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - started


def loading(bench: Bench) -> None:
    columns = ("tokenloom, batches/s", "datasets, batches/s", "Ratio", "First opening, s")
    print_header("Loading batches of 32", "Output", *columns)
    for name, workload, options in (
        ("sft, Parquet", "completion", {}),
        ("sft, Arrow", "completion", {"format": "arrow"}),
        ("sft, packed", "completion", {"pack": True}),
        ("preference", "preference", {}),
    ):
        output = bench.fresh()
        bench.tokenloom(workload, bench.input(workload, 50), output, **options)
        rates = compare(output)
        opening = f"{rates.our_opening:.2f} against {rates.their_opening:.2f}"
        print_row(
            name, f"{rates.ours:,.0f}", f"{rates.theirs:,.0f}", f"{rates.ratio:.1f}x", opening
        )
