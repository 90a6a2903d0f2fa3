"""One step of SGD with a learning rate of 1, so that the change of a model is its gradient."""

import os
import subprocess
import sys

import pytest
import torch
from transformers import AutoTokenizer, DataCollatorForSeq2Seq, Trainer, TrainingArguments
from trl import SFTConfig, SFTTrainer

import tokenloom
from tests.pipeline.running import write_jsonl
from tests.training import (
    SMALL,
    answer,
    arguments,
    losses,
    prompt,
    small,
    stored,
    tokenizer_of,
    turns,
)
from tokenloom import UsageError
from tokenloom.torch import Collator, TokenDataset, WeightedLoss

ONE_STEP = {
    "max_steps": 1,
    "optim": "sgd",
    "learning_rate": 1.0,
    "max_grad_norm": 0,
    "train_sampling_strategy": "sequential",
}


class Weighted(WeightedLoss, Trainer):
    pass


class WeightedSFT(WeightedLoss, SFTTrainer):
    pass


def record(n):
    request, first, again, last = turns(
        prompt(n), answer(n).strip(), "More.", "no idea" * (1 + n % 3)
    )
    return {"messages": [request, first | {"weight": 0.25 + n}, again, last]}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Eight examples: in rows of their own, and packed into four."""
    root = tmp_path_factory.mktemp("weighted")
    tokenizer_of(SMALL).save_pretrained(root / SMALL)
    source = write_jsonl(root / "records.jsonl", map(record, range(8)))
    options = {"tokenizer": root / SMALL, "encoder": "reference", "loss_weight": {"answer": 0.5}}
    tokenloom.run(source, output=root / "rows", **options)
    lengths = sorted(len(row["input_ids"]) for row in stored(root / "rows"))
    assert 3 * lengths[0] > 2 * lengths[-1]
    tokenloom.run(source, output=root / "packed", pack=True, max_length=2 * lengths[-1], **options)
    return root


def by_a_plain_loop(rows):
    model, total, count = small(), 0, 0
    for row in rows:
        log_probs = model(torch.tensor([row["input_ids"]])).logits[0].log_softmax(-1)
        for at, (label, weight) in enumerate(zip(row["labels"], row["loss_weights"], strict=True)):
            if label != -100:
                total, count = total - weight * log_probs[at - 1, label], count + 1
    (total / count).backward()
    return (total / count).item(), [it.grad for it in model.parameters()]


def step(trainer):
    trainer.train()
    after = trainer.model.parameters()
    gradients = [a.detach() - b.detach() for a, b in zip(small().parameters(), after, strict=True)]
    return trainer.state.log_history[0]["loss"], gradients


def assert_as_in_the_loop(found, outputs):
    loss, gradients = by_a_plain_loop(stored(outputs / "rows"))
    assert found[0] == pytest.approx(loss, rel=1e-4)
    torch.testing.assert_close(found[1], gradients, rtol=1e-3, atol=1e-4)


def settings(dataset, accumulation, ranks=1):
    size = len(dataset) // accumulation // ranks
    return ONE_STEP | {
        "per_device_train_batch_size": size,
        "gradient_accumulation_steps": accumulation,
    }


def trainer_of(folder, scratch, accumulation, ranks=1, collate=None):
    dataset = TokenDataset(folder)
    args = arguments(TrainingArguments, scratch, **settings(dataset, accumulation, ranks))
    return Weighted(small(), args, collate or Collator.from_output(folder), dataset)


def sft_trainer_of(folder, scratch, accumulation, ranks=1, **options):
    dataset = TokenDataset(folder).to_datasets()
    if "seq_lengths" in dataset.column_names:
        options |= {"padding_free": True, "max_length": None}
    tokenizer = AutoTokenizer.from_pretrained(f"{folder}/tokenizer")
    args = arguments(SFTConfig, scratch, **settings(dataset, accumulation, ranks) | options)
    return WeightedSFT(small(), args, train_dataset=dataset, processing_class=tokenizer)


@pytest.mark.parametrize("make", [trainer_of, sft_trainer_of])
@pytest.mark.parametrize(("name", "accumulation"), [("rows", 1), ("rows", 4), ("packed", 2)])
def test_loss_and_gradients_are_those_of_a_plain_loop(outputs, tmp_path, make, name, accumulation):
    assert_as_in_the_loop(step(make(outputs / name, tmp_path, accumulation)), outputs)


def test_every_collator_passes_the_weights_on(outputs, tmp_path):
    for name, collate in [
        ("rows", DataCollatorForSeq2Seq(tokenizer_of(SMALL))),
        ("rows", Collator.from_output(outputs / "rows", padding_side="left", pad_to_multiple_of=8)),
        ("packed", Collator.from_output(outputs / "packed", flatten=True)),
    ]:
        assert_as_in_the_loop(
            step(trainer_of(outputs / name, tmp_path, 2, collate=collate)), outputs
        )


@pytest.mark.parametrize("make", [trainer_of, sft_trainer_of])
def test_the_loss_of_an_evaluation_is_weighted_too(outputs, tmp_path, make):
    trainer = make(outputs / "rows", tmp_path, 1)
    found = trainer.evaluate(trainer.train_dataset)["eval_loss"]
    assert found == pytest.approx(by_a_plain_loop(stored(outputs / "rows"))[0], rel=1e-4)


def test_two_ranks_that_accumulate_have_the_gradients_of_a_plain_loop(outputs, tmp_path):
    if sys.platform != "linux":
        pytest.skip("forks ranks, and names Linux's loopback interface")
    command = [sys.executable, "-m", __name__, outputs, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    for found in torch.load(tmp_path / "steps.pt"):
        assert_as_in_the_loop(found, outputs)


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_rows_without_weights_get_the_loss_of_the_stock_trainer(outputs, tmp_path, family):
    rows = [
        {name: row[name] for name in ("input_ids", "labels")} for row in stored(outputs / "rows")
    ]
    experts = {"num_key_value_heads": 2, "output_router_logits": True, "router_aux_loss_coef": 0.5}
    sizes = experts | {"intermediate_size": 16} if family == "mixtral" else {}
    args = arguments(TrainingArguments, tmp_path, **settings(rows, 1))
    ours, theirs = (
        losses(kind(small(family, **sizes), args, Collator("sft", 0), rows))
        for kind in (Weighted, Trainer)
    )
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_a_row_without_the_column_has_weights_of_1_beside_one_with_it():
    plain = {"input_ids": [5, 6], "labels": [-100, 6]}
    weighted = {"input_ids": [5, 6, 7], "labels": [-100, 6, 7], "loss_weights": [0, 0.5, 2]}
    batch = Collator("sft", 0)([plain, weighted])
    assert batch["loss_weights"].tolist() == [[0, 1, 0], [0, 0.5, 2]]


def test_what_would_lose_the_weights_is_refused(outputs, tmp_path):
    with pytest.raises(UsageError, match="Name WeightedLoss first"):
        type("Wrong", (Trainer, WeightedLoss), {})
    with pytest.raises(UsageError, match="make the output with --pack"):
        sft_trainer_of(outputs / "rows", tmp_path, 1, packing=True)
    with pytest.raises(UsageError, match="loss_type"):
        sft_trainer_of(outputs / "rows", tmp_path, 1, loss_type="dft")


def work(rank, root, scratch):
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    os.environ |= {name: str(value) for name, value in places.items()}
    torch.distributed.init_process_group("gloo", f"file://{scratch}/group", rank=rank, world_size=2)
    steps = [
        step(make(f"{root}/{name}", scratch, accumulation=2, ranks=2))
        for make in (trainer_of, sft_trainer_of)
        for name in ("rows", "packed")
    ]
    if rank == 0:
        torch.save(steps, f"{scratch}/steps.pt")


if __name__ == "__main__":
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    torch.multiprocessing.start_processes(work, sys.argv[1:], nprocs=2, start_method="fork")


def test_an_old_transformers_is_refused(monkeypatch):
    monkeypatch.setattr("tokenloom.transforms.core.libraries.version", lambda _: "5.4.0")
    with pytest.raises(tokenloom.TokenloomError, match=r"WeightedLoss .* transformers 5\.20 or"):
        Weighted(small())
