"""Run by test_stream.py: two ranks over gloo, each writing down what it read."""

import json
import multiprocessing
import os
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as group
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, DistributedSampler
from transformers import Trainer, TrainingArguments

from tests.training import arguments
from tokenloom.torch import Collator, TokenDataset, TokenStream


def read(batches):
    """Each step waits for the other rank, as gradients do, so running out first is an error."""
    rows = []
    for batch in batches:
        group.all_reduce(torch.ones(1))
        pairs = zip(batch["input_ids"], batch["attention_mask"], strict=True)
        rows += [ids[mask == 1].tolist() for ids, mask in pairs]
    return rows


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(())), []

    def forward(self, input_ids, attention_mask, labels):
        self.batches.append({"input_ids": input_ids, "attention_mask": attention_mask})
        return {"loss": self.weight * 1}


def ways_of_loading(rank, output, folder):
    """Each documented way, with its batches of one epoch."""
    # One width for all batches, which accelerate's dispatcher needs.
    collate = Collator.from_output(output, pad_to_multiple_of=32)
    dataset = TokenDataset(output, cache_dir=folder)

    def loader(rows, **options):
        return DataLoader(rows, 4, collate_fn=collate, **options)

    def prepared(loader, dispatch=False):
        settings = DataLoaderConfiguration(dispatch_batches=dispatch)
        return Accelerator(cpu=True, dataloader_config=settings).prepare(loader)

    def trained(rows):
        model, whole = Recorder(), {"dispatch_batches": False}
        args = arguments(TrainingArguments, folder, max_steps=8, accelerator_config=whole)
        Trainer(model, args, collate, rows).train()
        return model.batches

    yield "dataset, sampler", loader(dataset, sampler=DistributedSampler(dataset))
    yield "dataset, prepare", prepared(loader(dataset, shuffle=True))
    for name, ranks in {"stream": {}, "ranked stream": {"rank": rank, "world_size": 2}}.items():
        stream = TokenStream(output, **ranks)
        yield f"{name}, loader", prepared(stream.loader(4))
        for workers in 0, 2:
            plain = loader(stream, num_workers=workers)
            yield f"{name}, {workers} workers", plain
            yield f"{name}, {workers} workers, prepare", prepared(plain)
            yield f"{name}, {workers} workers, dispatch", prepared(plain, dispatch=True)
        yield f"{name}, Trainer", trained(stream)
    yield "dataset, Trainer", trained(dataset)


def work(rank, output, even, folder):
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    os.environ |= {name: str(value) for name, value in places.items()}
    stream, collate = TokenStream(output, window=2), Collator.from_output(output)
    group.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)

    seen = {"epochs": [], "remainders": []}
    loader = stream.loader(4, num_workers=2, persistent_workers=True)
    for epoch in range(3):
        stream.set_epoch(epoch)
        seen["epochs"].append(read(loader))
        seen["remainders"].append(stream.remainder)

    stream.set_epoch(1)
    before = read(islice(loader, 3))
    seen["state"] = stream.state_dict()
    restarted = TokenStream(output, window=2)
    restarted.load_state_dict(json.loads(json.dumps(seen["state"])))
    loader = restarted.loader(4, num_workers=2)
    restarted.set_epoch(1)
    seen["resumed"] = before + read(loader)
    restarted.set_epoch(2)
    seen["after_resuming"] = read(loader)

    stream.set_epoch(0)
    plain = DataLoader(stream, 4, num_workers=2, collate_fn=collate)
    seen["plain"] = read(plain)

    seen["ways"] = {name: read(it) for name, it in ways_of_loading(rank, even, folder)}
    Path(folder, f"{rank}.json").write_text(json.dumps(seen))
    group.destroy_process_group()


if __name__ == "__main__":
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=work, args=(rank, *sys.argv[1:])) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
